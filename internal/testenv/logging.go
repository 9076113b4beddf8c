package testenv

import (
	"log/slog"
	"os"
	"testing"

	"github.com/redis/go-redis/v9/logging"
)

// Tests cause outages on purpose, and the resulting log lines would obscure a test failure.
func init() {
	if !testing.Testing() || os.Getenv("LEVEE_TEST_LOGS") != "" {
		return
	}
	logging.Disable()
	slog.SetLogLoggerLevel(slog.LevelError + 1) // slog.SetDefault would also discard the output of log.Fatal
}
