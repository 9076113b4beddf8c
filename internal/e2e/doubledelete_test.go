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
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/leveetest"
)

const doubleDeleteDelay = 3 * time.Second

type rowInvalidation func(ctx context.Context, cache *rowCache) error

// rowInvalidations invalidate row 1 of a cache configured by withUncommittedWrites.
var rowInvalidations = map[string]rowInvalidation{
	"Invalidate":     func(ctx context.Context, cache *rowCache) error { return cache.Invalidate(ctx, 1) },
	"InvalidateTags": func(ctx context.Context, cache *rowCache) error { return cache.InvalidateTags(ctx, "row:1") },
	"Clear":          func(ctx context.Context, cache *rowCache) error { return cache.Clear(ctx) },
	"Save":           func(ctx context.Context, cache *rowCache) error { return extractError(cache.Save(ctx, 1, row{})) },
	"Destroy":        func(ctx context.Context, cache *rowCache) error { return cache.Destroy(ctx, 1) },
}

// withUncommittedWrites makes writes succeed without effect, as they appear to other
// connections until their transaction commits.
func withUncommittedWrites(cfg *rowConfig) {
	withTags()(cfg)
	cfg.Write = levee.CacheAside(func(context.Context, int, row) error { return nil }, func(context.Context, int) error { return nil })
}

func TestDoubleDeleteRepairsInvalidationBeforeCommit(t *testing.T) {
	t.Parallel()
	for name, read := range readMethods[int, row]() {
		t.Run(name, func(t *testing.T) {
			runEachInBubble(t, rowInvalidations, func(t *testing.T, invalidate rowInvalidation, db *database, cfg rowConfig) {
				withUncommittedWrites(&cfg)
				writer := openCache(t, cfg)
				reader := openSecondInstance(t, writer, cfg)
				getVersion(t, reader, 1)
				require.NoError(t, invalidate(t.Context(), writer))
				time.Sleep(time.Second)
				time.AfterFunc(time.Second, func() { db.incrementVersion(1) }) // the commit
				delayElapsed := time.After(doubleDeleteDelay - time.Second + time.Millisecond)
				require.NoError(t, extractError(read(t.Context(), reader, 1, db.loadOne)))
				assert.True(t, isCached(t, reader, 1), "the key is cached during the delay")

				<-delayElapsed
				assert.Equal(t, 2, getVersion(t, reader, 1))
				assert.Equal(t, 2, getVersion(t, writer, 1))
				time.Sleep(2 * doubleDeleteDelay)
				assert.True(t, isCached(t, reader, 1), "a load after the delay has the full TTL")
			})
		})
	}
}

func TestDoubleDeleteOutlivesTheWriter(t *testing.T) {
	t.Parallel()
	for name, invalidate := range rowInvalidations {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, db := testenv.StartRedis(t), newDatabase(1)
			openInstance := func() *rowCache {
				return openCache(t, db.newConfig(server.Client()), withUncommittedWrites, withLocalRows)
			}
			var reader *rowCache
			if name == "Clear" { // its double delete is published to running processes, not stored
				reader = openInstance()
				waitForLocalHit(t, reader, 1)
			}
			writer := openInstance()
			require.NoError(t, invalidate(t.Context(), writer))
			require.NoError(t, writer.Close(t.Context()))
			if reader == nil {
				reader = openInstance()
			}
			waitUntil(t, func() bool { return !isCached(t, reader, 1) })
			getVersion(t, reader, 1)
			db.incrementVersion(1)
			waitUntil(t, func() bool { return getVersion(t, reader, 1) == 2 })
		})
	}
}

func TestDoubleDeleteExpiresNegativeEntry(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, rowInvalidations, func(t *testing.T, invalidate rowInvalidation, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withUncommittedWrites)
		require.NoError(t, db.remove(t.Context(), 1))
		require.NoError(t, invalidate(t.Context(), cache))
		require.ErrorIs(t, getError(t, cache, 1), errNoRow)
		db.incrementVersion(1)
		time.Sleep(doubleDeleteDelay + time.Millisecond)
		assert.Equal(t, 1, getVersion(t, cache, 1))
	})
}

func TestDoubleDeleteCoversALoadThatEndsAfterTheDelay(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, rowInvalidations, func(t *testing.T, invalidate rowInvalidation, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withUncommittedWrites)
		require.NoError(t, invalidate(t.Context(), cache))
		db.delayReads(doubleDeleteDelay + time.Second)
		time.AfterFunc(time.Second, func() { db.incrementVersion(1) })
		require.Equal(t, 1, getVersion(t, cache, 1))
		assert.Equal(t, 2, getVersion(t, cache, 1))
	})
}

func TestDoubleDeleteLeavesNoStaleWindow(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, rowInvalidations, func(t *testing.T, invalidate rowInvalidation, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withUncommittedWrites, withGuards(guard.LogicalExpiry(time.Hour), guard.StaleIfError(time.Hour)))
		require.NoError(t, invalidate(t.Context(), cache))
		getVersion(t, cache, 1)
		db.failReads(errDatabase)
		time.Sleep(doubleDeleteDelay + time.Millisecond)
		assert.ErrorIs(t, getError(t, cache, 1), errDatabase)
	})
}

func TestDoubleDeleteDelayStartsAtLastInvalidation(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, rowInvalidations, func(t *testing.T, invalidate rowInvalidation, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withUncommittedWrites)
		for range 2 {
			require.NoError(t, invalidate(t.Context(), cache))
			time.Sleep(2 * time.Second)
		}
		getVersion(t, cache, 1)
		db.incrementVersion(1)
		time.Sleep(time.Second + time.Millisecond)
		assert.Equal(t, 2, getVersion(t, cache, 1))
	})
}

func TestDoubleDeleteIsKeptAcrossInterveningTx(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, rowInvalidations, func(t *testing.T, invalidate rowInvalidation, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withUncommittedWrites)
		require.NoError(t, invalidate(t.Context(), cache))
		require.NoError(t, levee.Tx(t.Context(), func(ctx context.Context) error { return invalidate(ctx, cache) }))
		getVersion(t, cache, 1)
		db.incrementVersion(1)
		time.Sleep(doubleDeleteDelay + time.Millisecond)
		assert.Equal(t, 2, getVersion(t, cache, 1))
	})
}

func TestDoubleDeleteAcceptsDelayOrOff(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, rowInvalidations, func(t *testing.T, invalidate rowInvalidation, _ *database, cfg rowConfig) {
		off := openCache(t, cfg, withName("off"), withUncommittedWrites, withGuards(guard.DoubleDelete(guard.Off)))
		long := openCache(t, cfg, withName("long"), withUncommittedWrites, withGuards(guard.DoubleDelete(6*time.Second)))
		for _, cache := range []*rowCache{off, long} {
			require.NoError(t, invalidate(t.Context(), cache))
			getVersion(t, cache, 1)
		}
		time.Sleep(5 * time.Second)
		assert.True(t, isCached(t, long, 1))
		time.Sleep(time.Second + time.Millisecond)
		assert.False(t, isCached(t, long, 1))
		assert.True(t, isCached(t, off, 1))
	})
}

func TestDoubleDeleteRejectsInvalidDelay(t *testing.T) {
	t.Parallel()
	cfg := newDatabase(0).newConfig(leveetest.NewRedis(t).Client())
	cfg.Guards = []guard.Guard{guard.DoubleDelete(-time.Second)}
	assert.ErrorContains(t, extractError(levee.New(cfg)), "DoubleDelete")
}

func TestDoubleDeleteIgnoresOtherKeys(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, _ *database, cfg rowConfig) {
		cache := openCache(t, cfg, withTags())
		require.NoError(t, cache.Invalidate(t.Context(), 1))
		require.NoError(t, cache.InvalidateTags(t.Context(), "row:2"))
		getVersion(t, cache, 3)
		time.Sleep(2 * doubleDeleteDelay)
		assert.True(t, isCached(t, cache, 3))
	})
}

func TestDoubleDeleteSkipsWritesInTx(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, rowInvalidations, func(t *testing.T, invalidate rowInvalidation, _ *database, cfg rowConfig) {
		cache := openCache(t, cfg, withUncommittedWrites)
		require.NoError(t, levee.Tx(t.Context(), func(ctx context.Context) error { return invalidate(ctx, cache) }))
		getVersion(t, cache, 1)
		time.Sleep(2 * doubleDeleteDelay)
		assert.True(t, isCached(t, cache, 1))
	})
}

// A value from Set cannot be reloaded, so deleting it would lose it.
func TestDoubleDeleteSkipsValueFromSet(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, rowInvalidations, func(t *testing.T, invalidate rowInvalidation, _ *database, cfg rowConfig) {
		writer := openCache(t, cfg, withUncommittedWrites)
		cache := openCache(t, cfg, withTags(), withoutWrite)
		require.NoError(t, invalidate(t.Context(), writer))
		require.NoError(t, cache.Invalidate(t.Context(), 2))
		for _, id := range []int{1, 2} {
			require.NoError(t, cache.Set(t.Context(), id, row{Version: 9}))
		}
		time.Sleep(2 * doubleDeleteDelay)
		assert.Equal(t, 9, getVersion(t, cache, 1))
		assert.Equal(t, 9, getVersion(t, cache, 2))
	})
}

func TestDoubleDeleteSkipsWriteBehind(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cache := openCache(t, newFakeTable().newConfig(newBubbleClient(t), flushOnDrain))
		saveNote(t, cache, 1, "kept")
		drainQueue(t, cache)
		time.Sleep(2 * doubleDeleteDelay)
		assert.Equal(t, "kept", readNote(t, cache, 1))
		synctest.Wait()
		assert.Zero(t, cache.Stats().Loads)
	})
}

func TestDoubleDeleteRevalidatesWrittenRow(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, readMethodsWithout[int, row]("Warm"), func(t *testing.T, read readMethod[int, row], db *database, cfg rowConfig) {
		cfg.Write = levee.WriteThrough(func(_ context.Context, id int, _ row) (row, error) {
			return row{ID: id, Version: 99}, nil // the transaction then rolls back
		}, nil)
		writer := openCache(t, cfg)
		reader := openSecondInstance(t, writer, cfg)
		mustSaveRow(t, writer, 1)
		mustSaveRow(t, writer, 404)
		assert.Equal(t, 99, getVersion(t, reader, 1))
		assert.Zero(t, db.callCount.Load())

		time.Sleep(doubleDeleteDelay + time.Millisecond)
		for _, id := range []int{1, 404} {
			require.NoError(t, extractError(read(t.Context(), reader, id, db.loadOne)), "the row is served during its revalidation")
		}
		synctest.Wait()
		for _, cache := range []*rowCache{reader, writer} {
			assert.Equal(t, 1, getVersion(t, cache, 1))
			assert.ErrorIs(t, getError(t, cache, 404), errNoRow)
		}
		time.Sleep(2 * doubleDeleteDelay)
		getVersion(t, reader, 1)
		synctest.Wait()
		assert.EqualValues(t, 2, db.keyCount.Load(), "each row is revalidated once")
	})
}

func TestWrittenRowIsNotRevalidatedWithDoubleDeleteOff(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withGuards(guard.DoubleDelete(guard.Off)))
		mustSaveRow(t, cache, 1)
		time.Sleep(2 * doubleDeleteDelay)
		getVersion(t, cache, 1)
		synctest.Wait()
		assert.Zero(t, db.callCount.Load())
	})
}

func TestWarmWaitsForDoubleDeleteDeadline(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, rowInvalidations, func(t *testing.T, invalidate rowInvalidation, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withUncommittedWrites, withBatches(db))
		require.NoError(t, invalidate(t.Context(), cache))
		time.AfterFunc(2*time.Second, func() { db.incrementVersion(1) })
		require.NoError(t, cache.Warm(t.Context(), keySeq(1, 2), levee.WarmConfig{}))
		time.Sleep(2 * doubleDeleteDelay)
		assert.True(t, isCached(t, cache, 1), "the double delete skips a warmed entry")
		assert.True(t, isCached(t, cache, 2))
		assert.Equal(t, 2, getVersion(t, cache, 1))
	})
}

func withFailingWrites(cfg *rowConfig) {
	cfg.Write = levee.CacheAside(func(context.Context, int, row) error { return errDatabase }, nil)
}

func TestFailedSavesKeepHotKeyCached(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		const saves = 5
		cache := openCache(t, cfg, withFailingWrites)
		for range saves {
			require.ErrorIs(t, extractError(cache.Save(t.Context(), 1, row{})), errDatabase)
			for range 20 {
				getVersion(t, cache, 1)
				time.Sleep(100 * time.Millisecond)
			}
		}
		assert.LessOrEqual(t, db.callCount.Load(), int64(2*saves))
	})
}

func TestLateCommitOfFailedWriteBecomesVisible(t *testing.T) {
	t.Parallel()
	failedTx := func(invalidate rowInvalidation) rowInvalidation {
		return func(ctx context.Context, cache *rowCache) error {
			return levee.Tx(ctx, func(ctx context.Context) error { return errors.Join(invalidate(ctx, cache), errDatabase) })
		}
	}
	writes := map[string]rowInvalidation{"Save": rowInvalidations["Save"]}
	for _, name := range []string{"Invalidate", "InvalidateTags", "Clear"} {
		writes["Tx with "+name] = failedTx(rowInvalidations[name])
	}
	for name, delay := range map[string]time.Duration{"default": doubleDeleteDelay, "off": guard.Off} {
		t.Run(name, func(t *testing.T) {
			runEachInBubble(t, writes, func(t *testing.T, write rowInvalidation, db *database, cfg rowConfig) {
				cache := openCache(t, cfg, withFailingWrites, withTags(), withGuards(guard.DoubleDelete(delay)))
				getVersion(t, cache, 1)
				require.ErrorIs(t, write(t.Context(), cache), errDatabase)
				time.Sleep(time.Second)
				getVersion(t, cache, 1)
				db.incrementVersion(1)
				time.Sleep(2*time.Second + time.Millisecond)
				assert.Equal(t, 2, getVersion(t, cache, 1))
			})
		})
	}
}

func TestClearInsideTxIsDeferredToItsEnd(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withGuards(guard.DoubleDelete(guard.Off)))
		require.NoError(t, levee.Tx(t.Context(), func(ctx context.Context) error {
			defer db.incrementVersion(1)
			err := cache.Clear(ctx)
			getVersion(t, cache, 1)
			return err
		}))
		assert.Equal(t, 2, getVersion(t, cache, 1))
	})
}
