package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/loader"
)

// childRedisEnv is the environment variable that passes the Redis address to a child process.
const childRedisEnv = "LEVEE_TEST_CRASH_REDIS"

// A childProcess reruns the current test in another process, where an operation blocks
// in its database call. The parent process simulates the database.
type childProcess struct {
	server *testenv.Server
	t      *testing.T
}

// newChildProcess runs operation and does not return when called in the child.
func newChildProcess(t *testing.T, operation func(cache *rowCache, block func())) *childProcess {
	addr := os.Getenv(childRedisEnv)
	if addr == "" {
		return &childProcess{testenv.StartRedis(t), t}
	}
	block := func() {
		fmt.Println("blocked in the database call")
		_, _ = io.Copy(io.Discard, os.Stdin) // returns if the parent exits first
		os.Exit(1)
	}
	cfg := newDatabase(0).newConfig(redis.NewClient(&redis.Options{Addr: addr}))
	cfg.Read = levee.ReadThrough(loader.Func(func(context.Context, int) (row, error) { block(); return row{}, nil }))
	cfg.Write = levee.CacheAside(func(context.Context, int, row) error { block(); return nil }, func(context.Context, int) error { block(); return nil })
	cfg.LoadTimeout = time.Hour
	operation(openCache(t, cfg, withRowTags), block)
	t.Fatal("the child process did not reach the database call")
	return nil
}

// start returns once the child is blocked in its database call.
func (child *childProcess) start() (kill func()) {
	t := child.t
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), childRedisEnv+"="+child.server.Addr)
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	require.Equal(t, "blocked in the database call\n", line)
	return func() {
		require.NoError(t, cmd.Process.Kill())
		require.ErrorContains(t, cmd.Wait(), "killed")
	}
}

func TestWriterCrashLeavesNoStaleValue(t *testing.T) {
	t.Parallel()
	ctx := context.Background()
	inTx := func(invalidate func(context.Context, *rowCache) error) func(*rowCache, func()) {
		return func(cache *rowCache, block func()) {
			_ = levee.Tx(ctx, func(ctx context.Context) error {
				defer block()
				return invalidate(ctx, cache)
			})
		}
	}
	for name, operation := range map[string]func(*rowCache, func()){
		"Save":           func(cache *rowCache, _ func()) { _, _ = cache.Save(ctx, 1, row{}) },
		"Destroy":        func(cache *rowCache, _ func()) { _ = cache.Destroy(ctx, 1) },
		"Invalidate":     inTx(func(ctx context.Context, cache *rowCache) error { return cache.Invalidate(ctx, 1) }),
		"InvalidateTags": inTx(func(ctx context.Context, cache *rowCache) error { return cache.InvalidateTags(ctx, "1") }),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			child, db := newChildProcess(t, operation), newDatabase(1)
			plain := openCache(t, db.newConfig(child.server.Client()), withRowTags)
			localReader := openCache(t, db.newConfig(child.server.Client()), withRowTags, withLocalRows)
			waitUntilCached(t, localReader, 1)

			kill := child.start()
			time.Sleep(historyLag)
			// Until the commit, readers get the old row and must not cache it.
			assert.Equal(t, 1, getVersion(t, plain, 1))
			assert.Equal(t, 1, getVersion(t, localReader, 1))
			db.incrementVersion(1)
			kill()

			waitUntil(t, func() bool {
				assert.Equal(t, 2, getVersion(t, plain, 1))
				assert.Equal(t, 2, getVersion(t, localReader, 1))
				time.Sleep(20 * time.Millisecond)
				return isCached(t, plain, 1)
			}, "the write marker of the crashed writer must expire")
		})
	}
}

func TestLeaseIsTakenOverAfterHolderCrash(t *testing.T) {
	t.Parallel()
	child := newChildProcess(t, func(cache *rowCache, _ func()) { _, _ = cache.Get(context.Background(), 1) })
	db, kill := newDatabase(1), child.start()
	var results []<-chan getResult
	for range 3 {
		cache := openCache(t, db.newConfig(child.server.Client()), func(cfg *rowConfig) { cfg.Guards = []guard.Guard{guard.Lock(time.Hour)} })
		results = append(results, getAsync(t.Context(), cache, 1))
	}
	time.Sleep(entry.LeaseTTL + entry.RenewInterval)
	require.Zero(t, db.callCount.Load(), "a running holder renews its lease")

	kill()
	assert.LessOrEqual(t, child.server.Client().PTTL(t.Context(), rowEntryKey(1)).Val(), entry.LeaseTTL)
	elapsed := measureDuration(func() {
		for _, result := range results {
			assertResult(t, 1, result)
		}
	})
	t.Log("lease takeover took", elapsed)
	assert.Less(t, elapsed, entry.LeaseTTL+outageLatencyLimit)
	assert.EqualValues(t, 1, db.callCount.Load())
}
