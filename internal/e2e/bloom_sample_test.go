package e2e

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/loader"
)

func TestBloomDetectsExternalInserts(t *testing.T) {
	t.Parallel()
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		db := newBloomTable(1)
		var log logBuffer
		cache := openBloom(t, db.newConfig(newClient()), func(cfg *rowConfig) { cfg.Logger = log.logger() })
		other := openBloom(t, db.newConfig(newClient()))
		db.incrementVersion(2)
		db.incrementVersion(3)
		waitUntil(t, func() bool { return !bloomRejects(t, cache, 2) })
		assert.Equal(t, 1, getVersion(t, other, 3), "every process stops rejecting")
		waitUntil(t, func() bool { return log.count("externally inserted records") == 1 && !cache.Stats().Bloom.Ready })
		assert.EqualValues(t, 1, db.scanCount.Load(), "no rebuild starts before RebuildEvery")

		rebuildBloom(t, cache)
		assert.True(t, bloomRejects(t, cache, bloomMissingID))
	})
}

// In each case a second sample shows that the first did not disable the filter.
func TestBloomSampleKeepsValidFilterEnabled(t *testing.T) {
	t.Parallel()
	for name, outcome := range map[string]error{"nil pointer": nil, "not found": errNoRow, "loader error": errDatabase} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := testenv.StartRedis(t).Client()
			var loads atomic.Int64
			cache := openCache(t, levee.Config[int, *row]{
				Name: "row", Redis: client, TTL: testTimeout, RedisTimeout: testTimeout, NotFound: errNoRow, Guards: newBloomTable(1).newConfig(nil).Guards,
				Read: levee.ReadThrough(loader.Func(func(context.Context, int) (*row, error) {
					loads.Add(1)
					return nil, outcome
				})),
			})
			require.NoError(t, receive(t, runAsync(t, cache.WaitBloom)))
			waitUntil(t, func() bool {
				_, err := cache.Get(t.Context(), bloomMissingID)
				return !assert.ErrorIs(t, err, levee.ErrNotFound) || loads.Load() == 2
			})
			assert.True(t, cache.Stats().Bloom.Ready)
			assert.Zero(t, client.Exists(t.Context(), rowEntryKey(bloomMissingID)).Val(), "a sample stores nothing")
		})
	}

	t.Run("record created through the cache during a slow sample", func(t *testing.T) {
		t.Parallel()
		db, load := newBloomTable(1), newBarrier(t)
		cache := openBloom(t, db.newConfig(testenv.StartRedis(t).Client()), func(cfg *rowConfig) {
			cfg.Read = levee.ReadThrough(loader.Func(func(ctx context.Context, id int) (row, error) {
				load.blockFirst()
				return db.loadOne(ctx, id)
			}))
		})
		waitUntil(t, func() bool { return !assert.True(t, bloomRejects(t, cache, 2)) || load.used.Load() })
		_, err := cache.Save(t.Context(), 2, row{})
		require.NoError(t, err)
		load.release()
		waitUntil(t, func() bool {
			return !assert.True(t, bloomRejects(t, cache, bloomMissingID)) || db.callCount.Load() == 2
		})
	})
}
