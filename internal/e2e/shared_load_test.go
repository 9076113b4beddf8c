package e2e

import (
	"context"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/guard"
)

// getConcurrently reads each of ids in its own goroutine, and returns the errors by id.
func getConcurrently(ctx context.Context, cache *rowCache, ids []int) map[int]error {
	results := map[int]<-chan getResult{}
	for _, id := range ids {
		results[id] = getAsync(ctx, cache, id)
	}
	failures := map[int]error{}
	for id, ch := range results {
		if actual := <-ch; actual.err != nil {
			failures[id] = actual.err
		}
	}
	return failures
}

func TestMalformedKeysInMergedBatchFailOnlyTheirCallers(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, map[string][]int{
		"adjacent": {30, 31}, "nonadjacent": {9, 60}, "first and last": {1, 64}, "four": {8, 24, 40, 56},
	}, func(t *testing.T, malformed []int, db *database, cfg rowConfig) {
		db.onRead(func(_ context.Context, ids []int) error {
			time.Sleep(time.Millisecond)
			if slices.ContainsFunc(ids, func(id int) bool { return slices.Contains(malformed, id) }) {
				return errDatabase
			}
			return nil
		})
		failures := getConcurrently(t.Context(), openCache(t, cfg, withBatches(db)), intRange(1, 64))
		assert.Equal(t, malformed, slices.Sorted(maps.Keys(failures)))
	})
}

func TestDatabaseOutageCausesNoRetryStorm(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		db.onRead(func(context.Context, []int) error {
			time.Sleep(time.Millisecond)
			return errDatabase
		})
		const reads = 400
		assert.Len(t, getConcurrently(t.Context(), openCache(t, cfg, withBatches(db)), intRange(1, reads)), reads)
		assert.Less(t, db.callCount.Load(), int64(reads/4))
	})
}

func TestReadAfterAnInvalidationDoesNotWaitForAHungLoad(t *testing.T) {
	t.Parallel()
	invalidations := maps.Clone(rowInvalidations)
	delete(invalidations, "InvalidateTags") // a value has no tags until it is loaded
	for name, read := range readMethodsWithout[int, row]("Warm") {
		t.Run(name, func(t *testing.T) {
			runEachInBubble(t, invalidations, func(t *testing.T, invalidate rowInvalidation, db *database, cfg rowConfig) {
				withUncommittedWrites(&cfg)
				cache, hung := openCache(t, cfg), db.blockNextRead(t)
				first := getAsync(t.Context(), cache, 1)
				hung.waitUntilBlocked()
				db.incrementVersion(1)
				require.NoError(t, invalidate(t.Context(), openSecondInstance(t, cache, cfg)))

				start := time.Now()
				actual, err := read(t.Context(), cache, 1, db.loadOne)
				require.NoError(t, err)
				assert.Equal(t, 2, actual.Version)
				assert.Less(t, time.Since(start), 2*time.Second)

				hung.release()
				receive(t, first)
				assert.Equal(t, 2, getVersion(t, cache, 1))
			})
		})
	}
}

func TestRetriesAfterNotFoundBatchAreRateLimited(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		db.failReads(errNoRow)
		cache, start := openCache(t, cfg, withBatches(db), withGuards(guard.RateLimit(1, 1))), time.Now()
		_, _ = cache.GetMany(t.Context(), intRange(1, 500))
		assert.LessOrEqual(t, float64(db.callCount.Load()), 1+time.Since(start).Seconds())
		assert.EqualValues(t, db.callCount.Load(), cache.Stats().Loads)

		db.failReads(nil)
		time.Sleep(time.Second)
		assert.Equal(t, 1, getVersion(t, cache, 50), "a rejected key is not cached as not found")
	})
}

func TestStaleIfErrorServesCallerRejectedBySingleflight(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, readMethodsWithout[int, row]("Warm"), func(t *testing.T, read readMethod[int, row], db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withExactTTL(time.Second), withGuards(guard.Singleflight(1), guard.StaleIfError(time.Hour)))
		getVersion(t, cache, 1)
		db.incrementVersion(1)
		time.Sleep(2 * time.Second)
		loadBarrier := db.blockNextRead(t)
		for cache.Stats().Refusals.Singleflight == 0 {
			getAsync(t.Context(), cache, 1)
			synctest.Wait()
		}
		actual, err := read(t.Context(), cache, 1, db.loadOne)
		require.NoError(t, err)
		assert.Equal(t, 1, actual.Version)
		loadBarrier.release()
	})
}
