package testenv

import (
	"log"
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLogsAreDisabledByDefault(t *testing.T) {
	if os.Getenv("LEVEE_TESTENV_CHILD") != "" {
		client := closeOnCleanup(t, redis.NewClient(&redis.Options{Addr: LoopbackAddr(ReservePort(t)), MaxRetries: -1, DialerRetries: 1}))
		require.Error(t, client.Ping(t.Context()).Err())
		slog.Error("slog line")
		log.Print("standard log line")
		return
	}
	for setting, expected := range map[string]bool{"": false, "1": true} {
		output, err := newRerunCommand(t, "LEVEE_TESTENV_CHILD=1", "LEVEE_TEST_LOGS="+setting).CombinedOutput()
		require.NoError(t, err, "%s", output)
		for _, text := range []string{"redis: ", "slog line"} {
			assert.Equal(t, expected, strings.Contains(string(output), text), "%q with LEVEE_TEST_LOGS=%s in:\n%s", text, setting, output)
		}
		assert.Contains(t, string(output), "standard log line")
	}
}
