package e2e

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/leveetest"
)

// newItemVisitor returns a guard that calls visit for each item after next has returned.
func newItemVisitor(visit func(*guard.Item)) guard.Guard {
	return guard.Func(func(next guard.Handler) guard.Handler {
		return func(ctx context.Context, items []*guard.Item) error {
			if err := next(ctx, items); err != nil {
				return err
			}
			for _, item := range items {
				visit(item)
			}
			return nil
		}
	})
}

func TestCustomNegativeCachingGuard(t *testing.T) {
	t.Parallel()
	customNull := newItemVisitor(func(item *guard.Item) {
		if item.Absent {
			item.TTL = 5 * time.Second
		}
	})
	runEachInBubble(t, map[string]time.Duration{"replaces Null": guard.Off, "overrides Null": time.Second}, func(t *testing.T, null time.Duration, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withGuards(guard.Null(null), customNull))
		for _, step := range []struct {
			wait  time.Duration
			loads int64
		}{{0, 1}, {4999 * time.Millisecond, 1}, {2 * time.Millisecond, 2}} {
			time.Sleep(step.wait)
			require.ErrorIs(t, getError(t, cache, 404), errNoRow)
			assert.Equal(t, step.loads, db.callCount.Load())
		}
	})
}

// A recordingStrategy is a write strategy that records its changes.
type recordingStrategy struct {
	db      *database
	changes []levee.Change[int, row]
}

func (w *recordingStrategy) Write(ctx context.Context, change levee.Change[int, row]) (row, bool, error) {
	w.changes = append(w.changes, change)
	if change.Deleted {
		return row{}, false, w.db.remove(ctx, change.Key)
	}
	saved, err := w.db.put(ctx, change.Key, change.Value)
	return saved, true, err
}

func TestCustomJitterAndWriteStrategy(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		var written []int
		customJitter := newItemVisitor(func(item *guard.Item) {
			id := item.Key.(int)
			item.TTL += time.Duration(id) * time.Second
			if item.Written {
				written = append(written, id)
			}
		})
		strategy := &recordingStrategy{db: db}
		cfg.Write = strategy
		cache := openCache(t, cfg, withExactTTL(time.Second), withGuards(customJitter))
		getVersion(t, cache, 1)
		mustSaveRow(t, cache, 2)
		assert.Equal(t, []int{2}, written)
		assert.EqualValues(t, 1, db.callCount.Load(), "a written value is not loaded")

		start := time.Now()
		for _, id := range []int{1, 2} {
			expiry := start.Add(time.Duration(1+id) * time.Second)
			time.Sleep(time.Until(expiry) - time.Millisecond)
			assert.True(t, isCached(t, cache, id), id)
			time.Sleep(2 * time.Millisecond)
			assert.False(t, isCached(t, cache, id), id)
		}
		require.NoError(t, cache.Destroy(t.Context(), 2))
		assert.Equal(t, []levee.Change[int, row]{{Key: 2}, {Key: 2, Deleted: true}}, strategy.changes)
	})
}

func TestFuncOverridesLifetimes(t *testing.T) {
	t.Parallel()
	writeBehind := levee.WriteBehind(func(context.Context, []levee.Change[int, row]) error { return nil }, levee.WriteBehindConfig{AllowVolatile: true})
	for name, store := range map[string]func(*testing.T, rowConfig) *rowCache{
		"load": func(t *testing.T, cfg rowConfig) *rowCache {
			cache := openCache(t, cfg)
			getVersion(t, cache, 1)
			return cache
		},
		"Set": func(t *testing.T, cfg rowConfig) *rowCache {
			cache := openCache(t, cfg, withoutWrite)
			require.NoError(t, cache.Set(t.Context(), 1, row{}))
			return cache
		},
		"WriteThrough": func(t *testing.T, cfg rowConfig) *rowCache {
			cache := openCache(t, cfg)
			mustSaveRow(t, cache, 1)
			return cache
		},
		"WriteBehind": func(t *testing.T, cfg rowConfig) *rowCache {
			cfg.Write = writeBehind
			cache := openCache(t, cfg)
			mustSaveRow(t, cache, 1)
			return cache
		},
	} {
		t.Run(name, func(t *testing.T) {
			runInBubbleWithRedis(t, func(t *testing.T, _ *database, cfg rowConfig) {
				cfg.TTLFor = func(int, row) time.Duration { return time.Minute }
				cfg.Guards = []guard.Guard{guard.LogicalExpiry(time.Hour), newItemVisitor(func(item *guard.Item) {
					assert.Equal(t, name != "load", item.Written)
					assert.InDelta(t, time.Minute, item.TTL, float64(10*time.Second), "item.TTL is the result of TTLFor and Jitter")
					item.TTL, item.Stale = 2*time.Second, 0
				})}
				cache := store(t, cfg)
				time.Sleep(1999 * time.Millisecond)
				assert.True(t, isCached(t, cache, 1))
				time.Sleep(2 * time.Millisecond)
				assert.False(t, isCached(t, cache, 1))
			})
		})
	}
}

func TestFuncMayPassNewItems(t *testing.T) {
	t.Parallel()
	copying := guard.Func(func(next guard.Handler) guard.Handler {
		return func(ctx context.Context, items []*guard.Item) error {
			var newItems []*guard.Item
			for _, item := range items {
				newItems = append(newItems, &guard.Item{Key: item.Key})
			}
			err := next(ctx, newItems)
			for i, item := range newItems {
				items[i].Value, items[i].Absent, items[i].Err = item.Value, item.Absent, item.Err
			}
			return err
		}
	})
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withGuards(copying))
		actual, err := cache.GetOrLoad(t.Context(), 1, newConstantLoadFunc(row{Version: 99}))
		require.NoError(t, err)
		assert.Equal(t, 99, actual.Version)
		assert.True(t, isCached(t, cache, 1))

		mustSaveRow(t, cache, 2)
		assert.Equal(t, 2, getVersion(t, cache, 2))
		assert.Zero(t, db.callCount.Load(), "neither GetOrLoad nor a write calls Config.Read")
	})
}

func TestTTLForIsAnUpperBound(t *testing.T) {
	t.Parallel()
	const lifetime = 2 * time.Second
	runEachInBubble(t, map[string]func(*testing.T, *rowCache, int){
		"load": func(t *testing.T, cache *rowCache, id int) { getVersion(t, cache, id) },
		"Save": func(t *testing.T, cache *rowCache, id int) { mustSaveRow(t, cache, id) },
	}, func(t *testing.T, store func(*testing.T, *rowCache, int), _ *database, cfg rowConfig) {
		cfg.TTLFor = func(int, row) time.Duration { return lifetime }
		cache, ids := openCache(t, cfg), intRange(1, 40)
		for _, id := range ids {
			store(t, cache, id)
		}
		countCached := func() int {
			return len(slices.DeleteFunc(slices.Clone(ids), func(id int) bool { return !isCached(t, cache, id) }))
		}
		time.Sleep(lifetime * 89 / 100)
		assert.Equal(t, len(ids), countCached())
		time.Sleep(lifetime * 6 / 100)
		assert.NotContains(t, []int{0, len(ids)}, countCached(), "jitter still spreads the expiry")
		time.Sleep(lifetime*5/100 + time.Millisecond)
		assert.Zero(t, countCached())
	})
}

func TestDestroyWithNoDeleteFunctionHasNoEffect(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, map[string]func(*database) levee.WriteStrategy[int, row]{
		"CacheAside":   func(db *database) levee.WriteStrategy[int, row] { return levee.CacheAside(db.save, nil) },
		"WriteThrough": func(db *database) levee.WriteStrategy[int, row] { return levee.WriteThrough(db.put, nil) },
	}, func(t *testing.T, strategy func(*database) levee.WriteStrategy[int, row], db *database, cfg rowConfig) {
		cfg.Write = strategy(db)
		cache := openCache(t, cfg)
		getVersion(t, cache, 1)
		require.ErrorContains(t, cache.Destroy(t.Context(), 1), "del")
		assert.True(t, isCached(t, cache, 1))
	})
}

func TestNewRejectsWrappedWriteBehind(t *testing.T) {
	t.Parallel()
	type wrapper struct {
		levee.WriteStrategy[int, string]
	}
	cfg := newFakeTable().newConfig(leveetest.NewRedis(t).Client(), flushOnDrain)
	inner := cfg.Write
	for _, wrapped := range []levee.WriteStrategy[int, string]{wrapper{inner}, &wrapper{wrapper{inner}}} {
		cfg.Write = wrapped
		err := extractError(levee.New(cfg))
		assert.ErrorContains(t, err, "Config.Write")
		assert.ErrorContains(t, err, "WriteBehind")
	}
}
