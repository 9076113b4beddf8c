package e2e

import (
	"context"
	"iter"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/testenv"
)

func keySeq(ids ...int) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		for _, id := range ids {
			if !yield(id, nil) {
				return
			}
		}
	}
}

func TestWarmIsThrottledAndReportsProgress(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache, start := openCache(t, cfg, withBatches(db)), time.Now()
		getVersion(t, cache, 1)
		var progress []levee.WarmProgress
		require.NoError(t, cache.Warm(t.Context(), keySeq(intRange(1, 100)...), levee.WarmConfig{
			BatchSize: 40, PerSecond: 40, Progress: func(p levee.WarmProgress) { progress = append(progress, p) },
		}))
		assert.Equal(t, []levee.WarmProgress{{Keys: 40, Loaded: 39}, {Keys: 80, Loaded: 79}, {Keys: 100, Loaded: 99}}, progress)
		assert.Equal(t, 1500*time.Millisecond, time.Since(start))
		assert.EqualValues(t, 1+3, db.callCount.Load())
		assert.True(t, isCached(t, cache, 100))
	})
}

func TestWarmRetriesWhenRateLimited(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withGuards(guard.RateLimit(10, 1)))
		require.NoError(t, cache.Warm(t.Context(), keySeq(intRange(1, 20)...), levee.WarmConfig{}))
		assert.EqualValues(t, 20, db.callCount.Load())
		assert.NotZero(t, cache.Stats().Refusals.RateLimit)
	})
}

func TestWarmReportsFailures(t *testing.T) {
	t.Parallel()
	forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg)
		db.onRead(func(_ context.Context, ids []int) error { return map[int]error{1: errDatabase}[ids[0]] })
		err := cache.Warm(t.Context(), func(yield func(int, error) bool) {
			_ = yield(1, nil) && yield(2, nil) && yield(3, nil) && yield(0, assert.AnError) && yield(4, nil)
		}, levee.WarmConfig{BatchSize: 2})
		require.ErrorIs(t, err, errDatabase)
		require.ErrorIs(t, err, assert.AnError)
		assert.True(t, isCached(t, cache, 3))
		assert.False(t, isCached(t, cache, 4))
		assert.ErrorContains(t, cache.Warm(t.Context(), keySeq(), levee.WarmConfig{BatchSize: -1}), "BatchSize")
	})
}

func TestWarmLoadsNothingWithoutRedis(t *testing.T) {
	t.Parallel()
	server, db := testenv.StartRedis(t), newDatabase(1)
	cache := openCache(t, db.newConfig(server.Client()))
	server.Kill()
	require.ErrorIs(t, cache.Warm(t.Context(), keySeq(1), levee.WarmConfig{}), levee.ErrUnavailable)
	assert.Zero(t, db.callCount.Load())
}
