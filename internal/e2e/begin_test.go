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
	"github.com/levee-cache/levee/leveetest"
	"github.com/levee-cache/levee/loader"
)

func TestBeginHoldsWriteMarkersUntilEnd(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, rowInvalidations, func(t *testing.T, invalidate rowInvalidation, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withUncommittedWrites)
		getVersion(t, cache, 1)
		ctx, end := levee.Begin(t.Context())
		require.NoError(t, invalidate(ctx, cache))
		time.Sleep(4 * time.Second)
		getVersion(t, cache, 1)
		db.incrementVersion(1)
		require.NoError(t, end(nil))
		assert.Equal(t, 2, getVersion(t, cache, 1))

		require.ErrorIs(t, end(errDatabase), errDatabase, "a second call of end only returns its argument")
		time.Sleep(4 * time.Second)
		assert.True(t, hasCachedValue(ctx, t, cache, 1), "the context has no effect after its transaction ends")
	})
}

func TestBeginEndReturnsCommitError(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg)
		ctx, end := levee.Begin(t.Context())
		require.NoError(t, cache.Invalidate(ctx, 1))
		require.ErrorIs(t, end(errDatabase), errDatabase)
		getVersion(t, cache, 1)
		db.incrementVersion(1) // the commit succeeds despite the error
		time.Sleep(doubleDeleteDelay + time.Millisecond)
		assert.Equal(t, 2, getVersion(t, cache, 1))
	})
}

func TestNestedBeginAndTxJoinOutermostTransaction(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, _ *database, cfg rowConfig) {
		cache := openCache(t, cfg)
		outer, endOuter := levee.Begin(t.Context())
		inner, endInner := levee.Begin(outer)
		require.NoError(t, endInner(cache.Invalidate(inner, 1)))
		require.NoError(t, levee.Tx(outer, func(ctx context.Context) error { return cache.Invalidate(ctx, 2) }))
		for _, ended := range []bool{false, true} {
			if ended {
				require.NoError(t, endOuter(nil))
			}
			for _, id := range []int{1, 2} {
				getVersion(t, cache, id)
				assert.Equal(t, ended, isCached(t, cache, id))
			}
		}
	})
}

func TestBeginReportsAnUndeliveredInvalidation(t *testing.T) {
	t.Parallel()
	cfg := newDatabase(1).newConfig(nil)
	cfg.StrictWrites = true
	cache, server := leveetest.New(t, cfg)
	ctx, end := levee.Begin(t.Context())
	require.NoError(t, cache.Invalidate(ctx, 1))
	server.Stop()
	assert.ErrorIs(t, end(nil), levee.ErrPending)
}

func TestCachedReadsUnderTx(t *testing.T) {
	t.Parallel()
	for name, read := range readMethodsWithout[int, row]("Warm") {
		t.Run(name, func(t *testing.T) {
			runEachInBubble(t, rowInvalidations, func(t *testing.T, invalidate rowInvalidation, db *database, cfg rowConfig) {
				const uncommitted = 99
				load := func(ctx context.Context, id int) (row, error) {
					if ctx.Value(userKey{}) != nil {
						return row{Version: uncommitted}, nil
					}
					return db.loadOne(ctx, id)
				}
				cfg.Read = levee.ReadThrough(loader.Func(load))
				cache := openCache(t, cfg, withUncommittedWrites)
				getVersion(t, cache, 1)
				tx, end := levee.Begin(newPooledRequest(t.Context(), "ann"))
				readVersion := func(id int) int {
					actual, err := read(levee.Cached(tx), cache, id, load)
					require.NoError(t, err)
					return actual.Version
				}
				assert.Equal(t, 1, readVersion(1), "row 1 is a cache hit")
				assert.Equal(t, uncommitted, readVersion(2), "a miss is loaded in the transaction")
				assert.False(t, isCached(t, cache, 2), "a row loaded in the transaction is not cached")
				getVersion(t, cache, 2)
				assert.Zero(t, cache.Stats().LockWaits, "a load in the transaction leaves no lease")

				require.NoError(t, invalidate(tx, cache))
				getVersion(t, cache, 1)
				assert.Equal(t, uncommitted, readVersion(1), "the transaction reads its own write")
				require.NoError(t, end(nil))
				assert.Equal(t, 1, getVersion(t, cache, 1))
			})
		})
	}
}

func TestCachedReadsOwnWriteAfterMarkerEviction(t *testing.T) {
	t.Parallel()
	runInBubbleWithRedis(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg)
		require.NoError(t, levee.Tx(t.Context(), func(ctx context.Context) error {
			require.NoError(t, cache.Invalidate(ctx, 1))
			require.NoError(t, cfg.Redis.Del(ctx, rowEntryKey(1)).Err())
			getVersion(t, openCache(t, cfg), 1)
			db.incrementVersion(1)
			assert.Equal(t, 2, mustGet(levee.Cached(ctx), t, cache, 1).Version)
			return nil
		}))
	})
}

func TestCachedStartsNoRefreshInTheTransaction(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withExactTTL(time.Second), withGuards(guard.LogicalExpiry(time.Hour)))
		getVersion(t, cache, 1)
		time.Sleep(2 * time.Second)
		require.NoError(t, levee.Tx(t.Context(), func(ctx context.Context) error {
			// This loader simulates one that uses the transaction regardless of its ctx.
			return extractError(cache.GetOrLoad(levee.Cached(ctx), 1, newConstantLoadFunc(row{Version: 99})))
		}))
		synctest.Wait()
		assert.Equal(t, 1, getVersion(t, cache, 1))
	})
}

func TestCachedOutsideTxHasNoEffect(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, _ *database, cfg rowConfig) {
		cache := openCache(t, cfg)
		mustGet(levee.Cached(t.Context()), t, cache, 1)
		assert.True(t, isCached(t, cache, 1))
	})
}

func TestCacheWithoutLoaderServesReadsInTx(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, _ *database, base rowConfig) {
		logins := openCache(t, convertConfig[string, string](base))
		require.NoError(t, logins.Set(t.Context(), "live", "ann"))
		require.NoError(t, logins.Set(t.Context(), "ended", "bob"))
		require.NoError(t, levee.Tx(t.Context(), func(ctx context.Context) error {
			require.NoError(t, logins.Invalidate(ctx, "ended"))
			assert.Equal(t, "ann", mustGet(ctx, t, logins, "live"))
			assert.True(t, hasCachedValue(ctx, t, logins, "live"))
			assert.ErrorIs(t, extractError(logins.Get(ctx, "ended")), levee.ErrNotCached)
			assert.False(t, hasCachedValue(ctx, t, logins, "ended"))
			found, _ := logins.GetMany(ctx, []string{"live", "ended"})
			assert.Equal(t, map[string]string{"live": "ann"}, found)
			return nil
		}))
	})
}
