package e2e

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
)

func TestIndexFindsRowInsertedByCreate(t *testing.T) {
	t.Parallel()
	type reply struct {
		id     int
		record row
		err    error
	}
	runEachInBubble(t, map[string]reply{
		"database changes the name": {707, newNamedRow("ANN"), nil},
		"error without a key":       {0, row{}, errDatabase},
		"error with only the key":   {707, row{}, errDatabase},
	}, func(t *testing.T, r reply, db *database, cfg rowConfig) {
		cache := openCache(t, cfg)
		index := newNameIndex(t, cache, db)
		warmName(t.Context(), t, index, "ann")
		_, err := cache.Create(t.Context(), func(context.Context) (int, row, error) {
			db.rename(707, "ann")
			return r.id, r.record, r.err
		})
		require.ErrorIs(t, err, r.err)
		assert.Equal(t, 707, lookupID(t.Context(), t, index, "ann"))
	})
}

func TestIndexKeepsUnrelatedNegativeEntriesAfterSave(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg)
		index := newNameIndex(t, cache, db)
		warmName(t.Context(), t, index, "nobody")
		require.NoError(t, extractError(cache.Save(t.Context(), 1, newNamedRow("ann"))))
		warmName(t.Context(), t, index, "nobody")
		assert.EqualValues(t, 1, db.callCount.Load())
	})
}

func TestIndexLookupOfDeletedRowIsNotLoadError(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cfg.Read = nil
		cache := openCache(t, cfg, withGuards(guard.Breaker(guard.BreakerConfig{})))
		index, ids := newNameIndex(t, cache, db), intRange(1, 10)
		for _, id := range ids {
			db.rename(id, fmt.Sprint("user", id))
			warmName(t.Context(), t, index, fmt.Sprint("user", id))
			require.NoError(t, cache.Destroy(t.Context(), id))
		}
		db.delayReads(10 * time.Millisecond)
		var readers sync.WaitGroup
		for _, id := range ids {
			readers.Go(func() { assert.ErrorIs(t, extractError(index.Get(t.Context(), fmt.Sprint("user", id))), errNoRow) })
		}
		readers.Wait()
		assert.Zero(t, cache.Stats().LoadErrors)
		assert.False(t, cache.Stats().BreakerOpen)
	})
}

func TestIndexDoesNotCacheKeyVariantRow(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		db.rename(1, "ann")
		log, indexCfg := &logBuffer{}, db.newIndexConfig()
		cfg.Logger = log.logger()
		indexCfg.Load = func(ctx context.Context, name string) (int, row, error) {
			return db.loadByName(ctx, strings.ToLower(name))
		}
		index, err := levee.NewIndex(openCache(t, cfg), indexCfg)
		require.NoError(t, err)
		for range 3 {
			assert.Equal(t, 1, lookupID(t.Context(), t, index, "Ann"))
		}
		assert.EqualValues(t, 3, db.callCount.Load())
		assert.Equal(t, 1, log.count("IndexConfig.Key"))
	})
}

// An attachHook is an Observer that calls a function for each new cache or index.
type attachHook func(name string) (detach func())

func (h attachHook) Attach(name string, _ func() levee.Stats) func() { return h(name) }

func (attachHook) StartLoad(ctx context.Context, _ levee.Load) (context.Context, func(error)) {
	return ctx, func(error) {}
}

func TestIndexAddedDuringCloseIsClosedToo(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		var cache *rowCache
		attached := 0
		cfg.Observer = attachHook(func(name string) func() {
			attached++
			if name == "row/name" {
				require.NoError(t, cache.Close(t.Context()))
			}
			return func() { attached-- }
		})
		cache = openCache(t, cfg)
		assert.ErrorIs(t, extractError(levee.NewIndex(cache, db.newIndexConfig())), levee.ErrClosed)
		assert.Zero(t, attached)
	})
}
