package e2e

import (
	"context"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/loader"
)

func TestReadThroughLoadsOnce(t *testing.T) {
	t.Parallel()
	forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg)
		assert.False(t, isCached(t, cache, 1))
		for range 3 {
			assert.Equal(t, 1, getVersion(t, cache, 1))
		}
		assert.True(t, isCached(t, cache, 1))
		assert.EqualValues(t, 1, db.callCount.Load())
	})
}

func TestMissingIDReachesDatabaseOnce(t *testing.T) {
	t.Parallel()
	forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg)
		for range 100 {
			_, err := cache.Get(t.Context(), 404)
			require.ErrorIs(t, err, levee.ErrNotFound)
			require.ErrorIs(t, err, errNoRow)
		}
		assert.EqualValues(t, 1, db.callCount.Load())
		assert.EqualValues(t, 100, cache.Stats().Absences)

		_, err := cache.Save(t.Context(), 404, row{})
		require.NoError(t, err)
		assert.Equal(t, 1, getVersion(t, cache, 404), "a write deletes the negative entry")
	})
}

func TestCacheAsideInvalidates(t *testing.T) {
	t.Parallel()
	forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
		cfg.Write = levee.CacheAside(db.save, db.remove)
		cache := openCache(t, cfg)
		getVersion(t, cache, 1)
		_, err := cache.Save(t.Context(), 1, row{})
		require.NoError(t, err)
		assert.False(t, isCached(t, cache, 1))
		assert.Equal(t, 2, getVersion(t, cache, 1))
		assert.True(t, isCached(t, cache, 1))

		require.NoError(t, cache.Destroy(t.Context(), 1))
		_, err = cache.Get(t.Context(), 1)
		assert.ErrorIs(t, err, levee.ErrNotFound)
	})
}

func TestWriteThroughCachesTheSavedRow(t *testing.T) {
	t.Parallel()
	forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg)
		saved, err := cache.Save(t.Context(), 1, row{Version: 99})
		require.NoError(t, err)
		assert.Equal(t, 2, saved.Version)
		assert.Equal(t, 2, getVersion(t, cache, 1))
		assert.Zero(t, db.callCount.Load())
	})
}

func TestEveryMethodOnEveryTopology(t *testing.T) {
	t.Parallel()
	testenv.ForEachTopology(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		db, ctx := newDatabase(300), t.Context()
		edit := func(cfg *rowConfig) {
			cfg.Read = levee.ReadThrough(loader.Batch(db.loadMany))
			cfg.Tags = func(int, row) []string { return []string{"all"} }
		}
		a, b := openCache(t, db.newConfig(newClient()), edit), openCache(t, db.newConfig(newClient()), edit)
		ids := make([]int, 300)
		for i := range ids {
			ids[i] = i + 1
		}
		readAllAndCountLoads := func() int64 {
			before := db.keyCount.Load()
			rows, err := b.GetMany(ctx, ids)
			require.NoError(t, err)
			require.Len(t, rows, len(ids))
			return db.keyCount.Load() - before
		}
		assert.EqualValues(t, 300, readAllAndCountLoads())
		assert.Zero(t, readAllAndCountLoads())

		_, err := a.Save(ctx, 1, row{})
		require.NoError(t, err)
		assert.Equal(t, 2, getVersion(t, b, 1))
		require.NoError(t, a.Invalidate(ctx, ids[:100]...))
		assert.EqualValues(t, 100, readAllAndCountLoads())
		require.NoError(t, levee.Tx(ctx, func(ctx context.Context) error { return a.InvalidateTags(ctx, "all") }))
		assert.EqualValues(t, 300, readAllAndCountLoads())
		require.NoError(t, a.Clear(ctx))
		assert.EqualValues(t, 300, readAllAndCountLoads())
		assert.Zero(t, readAllAndCountLoads())
		assert.Zero(t, a.Stats().RedisErrors+b.Stats().RedisErrors)
	})
}
