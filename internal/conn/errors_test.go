package conn

import (
	"bytes"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/stats"
	"github.com/levee-cache/levee/internal/testenv"
)

type logBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buffer.Write(p)
}

func (l *logBuffer) countOccurrences(substring string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.buffer.String(), substring)
}

// openDuringOutage opens a Conn while proxy rejects connections, and then clears that fault.
func openDuringOutage(t *testing.T, proxy *testenv.Proxy, log *logBuffer) (*Conn, Config) {
	proxy.RefuseConnections()
	cfg := Config{
		Client: proxy.Client(), Channel: "a", CheckKey: "a:", Timeout: testTimeout,
		Logger: slog.New(slog.NewTextHandler(log, nil)), Counters: &stats.Counters{},
	}
	c, err := Open(cfg)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	proxy.ClearFaults()
	return c, cfg
}

func TestConfigErrorAfterOutageIsLoggedOnce(t *testing.T) {
	t.Parallel()
	proxy, log := testenv.NewProxy(t, testenv.StartRedis(t).StartReplica().Addr), &logBuffer{}
	c, cfg := openDuringOutage(t, proxy, log)
	require.Eventually(t, func() bool { return log.countOccurrences("read-only replica") > 0 }, testTimeout, time.Millisecond)
	require.Error(t, c.Sync(t.Context()))
	assert.Equal(t, 1, log.countOccurrences("read-only replica"))

	_, err := Open(cfg)
	assert.ErrorContains(t, err, "read-only replica")
}

func TestOpenChecksPermissionsAfterInitialOutage(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t, "--user", "default", "on", "nopass", "~a:*", "~levee-*", "&*", "+@all")
	c, cfg := openDuringOutage(t, testenv.NewProxy(t, server.Addr), &logBuffer{})
	require.Eventually(t, c.Healthy, testTimeout, time.Millisecond)

	cfg.Channel, cfg.CheckKey = "b", "b:"
	_, err := Open(cfg)
	assert.ErrorContains(t, err, "NOPERM")
}
