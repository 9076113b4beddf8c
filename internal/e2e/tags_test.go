package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
)

// withTags tags each row with "row:<id>" and the common tags.
func withTags(common ...string) func(*rowConfig) {
	return func(cfg *rowConfig) {
		cfg.Tags = func(id int, _ row) []string { return append([]string{fmt.Sprint("row:", id)}, common...) }
	}
}

const tagKeyPrefix = "levee-tags:{row}:"

func TestTagInvalidatesAListQuery(t *testing.T) {
	t.Parallel()
	testenv.ForEachTopology(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		cfg := newValueConfig[[]int](newClient())
		cfg.Local.MaxEntries = 10
		cfg.Tags = func(_ string, ids []int) (tags []string) {
			for _, id := range ids {
				tags = append(tags, fmt.Sprint("product:", id))
			}
			return tags
		}
		reader := openCache(t, cfg)
		cfg.Redis = newClient()
		writer := openCache(t, cfg)
		isCached := func(key string) bool { _, ok, _ := reader.Peek(t.Context(), key); return ok }
		for key, ids := range map[string][]int{"cheap": {1, 2}, "new": {2, 3}, "sale": {4}} {
			_, err := reader.GetOrLoad(t.Context(), key, newConstantLoadFunc(ids))
			require.NoError(t, err)
			require.True(t, isCached(key))
		}
		require.NoError(t, writer.InvalidateTags(t.Context(), "product:2"))
		waitUntil(t, func() bool { return !isCached("cheap") && !isCached("new") })
		assert.True(t, isCached("sale"))
	})
}

func TestTagInvalidationSupersedesInFlightLoad(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache, loadBarrier := openCache(t, cfg, withTags("all")), db.blockNextRead(t)
		early := getAsync(t.Context(), cache, 1)
		loadBarrier.waitUntilBlocked()
		db.incrementVersion(1)
		require.NoError(t, cache.InvalidateTags(t.Context(), "all"))
		late := getAsync(t.Context(), cache, 1)
		synctest.Wait()
		loadBarrier.release()
		assertResult(t, 1, early)
		assertResult(t, 2, late)
		assert.Equal(t, 2, getVersion(t, cache, 1))
		assert.EqualValues(t, 2, db.callCount.Load())
	})
}

func TestTagInvalidationSupersedesWriteThrough(t *testing.T) {
	t.Parallel()
	forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
		withTags("all")(&cfg)
		cache, finish := startBlockedSave(t, db, cfg)
		db.incrementVersion(1)
		require.NoError(t, cache.InvalidateTags(t.Context(), "all"))
		finish()
		assert.Equal(t, 3, getVersion(t, cache, 1))
	})
}

func TestAnyTagInvalidatesNegativeEntries(t *testing.T) {
	t.Parallel()
	forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withTags())
		for range 2 {
			require.ErrorIs(t, getError(t, cache, 404), levee.ErrNotFound)
		}
		assert.EqualValues(t, 1, db.callCount.Load())
		db.incrementVersion(404)
		require.NoError(t, cache.InvalidateTags(t.Context(), "row:404"))
		assert.Equal(t, 1, getVersion(t, cache, 404))
	})
}

func TestTagsInsideTx(t *testing.T) {
	t.Parallel()
	forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withTags("all"))
		getVersion(t, cache, 1)
		require.NoError(t, levee.Tx(t.Context(), func(ctx context.Context) error {
			require.NoError(t, cache.InvalidateTags(ctx, "all"))
			assert.Equal(t, 1, getVersion(t, cache, 1))
			db.incrementVersion(1)
			return nil
		}))
		assert.Equal(t, 2, getVersion(t, cache, 1))
		assert.True(t, isCached(t, cache, 1))
	})
}

// The writer commits but never ends its transaction, and a load that read the old row
// completes after the tag's write marker has expired.
func TestLoadUnderExpiredTagMarkerIsNotStored(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase(2)
		cfg := db.newConfig(newBubbleClient(t))
		reader, writer, stalledTx := openCache(t, cfg, withTags("all")), openCache(t, cfg, withTags("all")), newBarrier(t)
		getVersion(t, reader, 2)
		go func() {
			_ = levee.Tx(t.Context(), func(ctx context.Context) error {
				defer stalledTx.blockFirst()
				return writer.InvalidateTags(ctx, "all")
			})
		}()
		stalledTx.waitUntilBlocked()
		loadBarrier := db.blockNextRead(t)
		early := getAsync(t.Context(), reader, 1)
		loadBarrier.waitUntilBlocked()
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, writer.Close(ended), levee.ErrPending)
		db.incrementVersion(1)
		time.Sleep(4 * time.Second)
		loadBarrier.release()
		assertResult(t, 1, early)
		assert.Equal(t, 2, getVersion(t, reader, 1))
	})
}

func TestEvictedTagStateCausesAMiss(t *testing.T) {
	t.Parallel()
	for _, evicted := range [][]string{{"t:all"}, {"counter"}, {"counter", "t:all", "t:row:1"}} {
		t.Run(strings.Join(evicted, ","), func(t *testing.T) {
			testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
				db, client := newDatabase(2), newClient()
				cache := openCache(t, db.newConfig(client), withTags("all"))
				require.NoError(t, cache.InvalidateTags(t.Context(), "other"))
				getVersion(t, cache, 1)
				db.incrementVersion(1)
				require.NoError(t, cache.InvalidateTags(t.Context(), "all"))
				for _, name := range evicted {
					require.EqualValues(t, 1, client.Del(t.Context(), tagKeyPrefix+name).Val())
				}
				assert.False(t, isCached(t, cache, 1))
				getVersion(t, cache, 2) // recreates the tag version
				assert.Equal(t, 2, getVersion(t, cache, 1))
				assert.True(t, isCached(t, cache, 1))

				require.NoError(t, client.Del(t.Context(), tagKeyPrefix+"t:all").Err())
				assert.False(t, isCached(t, cache, 1))
			})
		})
	}
}

func TestTagStateExpiresWithItsEntries(t *testing.T) {
	t.Parallel()
	db, client := newDatabase(1000), testenv.StartRedis(t).Client()
	cache := openCache(t, db.newConfig(client), withBatches(db), withTags("all"), withExactTTL(time.Second), func(cfg *rowConfig) {
		cfg.LoadTimeout, cfg.RedisTimeout = 5*time.Second, 3*time.Second // the TTL of the tag counter exceeds the load timeout
	})
	require.NoError(t, cache.Warm(t.Context(), keySeq(intRange(1, 1000)...), levee.WarmConfig{}))
	for id := range 100 {
		require.NoError(t, cache.InvalidateTags(t.Context(), fmt.Sprint("row:", id), fmt.Sprint("unused:", id)))
	}
	waitUntil(t, func() bool { return len(testenv.ListKeys(t, client)) == 0 })
}

func TestTagCostDoesNotDependOnEntries(t *testing.T) {
	t.Parallel()
	db, client := newDatabase(10_000), testenv.StartRedis(t).Client()
	calls := func(command string) string {
		_, rest, _ := strings.Cut(client.Info(t.Context(), "commandstats").Val(), "cmdstat_"+command+":")
		count, _, _ := strings.Cut(rest, ",")
		return count
	}
	cache := openCache(t, db.newConfig(client), withBatches(db), withTags("all"))
	var costs []string
	for _, entries := range []int{10, 10_000} {
		require.NoError(t, cache.Warm(t.Context(), keySeq(intRange(1, entries)...), levee.WarmConfig{}))
		require.NoError(t, client.ConfigResetStat(t.Context()).Err())
		require.NoError(t, cache.InvalidateTags(t.Context(), "all"))
		costs = append(costs, calls("del")+calls("set")+calls("get"))
		assert.False(t, isCached(t, cache, entries))
	}
	assert.Equal(t, costs[0], costs[1])
	assert.NotEmpty(t, costs[0])
}

func TestTagFormatIsStable(t *testing.T) {
	t.Parallel()
	db, client := newDatabase(1), testenv.StartRedis(t).Client()
	cache := openCache(t, db.newConfig(client), withTags())
	require.NoError(t, client.Set(t.Context(), tagKeyPrefix+"counter", "1:1700000000000000:41", time.Hour).Err())
	getVersion(t, cache, 1)
	require.NoError(t, cache.InvalidateTags(t.Context(), "row:1"))
	assert.Equal(t, []any{"1:1700000000000000:43", "1:1700000000000000:42"}, client.MGet(t.Context(), tagKeyPrefix+"counter", tagKeyPrefix+"t:row:1").Val())
}
