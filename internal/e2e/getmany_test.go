package e2e

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/loader"
)

func TestGetManyHandlesEmptyDuplicateAndUnrequestedKeys(t *testing.T) {
	t.Parallel()
	forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
		cfg.Read = levee.ReadThrough(loader.Rows(func(ctx context.Context, ids []int) ([]row, error) {
			slices.Reverse(ids)
			found, err := db.loadMany(ctx, ids)
			rows := []row{{ID: 50, Version: 99}} // not requested
			for _, r := range found {
				rows = append(rows, r)
			}
			return rows, err
		}, func(r row) int { return r.ID }))
		cache := openCache(t, cfg)

		rows, err := cache.GetMany(t.Context(), nil)
		require.NoError(t, err)
		assert.Empty(t, rows)
		for range 2 {
			rows, err = cache.GetMany(t.Context(), []int{2, 1, 404, 2, 2})
			require.NoError(t, err)
			assert.Equal(t, map[int]row{1: {ID: 1, Version: 1}, 2: {ID: 2, Version: 1}}, rows)
		}
		assert.EqualValues(t, 1, db.callCount.Load())
		assert.EqualValues(t, 3, db.keyCount.Load())
		assert.False(t, isCached(t, cache, 50))
	})
}

func TestGetManySplitsLargeKeySetIntoBatches(t *testing.T) {
	t.Parallel()
	const n = 100_000
	db := newDatabase(n)
	db.onRead(func(_ context.Context, ids []int) error {
		assert.LessOrEqual(t, len(ids), 500)
		return nil
	})
	cache := openCache(t, db.newConfig(testenv.StartRedis(t).Client()), withBatches(db))
	for range 2 {
		rows, err := cache.GetMany(t.Context(), intRange(1, n))
		require.NoError(t, err)
		require.Len(t, rows, n)
		for id, r := range rows {
			require.Equal(t, id, r.ID)
		}
	}
	assert.EqualValues(t, n, db.keyCount.Load())
}

func TestGetManyReturnsPartialResultWithError(t *testing.T) {
	t.Parallel()
	forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withGuards(guard.Validate(func(id int) error {
			if id < 0 {
				return assert.AnError
			}
			return nil
		})))
		getVersion(t, cache, 1)
		db.onRead(func(_ context.Context, ids []int) error {
			if ids[0] == 3 {
				return errDatabase
			}
			return nil
		})
		rows, err := cache.GetMany(t.Context(), []int{1, 2, 3, -1, 404})
		require.ErrorIs(t, err, errDatabase)
		require.ErrorIs(t, err, levee.ErrInvalidKey)
		require.ErrorIs(t, err, assert.AnError)
		require.NotErrorIs(t, err, levee.ErrNotFound)
		assert.Len(t, rows, 2)
		db.onRead(nil)
		assert.Equal(t, 1, getVersion(t, cache, 3), "a load error is not cached as not found")
	})
}

func TestBatchNotFoundErrorDoesNotApplyToEveryKey(t *testing.T) {
	t.Parallel()
	forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
		db.onRead(func(_ context.Context, ids []int) error {
			if slices.Contains(ids, 404) {
				return errNoRow
			}
			return nil
		})
		rows, err := openCache(t, cfg, withBatches(db)).GetMany(t.Context(), []int{1, 404, 2})
		require.NoError(t, err)
		assert.Len(t, rows, 2)
	})
}

// trackPeakConcurrency makes each load sleep for loadTime, and returns the peak number
// of concurrent loads.
func trackPeakConcurrency(db *database, loadTime time.Duration) *atomic.Int64 {
	var running, peakCount atomic.Int64
	db.onRead(func(context.Context, []int) error {
		defer running.Add(-1)
		for current := running.Add(1); ; {
			if previous := peakCount.Load(); previous >= current || peakCount.CompareAndSwap(previous, current) {
				break
			}
		}
		time.Sleep(loadTime)
		return nil
	})
	return &peakCount
}

func TestGetManyOverFuncRunsInParallelWithinTheLimit(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		peakCount, cache, start := trackPeakConcurrency(db, time.Second), openCache(t, cfg, withGuards(guard.Concurrency(4))), time.Now()
		rows, err := cache.GetMany(t.Context(), intRange(1, 48))
		require.NoError(t, err)
		assert.Len(t, rows, 48)
		assert.EqualValues(t, 4, peakCount.Load())
		assert.Equal(t, 12*time.Second, time.Since(start))
	})
}

// startBatchedGets starts a Get of each of ids while a load of row 100 is in flight.
func startBatchedGets(t *testing.T, cache *rowCache, ids []int) (results []<-chan getResult) {
	getAsync(t.Context(), cache, 100)
	synctest.Wait()
	for _, id := range ids {
		results = append(results, getAsync(t.Context(), cache, id))
		synctest.Wait() // the batch has the order of ids
	}
	return results
}

func TestConcurrentMissesAreBatchedWithoutWaitingForSlowLoad(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache, start := openCache(t, cfg, withBatches(db)), time.Now()
		db.blockNextRead(t)
		for _, ch := range startBatchedGets(t, cache, intRange(1, 50)) {
			assertResult(t, 1, ch)
		}
		assert.EqualValues(t, 2, db.callCount.Load())
		assert.Equal(t, 5*time.Millisecond, time.Since(start))
	})
}

func TestFailingKeyInMergedBatchFailsOnlyItsCaller(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache, loadBarrier := openCache(t, cfg, withBatches(db)), newBarrier(t)
		db.onRead(func(_ context.Context, ids []int) error {
			if loadBarrier.blockFirst(); slices.Contains(ids, 13) {
				return errDatabase
			}
			return nil
		})
		for i, ch := range startBatchedGets(t, cache, intRange(1, 32)) {
			if i+1 == 13 {
				require.ErrorIs(t, receive(t, ch).err, errDatabase)
			} else {
				assertResult(t, 1, ch)
			}
		}
		assert.EqualValues(t, 2+7, db.callCount.Load())

		db.callCount.Store(0)
		loadBarrier = newBarrier(t)
		db.onRead(func(context.Context, []int) error { loadBarrier.blockFirst(); return errDatabase })
		getAsync(t.Context(), cache, 99)
		loadBarrier.waitUntilBlocked()
		for _, ch := range startBatchedGets(t, cache, intRange(41, 72)) {
			require.ErrorIs(t, receive(t, ch).err, errDatabase)
		}
		assert.EqualValues(t, 1+6, db.callCount.Load(), "a failing database is not queried once per caller")
	})
}
