package conn

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/lua"
	"github.com/levee-cache/levee/internal/pubsub"
	"github.com/levee-cache/levee/internal/stats"
	"github.com/levee-cache/levee/internal/testenv"
)

const (
	testTimeout    = 20 * time.Second
	serverStateKey = "levee-server:{0}"
)

var setScript = lua.NewScript("-- keys: key\n-- args: value\nredis.call('SET', key, value) return key")

func newSetCall(key, value string) Call {
	return Call{Script: setScript, Keys: []string{key}, Args: []any{value}}
}

func mustOpen(t *testing.T, cfg Config) *Conn {
	t.Helper()
	cfg.Logger, cfg.Counters = slog.New(slog.DiscardHandler), &stats.Counters{}
	c, err := Open(cfg)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

// openConn returns a healthy Conn whose channel is "news" and whose CheckKey is "probe".
func openConn(t *testing.T, client redis.UniversalClient, timeout time.Duration) *Conn {
	t.Helper()
	c := mustOpen(t, Config{Client: client, Channel: "news", CheckKey: "probe", Timeout: timeout})
	require.Eventually(t, c.Healthy, testTimeout, time.Millisecond)
	return c
}

// openNamedConn returns a Conn whose channel and CheckKey begin with name.
func openNamedConn(t *testing.T, client redis.UniversalClient, name string, timeout time.Duration) *Conn {
	t.Helper()
	return mustOpen(t, Config{Client: client, Channel: name, CheckKey: name + ":", Timeout: timeout})
}

// sendReadBatch sends requests, whose Conns must share a clientState, as one batch.
func sendReadBatch(t *testing.T, requests ...readRequest) []Value {
	t.Helper()
	state := requests[0].conn.state
	for _, request := range requests {
		require.Same(t, state, request.conn.state)
	}
	values, err := state.defaultNode.sendReads(t.Context(), requests)
	require.NoError(t, err)
	return values
}

func holdReplyTo(proxy *testenv.Proxy, key string) *testenv.Hold {
	return proxy.HoldReply(func(cmd testenv.Command, _ string) bool { return slices.Contains(cmd, key) })
}

// A resetCounter is a [pubsub.Listener] that counts the calls of Reset.
type resetCounter struct{ count atomic.Int64 }

func (*resetCounter) OnMessage(pubsub.Kind, uint64) {}
func (r *resetCounter) Reset()                      { r.count.Add(1) }
func (*resetCounter) Sync(context.Context) error    { return nil }

// subscribeAndSync returns the listener of a confirmed subscription, with a count of 0.
func subscribeAndSync(t *testing.T, c *Conn, channel string) *resetCounter {
	t.Helper()
	listener := &resetCounter{}
	t.Cleanup(c.Subscribe(listener, channel).Unsubscribe)
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	require.NoError(t, SyncClient(ctx, c.cfg.Client))
	listener.count.Store(0)
	return listener
}
