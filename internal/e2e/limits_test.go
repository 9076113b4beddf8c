package e2e

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
)

func withName(name string) func(*rowConfig) { return func(cfg *rowConfig) { cfg.Name = name } }

func getError(t *testing.T, cache *rowCache, id int) error {
	_, err := cache.Get(t.Context(), id)
	return err
}

func TestConcurrencyIsSharedAndHeldByHungLoads(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		limit := withGuards(guard.Concurrency(1))
		a, b, loadBarrier := openCache(t, cfg, limit), openCache(t, cfg, limit, withName("other")), db.blockNextRead(t)
		require.ErrorIs(t, getError(t, a, 1), context.DeadlineExceeded)
		require.ErrorIs(t, getError(t, b, 2), levee.ErrOverloaded)
		assert.EqualValues(t, 1, b.Stats().Refusals.Concurrency)
		loadBarrier.release()
		assert.NoError(t, getError(t, b, 2))
	})
}

func TestRateLimitIsSharedAndCountsCalls(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		limit := withGuards(guard.RateLimit(1, 2))
		a, b := openCache(t, cfg, limit, withBatches(db)), openCache(t, cfg, limit, withName("other"))
		_, err := a.GetMany(t.Context(), intRange(1, 50))
		require.NoError(t, err)
		require.NoError(t, getError(t, b, 1))

		start := time.Now()
		require.ErrorIs(t, getError(t, b, 2), levee.ErrOverloaded)
		assert.Zero(t, time.Since(start))
		require.NoError(t, getError(t, a, 1), "hits are not rate limited")
		time.Sleep(time.Second)
		assert.NoError(t, getError(t, b, 2))
	})
}

func TestBreakerOpensAndRecovers(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		var log logBuffer
		cfg.Logger = log.logger()
		breaker := withGuards(guard.Breaker(guard.BreakerConfig{}))
		a, b := openCache(t, cfg, breaker), openCache(t, cfg, breaker, withName("other"))
		db.failReads(errDatabase)
		for range 5 {
			require.ErrorIs(t, getError(t, a, 1), errDatabase)
		}
		require.ErrorIs(t, getError(t, b, 1), levee.ErrOverloaded)
		assert.True(t, b.Stats().BreakerOpen)
		assert.EqualValues(t, 5, db.callCount.Load())

		db.onRead(nil)
		time.Sleep(5*time.Second + 1)
		require.NoError(t, getError(t, b, 1))
		assert.False(t, a.Stats().BreakerOpen)
		assert.Equal(t, 2, log.count("breaker"))
	})
}

func TestBreakerIgnoresNotFoundAndCancellation(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withGuards(guard.Breaker(guard.BreakerConfig{Failures: 1})))
		require.ErrorIs(t, getError(t, cache, 404), levee.ErrNotFound)
		db.failReads(context.Canceled)
		require.ErrorIs(t, getError(t, cache, 1), context.Canceled)

		db.delayReads(time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		require.ErrorIs(t, receive(t, getAsync(ctx, cache, 1)).err, context.DeadlineExceeded)
		assert.NoError(t, getError(t, cache, 2))
	})
}

func TestBreakerRecoversFromHungTrial(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withGuards(guard.Breaker(guard.BreakerConfig{Failures: 1, OpenFor: time.Second})))
		db.failReads(errDatabase)
		require.Error(t, getError(t, cache, 1))
		time.Sleep(2 * time.Second)
		db.blockNextRead(t)
		require.ErrorIs(t, getError(t, cache, 1), context.DeadlineExceeded)
		time.Sleep(2 * time.Second)
		assert.NoError(t, getError(t, cache, 1))
	})
}

func TestBreakerTrialIncludesItsNestedLoads(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withGuards(guard.Breaker(guard.BreakerConfig{Failures: 1, OpenFor: time.Second})))
		db.failReads(errDatabase)
		require.Error(t, getError(t, cache, 1))
		time.Sleep(2 * time.Second)
		addNestedReads(db, cache, func(id int) int { return id - 1 })
		require.NoError(t, getError(t, cache, 3))
		assert.False(t, cache.Stats().BreakerOpen)
	})
}

func TestRetriedNestedLoadReusesPermit(t *testing.T) {
	t.Parallel()
	callNextTwice := guard.Func(func(next guard.Handler) guard.Handler {
		return func(ctx context.Context, items []*guard.Item) error {
			return errors.Join(next(ctx, items), next(ctx, items))
		}
	})
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withGuards(guard.Concurrency(1), callNextTwice))
		addNestedReads(db, cache, func(id int) int { return id - 1 })
		assert.NoError(t, getError(t, cache, 2))
	})
}

func TestStaleIfErrorServesRejectedLoads(t *testing.T) {
	t.Parallel()
	for name, newLimiter := range map[string]func() guard.Guard{
		"RateLimit": func() guard.Guard { return guard.RateLimit(0.001, 2) },
		"Breaker":   func() guard.Guard { return guard.Breaker(guard.BreakerConfig{Failures: 1}) },
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
				cache := openCache(t, cfg, withExactTTL(time.Second), withGuards(guard.StaleIfError(time.Hour), newLimiter()))
				getVersion(t, cache, 1)
				db.failReads(errDatabase)
				require.ErrorIs(t, getError(t, cache, 2), errDatabase)
				time.Sleep(time.Second)
				require.ErrorIs(t, getError(t, cache, 2), levee.ErrOverloaded)
				assert.Equal(t, 1, getVersion(t, cache, 1))
				assert.EqualValues(t, 2, db.callCount.Load())
			})
		})
	}
}

func TestAbandonedMissesAreCapped(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		db, release := newDatabase(0), make(chan struct{})
		defer close(release)
		db.onRead(func(context.Context, []int) error { <-release; return nil })
		cfg := db.newConfig(nil)
		cfg.Local.MaxEntries = 10
		cache := openCache(t, cfg, withBatches(db), withGuards(guard.Concurrency(guard.Off)))
		const step = 4096
		for first := 0; first < 1<<16; first += step {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			_, err := cache.GetMany(ctx, intRange(first, first+step-1))
			cancel()
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
		assert.ErrorIs(t, getError(t, cache, -1), levee.ErrOverloaded)
	})
}
