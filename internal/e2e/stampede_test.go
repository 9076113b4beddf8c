package e2e

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/testenv"
)

func openInstances(t *testing.T, size int, server *testenv.Server, db *database, edits ...func(*rowConfig)) (instances []*rowCache) {
	for range size {
		instances = append(instances, openCache(t, db.newConfig(server.Client()), edits...))
	}
	return instances
}

func TestStampedeLoadsOnce(t *testing.T) {
	t.Parallel()
	for name, loadTime := range map[string]time.Duration{"fast load": 0, "load exceeds the lease TTL": entry.LeaseTTL + time.Second} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, db := testenv.StartRedis(t), newDatabase(1)
			instances := openInstances(t, 8, server, db, func(cfg *rowConfig) { cfg.LoadTimeout = time.Minute })
			getVersion(t, instances[0], 1)
			db.incrementVersion(1)
			require.NoError(t, server.Client().PExpireAt(t.Context(), "levee:row:1", time.Unix(1, 0)).Err())

			loadBarrier := db.blockNextRead(t)
			var results []<-chan getResult
			for i := range 1000 {
				results = append(results, getAsync(t.Context(), instances[i%len(instances)], 1))
			}
			loadBarrier.waitUntilBlocked()
			waitUntil(t, func() bool {
				var misses uint64
				for _, cache := range instances {
					misses += cache.Stats().RedisMisses
				}
				return misses == 1+1000
			})
			time.AfterFunc(loadTime, loadBarrier.release)
			for _, ch := range results {
				assertResult(t, 2, ch)
			}
			assert.EqualValues(t, 1+1, db.callCount.Load())
		})
	}
}

// The fake clock must not advance, so a waiter that relied on polling would fail the test.
func TestWaitersAreWokenWithoutPolling(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase(1)
		cfg := db.newConfig(newBubbleClient(t))
		holder, waiter, loadBarrier := openCache(t, cfg), openCache(t, cfg), db.blockNextRead(t)
		first := getAsync(t.Context(), holder, 1)
		loadBarrier.waitUntilBlocked()
		second := getAsync(t.Context(), waiter, 1)
		synctest.Wait()
		start := time.Now()
		loadBarrier.release()
		assertResult(t, 1, first)
		assertResult(t, 1, second)
		assert.Zero(t, time.Since(start))
		assert.EqualValues(t, 1, waiter.Stats().LockWaits)
	})
}

func TestLockBoundsTheWait(t *testing.T) {
	t.Parallel()
	for _, wait := range []time.Duration{guard.Off, 120 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			db := newDatabase(1)
			cfg := db.newConfig(newBubbleClient(t))
			holder, waiter, loadBarrier := openCache(t, cfg), openCache(t, cfg, withGuards(guard.Lock(wait))), db.blockNextRead(t)
			first := getAsync(t.Context(), holder, 1)
			loadBarrier.waitUntilBlocked()

			start := time.Now()
			assert.Equal(t, 1, getVersion(t, waiter, 1))
			assert.Equal(t, max(wait, 0), time.Since(start))
			assert.False(t, isCached(t, waiter, 1), "only the lease holder may fill the cache")
			assert.EqualValues(t, 1, waiter.Stats().LockTimeouts)
			loadBarrier.release()
			assertResult(t, 1, first)
		})
	}
}

func TestCancellationAffectsOnlyCanceledCaller(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache, release := openCache(t, cfg), make(chan struct{})
		db.onRead(func(ctx context.Context, _ []int) error {
			<-release
			return ctx.Err()
		})
		ctx, cancel := context.WithCancel(t.Context())
		first := getAsync(ctx, cache, 1)
		synctest.Wait()
		second := getAsync(t.Context(), cache, 1)
		synctest.Wait()

		cancel()
		require.ErrorIs(t, receive(t, first).err, context.Canceled)
		close(release)
		assertResult(t, 1, second)
		assert.EqualValues(t, 1, db.callCount.Load())
	})
}

func TestSingleflightLimitsWaiters(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache, loadBarrier := openCache(t, cfg, withGuards(guard.Singleflight(2))), db.blockNextRead(t)
		ctx, cancel := context.WithCancel(t.Context())
		first, second := getAsync(t.Context(), cache, 1), getAsync(ctx, cache, 1)
		synctest.Wait()
		_, err := cache.Get(t.Context(), 1)
		require.ErrorIs(t, err, levee.ErrOverloaded)

		cancel()
		receive(t, second)
		third := getAsync(t.Context(), cache, 1)
		synctest.Wait()
		loadBarrier.release()
		assertResult(t, 1, first)
		assertResult(t, 1, third)
		assert.EqualValues(t, 1, cache.Stats().Refusals.Singleflight)
	})
}

func TestLoadsReceiveOnlyCopiedContextValues(t *testing.T) {
	t.Parallel()
	type tenant struct{}
	forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
		contextValues := make(chan any, 1)
		db.onRead(func(ctx context.Context, _ []int) error {
			contextValues <- ctx.Value(tenant{})
			return nil
		})
		ctx := context.WithValue(t.Context(), tenant{}, "acme")
		assertResult(t, 1, getAsync(ctx, openCache(t, cfg), 1))
		assert.Nil(t, receive(t, contextValues))

		cfg.LoadContext = func(load, caller context.Context) context.Context {
			return context.WithValue(load, tenant{}, caller.Value(tenant{}))
		}
		assertResult(t, 1, getAsync(ctx, openCache(t, cfg), 2))
		assert.Equal(t, "acme", receive(t, contextValues))
	})
}
