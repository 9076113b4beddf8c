package e2e

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/loader"
)

func TestUnrequestedRowMatchesNoOtherKey(t *testing.T) {
	t.Parallel()
	fullTableLoader := loader.Batch(func(context.Context, []string) (map[string]string, error) {
		return map[string]string{"sam": "sam", "kim": "kim", "lee": "lee"}, nil
	})
	runInBubble(t, func(t *testing.T, _ *database, base rowConfig) {
		cfg := convertConfig[string, string](base)
		cfg.Read = levee.ReadThrough(fullTableLoader)
		cache := openCache(t, cfg)
		for _, ctx := range []context.Context{t.Context(), levee.Bypass(t.Context())} {
			assert.ErrorIs(t, extractError(cache.Get(ctx, "Sam")), levee.ErrNotFound)
			rows, err := cache.GetMany(ctx, []string{"SAM", "kim"})
			require.NoError(t, err)
			assert.Equal(t, map[string]string{"kim": "kim"}, rows)
		}
	})
}

func TestCallbackPanicFailsOnlyItsRowInBatch(t *testing.T) {
	t.Parallel()
	const panicID = 30
	panicIfSelected := func(id int) {
		if id == panicID {
			panic("boom")
		}
	}
	runEachInBubble(t, map[string]func(*rowConfig){
		"TTLFor": func(cfg *rowConfig) {
			cfg.TTLFor = func(id int, _ row) time.Duration { panicIfSelected(id); return 0 }
		},
		"Tags": func(cfg *rowConfig) {
			cfg.Tags = func(id int, _ row) []string { panicIfSelected(id); return nil }
		},
	}, func(t *testing.T, edit func(*rowConfig), db *database, cfg rowConfig) {
		db.delayReads(time.Millisecond)
		cache := openCache(t, cfg, edit, withBatches(db), withoutWrite)
		rows, err := cache.GetMany(t.Context(), []int{panicID, 99})
		assert.ErrorContains(t, err, "boom")
		assert.Contains(t, rows, 99)

		failures := getConcurrently(t.Context(), cache, intRange(1, 64))
		assert.Equal(t, []int{panicID}, slices.Collect(maps.Keys(failures)))
		assert.ErrorContains(t, cache.Set(t.Context(), panicID, row{}), "boom")
		assert.False(t, isCached(t, cache, panicID))
	})
}

func TestRowFoundByFuncRetryUsesValueTTL(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, map[string]time.Duration{"shorter than Null": time.Second, "longer than Null": time.Hour}, func(t *testing.T, ttl time.Duration, db *database, cfg rowConfig) {
		retryNotFound := guard.Func(func(next guard.Handler) guard.Handler {
			return func(ctx context.Context, items []*guard.Item) error {
				if err := next(ctx, items); err != nil || !items[0].Absent {
					return err
				}
				db.incrementVersion(707) // the replica has caught up
				return next(ctx, items)
			}
		})
		cfg.TTLFor = func(int, row) time.Duration { return ttl }
		cache := openCache(t, cfg, withGuards(retryNotFound, guard.Null(time.Minute), guard.Jitter(guard.Off)))
		getVersion(t, cache, 707)
		require.True(t, isCached(t, cache, 707))
		time.Sleep(min(ttl, 2*time.Minute) + time.Millisecond)
		assert.Equal(t, ttl == time.Hour, isCached(t, cache, 707))
	})
}
