package e2e

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/loader"
)

func TestFailedLoadReleasesWaitersAndLease(t *testing.T) {
	t.Parallel()
	for name, failure := range map[string]struct {
		fail func() error
		text string
	}{
		"error":  {func() error { return errDatabase }, errDatabase.Error()},
		"panic":  {func() error { panic(errNoRow) }, "panicked: no such row"},
		"Goexit": {func() error { runtime.Goexit(); return nil }, "Goexit"},
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
				cache, loadBarrier, start := openCache(t, cfg), newBarrier(t), time.Now()
				db.onRead(func(context.Context, []int) error {
					loadBarrier.blockFirst()
					return failure.fail()
				})
				waiters := []<-chan getResult{getAsync(t.Context(), cache, 1), getAsync(t.Context(), cache, 1)}
				synctest.Wait()
				loadBarrier.release()
				for _, ch := range waiters {
					err := receive(t, ch).err
					require.ErrorContains(t, err, failure.text)
					require.NotErrorIs(t, err, levee.ErrNotFound)
				}
				db.onRead(nil)
				assert.Equal(t, 1, getVersion(t, cache, 1))
				assert.True(t, isCached(t, cache, 1))
				assert.Zero(t, time.Since(start))
				assert.EqualValues(t, 1, cache.Stats().LoadErrors)
			})
		})
	}
}

func TestHungLoadTimesOutAndItsResultIsDropped(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cfg.LoadTimeout = 5 * time.Second
		cache, loadBarrier, start := openCache(t, cfg), db.blockNextRead(t), time.Now()
		_, err := cache.Get(t.Context(), 1)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		db.incrementVersion(1)
		assert.Equal(t, 2, getVersion(t, cache, 1))
		assert.Equal(t, cfg.LoadTimeout, time.Since(start))
		loadBarrier.release()
		synctest.Wait()
		assert.Equal(t, 2, getVersion(t, cache, 1))
	})
}

func TestPanicsInCallbacksBecomeErrors(t *testing.T) {
	t.Parallel()
	get := func(c *rowCache) error { _, err := c.Get(t.Context(), 1); return err }
	save := func(c *rowCache) error { _, err := c.Save(t.Context(), 1, row{}); return err }
	for name, tc := range map[string]struct {
		edit func(*rowConfig)
		call func(*rowCache) error
	}{
		"Key":         {func(cfg *rowConfig) { cfg.Key = func(int) string { panic("boom") } }, get},
		"TTLFor":      {func(cfg *rowConfig) { cfg.TTLFor = func(int, row) time.Duration { panic("boom") } }, get},
		"Tags":        {func(cfg *rowConfig) { cfg.Tags = func(int, row) []string { panic("boom") } }, get},
		"LoadContext": {func(cfg *rowConfig) { cfg.LoadContext = func(_, _ context.Context) context.Context { panic("boom") } }, get},
		"Validate":    {withGuards(guard.Validate(func(int) error { panic("boom") })), get},
		"Func": {withGuards(guard.Func(func(guard.Handler) guard.Handler {
			return func(context.Context, []*guard.Item) error { panic("boom") }
		})), get},
		"save": {func(cfg *rowConfig) {
			cfg.Write = levee.CacheAside(func(context.Context, int, row) error { panic("boom") }, nil)
		}, save},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := newDatabase(1).newConfig(nil)
			cfg.Local.MaxEntries = 10
			cache := openCache(t, cfg, tc.edit)
			require.ErrorContains(t, tc.call(cache), "boom")
			assert.NoError(t, cache.Close(t.Context()), "no operation is still in progress")
		})
	}
}

// addNestedReads makes the load of each id read next(id) from cache, unless that is 0.
func addNestedReads(db *database, cache *rowCache, next func(id int) int) {
	db.onRead(func(ctx context.Context, ids []int) error {
		for _, id := range ids {
			if next(id) != 0 {
				if _, err := cache.Get(ctx, next(id)); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func TestNestedReadsReuseThePermit(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withGuards(guard.Concurrency(1)))
		addNestedReads(db, cache, func(id int) int { return id - 1 })
		start := time.Now()
		assert.Equal(t, 1, getVersion(t, cache, 10))
		assert.Zero(t, time.Since(start))
		assert.EqualValues(t, 10, db.callCount.Load())
		assert.True(t, isCached(t, cache, 1))
	})
}

func TestNestedReadDoesNotWaitForAFlightThatNeedsItsPermit(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache, loadBarrier := openCache(t, cfg, withGuards(guard.Concurrency(1))), newBarrier(t)
		addNestedReads(db, cache, func(id int) int { loadBarrier.blockFirst(); return id - 1 })
		parent := getAsync(t.Context(), cache, 2)
		loadBarrier.waitUntilBlocked()
		queued := getAsync(t.Context(), cache, 1)
		synctest.Wait()
		loadBarrier.release()
		assertResult(t, 1, parent)
		assertResult(t, 1, queued)
	})
}

func TestKeyOfABatchMayDependOnAnother(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withBatches(db))
		addNestedReads(db, cache, func(id int) int { return id - 1 })
		rows, err := cache.GetMany(t.Context(), []int{1, 2, 3})
		require.NoError(t, err)
		assert.Len(t, rows, 3)
	})
}

func TestNestedReadsOfAnotherCacheShareALoad(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		owners := newDatabase(1)
		owners.delayReads(2 * time.Second)
		inner := openCache(t, cfg, func(cfg *rowConfig) { cfg.Name, cfg.Read = "owner", levee.ReadThrough(loader.Func(owners.loadOne)) })
		addNestedReads(db, inner, func(int) int { return 1 })
		_, err := openCache(t, cfg).GetMany(t.Context(), intRange(1, 20))
		require.NoError(t, err)
		assert.EqualValues(t, 1, owners.callCount.Load())
	})
}

func TestLoaderCyclesReturnError(t *testing.T) {
	t.Parallel()
	for name, next := range map[string]func(int) int{"same key": func(id int) int { return id }, "two keys": func(id int) int { return 3 - id }} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
				cache := openCache(t, cfg)
				var loadsStarted sync.WaitGroup
				loadsStarted.Add(2)
				signalStart := []func(){1: sync.OnceFunc(loadsStarted.Done), 2: sync.OnceFunc(loadsStarted.Done)}
				addNestedReads(db, cache, func(id int) int { signalStart[id](); loadsStarted.Wait(); return next(id) })
				for _, ch := range []<-chan getResult{getAsync(t.Context(), cache, 1), getAsync(t.Context(), cache, 2)} {
					assert.ErrorContains(t, receive(t, ch).err, "reads the key that it is loading")
				}
			})
		})
	}
}

func TestGetOrLoad(t *testing.T) {
	t.Parallel()
	forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
		cfg.Read = nil
		cache := openCache(t, cfg)
		_, err := cache.Get(t.Context(), 1)
		require.ErrorContains(t, err, "Config.Read")
		require.NotErrorIs(t, err, levee.ErrNotFound)
		for _, id := range []int{1, 1, 404, 404} {
			r, err := cache.GetOrLoad(t.Context(), id, func(ctx context.Context) (row, error) { return db.loadOne(ctx, id) })
			if id == 1 {
				require.NoError(t, err)
				assert.Equal(t, 1, r.ID)
			} else {
				require.ErrorIs(t, err, levee.ErrNotFound)
			}
		}
		assert.Equal(t, 1, getVersion(t, cache, 1))
		assert.EqualValues(t, 2, db.callCount.Load())
	})
}

func TestGuardFuncs(t *testing.T) {
	t.Parallel()
	forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
		var order []string
		newNamedGuard := func(name string) guard.Guard {
			return guard.Func(func(next guard.Handler) guard.Handler {
				return func(ctx context.Context, items []*guard.Item) error {
					order = append(order, name)
					return next(ctx, items)
				}
			})
		}
		resolvesSome := guard.Func(func(next guard.Handler) guard.Handler {
			return func(ctx context.Context, items []*guard.Item) error {
				return next(ctx, slices.DeleteFunc(slices.Clone(items), func(item *guard.Item) bool {
					switch item.Key {
					case 2:
						item.Value = row{Version: 22}
					case 3:
						item.Err = errDatabase
					case 4: // removed without a result
					default:
						return false
					}
					return true
				}))
			}
		})
		cache := openCache(t, cfg, withBatches(db), withGuards(newNamedGuard("outer"), resolvesSome, newNamedGuard("inner")))
		rows, err := cache.GetMany(t.Context(), intRange(1, 4))
		require.ErrorIs(t, err, errDatabase)
		require.ErrorContains(t, err, "guard.Func left an item")
		assert.Equal(t, map[int]row{1: {ID: 1, Version: 1}, 2: {Version: 22}}, rows)
		assert.Equal(t, []string{"outer", "inner"}, order)
		assert.EqualValues(t, 1, db.keyCount.Load())
	})
}
