package e2e

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/loader"
)

func getRedisTTL(t *testing.T, client redis.UniversalClient, id int) time.Duration {
	ttl, err := client.PTTL(t.Context(), fmt.Sprint("levee:row:", id)).Result()
	require.NoError(t, err)
	return ttl
}

func TestJitterSpreadsExpiry(t *testing.T) {
	t.Parallel()
	const ttl, n = 100 * time.Hour, 1000
	for name, store := range map[string]func(*rowCache, int) error{
		"Get":  func(c *rowCache, id int) error { _, err := c.Get(t.Context(), id); return err },
		"Set":  func(c *rowCache, id int) error { return c.Set(t.Context(), id, row{}) },
		"Warm": func(c *rowCache, id int) error { return c.Warm(t.Context(), keySeq(id), levee.WarmConfig{}) },
	} {
		t.Run(name, func(t *testing.T) {
			client := testenv.StartRedis(t).Client()
			cache := openCache(t, newDatabase(n).newConfig(client), withoutWrite, func(cfg *rowConfig) { cfg.TTL = ttl })
			var perHour [10]int
			for id := 1; id <= n; id++ {
				require.NoError(t, store(cache, id))
				require.True(t, isCached(t, cache, id)) // waits for the cache fill
				extra := getRedisTTL(t, client, id) - ttl
				require.True(t, extra > -time.Minute && extra <= ttl/10, "extra %v", extra)
				perHour[min(extra/time.Hour, 9)]++
			}
			for _, count := range perHour {
				assert.InDelta(t, n/10, count, 60) // six standard deviations
			}
		})
	}
}

func TestExtremeLifetimes(t *testing.T) {
	t.Parallel()
	const none, huge = time.Duration(-1), levee.NoExpiry - 1
	client, db := testenv.StartRedis(t).Client(), newDatabase(10)
	// Returns the PTTL in milliseconds, because it can overflow a Duration.
	getStoredTTL := func(id int, ttl time.Duration, guards ...guard.Guard) int64 {
		cache := openCache(t, db.newConfig(client), withGuards(guards...), func(cfg *rowConfig) { cfg.TTL = ttl })
		getVersion(t, cache, id)
		require.True(t, isCached(t, cache, id))
		millis, err := client.Do(t.Context(), "pttl", fmt.Sprint("levee:row:", id)).Int64()
		require.NoError(t, err)
		return millis
	}
	assert.EqualValues(t, none, getStoredTTL(1, levee.NoExpiry))
	assert.EqualValues(t, none, getStoredTTL(2, time.Hour, guard.LogicalExpiry(levee.NoExpiry)))
	assert.EqualValues(t, none, getStoredTTL(3, time.Hour, guard.StaleIfError(levee.NoExpiry)))
	assert.InEpsilon(t, huge.Milliseconds(), getStoredTTL(4, huge, guard.Jitter(1)), 0.001)
	assert.InEpsilon(t, 2*huge.Milliseconds(), getStoredTTL(5, huge, guard.LogicalExpiry(huge)), 0.001)

	tiny := openCache(t, db.newConfig(client), func(cfg *rowConfig) { cfg.TTL = time.Nanosecond })
	getVersion(t, tiny, 6)
	waitUntil(t, func() bool { return getRedisTTL(t, client, 6) == -2 }, "a 1 ns TTL must not be stored as no expiry")

	noExpiry := openCache(t, db.newConfig(client), withExactTTL(levee.NoExpiry), withGuards(guard.LogicalExpiry(levee.NoExpiry)))
	_, err := noExpiry.Get(t.Context(), 404)
	require.ErrorIs(t, err, levee.ErrNotFound)
	assert.InDelta(t, 2*time.Minute, getRedisTTL(t, client, 404), float64(testTimeout), "negative entries always expire")
}

func TestEntriesExpire(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cfg.TTLFor = func(id int, _ row) time.Duration {
			return map[int]time.Duration{2: 300 * time.Millisecond, 3: -1}[id]
		}
		cache := openCache(t, cfg, withExactTTL(2*time.Second), withGuards(guard.Null(time.Second)))
		readAllAndCountLoads := func() int64 {
			before := db.callCount.Load()
			_, err := cache.GetMany(t.Context(), []int{1, 2, 3, 404})
			require.NoError(t, err)
			return db.callCount.Load() - before
		}
		assert.EqualValues(t, 4, readAllAndCountLoads())
		time.Sleep(299 * time.Millisecond)
		assert.EqualValues(t, 1, readAllAndCountLoads(), "row 3 is never stored")
		time.Sleep(time.Millisecond)
		assert.EqualValues(t, 2, readAllAndCountLoads(), "row 2 expires by TTLFor")
		time.Sleep(700 * time.Millisecond)
		assert.EqualValues(t, 3, readAllAndCountLoads(), "the negative entry has expired")
		time.Sleep(time.Second)
		assert.EqualValues(t, 4, readAllAndCountLoads())
	})
}

func TestNullOff(t *testing.T) {
	t.Parallel()
	forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withGuards(guard.Null(guard.Off)))
		for range 3 {
			_, err := cache.Get(t.Context(), 404)
			require.ErrorIs(t, err, levee.ErrNotFound)
		}
		assert.EqualValues(t, 3, db.callCount.Load())
	})
}

// refreshModes returns the two configurations that reload a value while serving it. In
// both, a value needs a refresh after refreshAfter and stays usable much longer.
func refreshModes(db *database, refreshAfter time.Duration) map[string]func(*rowConfig) {
	return map[string]func(*rowConfig){
		"RefreshAhead": func(cfg *rowConfig) {
			withExactTTL(1000 * refreshAfter)(cfg)
			cfg.Read = levee.RefreshAhead(loader.Func(db.loadOne), 0.001)
		},
		"LogicalExpiry": func(cfg *rowConfig) {
			withExactTTL(refreshAfter)(cfg)
			withGuards(guard.LogicalExpiry(1000 * refreshAfter))(cfg)
		},
	}
}

// Each refresh is blocked until every instance has been served during it, so a reader
// that waited for the refresh would deadlock.
func TestHotKeyReadersNeverWait(t *testing.T) {
	t.Parallel()
	const expiries = 10
	for _, mode := range []string{"RefreshAhead", "LogicalExpiry"} {
		for _, local := range []int{0, 100} {
			t.Run(fmt.Sprint(mode, " local=", local), func(t *testing.T) {
				t.Parallel()
				db := newDatabase(1)
				instances := openInstances(t, 4, testenv.StartRedis(t), db, refreshModes(db, 100*time.Millisecond)[mode], func(cfg *rowConfig) {
					cfg.Local.MaxEntries = local
				})
				getVersion(t, instances[0], 1)
				for round := 1; round <= expiries; round++ {
					db.incrementVersion(1)
					loadBarrier := db.blockNextRead(t)
					readAll := func() {
						for _, cache := range instances {
							assert.Equal(t, round, getVersion(t, cache, 1))
						}
					}
					waitUntil(t, func() bool { readAll(); return loadBarrier.used.Load() })
					for range 20 {
						readAll()
					}
					require.EqualValues(t, 1+round, db.callCount.Load(), "one process refreshes")
					loadBarrier.release()
					for _, cache := range instances {
						waitUntil(t, func() bool { r, _, _ := cache.Peek(t.Context(), 1); return r.Version == round+1 })
					}
				}
			})
		}
	}
}

func TestIdleKeysAreNotRefreshed(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cfg.Read = levee.RefreshAhead(loader.Batch(db.loadMany), 0.5)
		cache := openCache(t, cfg, withExactTTL(2*time.Second))
		_, err := cache.GetMany(t.Context(), intRange(1, 100))
		require.NoError(t, err)
		time.Sleep(1500 * time.Millisecond)
		ctx, cancel := context.WithCancel(t.Context())
		db.delayReads(100 * time.Millisecond)
		_, err = cache.GetMany(ctx, intRange(1, 10))
		require.NoError(t, err)
		cancel() // a refresh outlives its request
		time.Sleep(time.Second)
		assert.True(t, isCached(t, cache, 10))
		assert.False(t, isCached(t, cache, 11))
		time.Sleep(10 * time.Second)
		assert.EqualValues(t, 110, db.keyCount.Load())
		assert.EqualValues(t, 10, cache.Stats().Refreshes)
	})
}

func TestFailedRefreshesBackOffWithinTheStaleWindow(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withExactTTL(time.Second), withGuards(guard.LogicalExpiry(5*time.Second)))
		getVersion(t, cache, 1)
		db.failReads(errDatabase)
		time.Sleep(time.Second)
		for range 250 {
			assert.Equal(t, 1, getVersion(t, cache, 1))
			time.Sleep(20 * time.Millisecond)
		}
		assert.EqualValues(t, 1+6, db.callCount.Load(), "the backoff doubles from 100 ms")
		assert.EqualValues(t, 250, cache.Stats().StaleServes)
		_, err := cache.Get(t.Context(), 1)
		assert.ErrorIs(t, err, errDatabase)
	})
}

func TestRefreshDetectsDeletedRecord(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withExactTTL(time.Second), withGuards(guard.LogicalExpiry(levee.NoExpiry), guard.Null(guard.Off)))
		getVersion(t, cache, 1)
		require.NoError(t, db.remove(t.Context(), 1))
		time.Sleep(time.Second)
		getVersion(t, cache, 1)
		synctest.Wait()
		_, err := cache.Get(t.Context(), 1)
		assert.ErrorIs(t, err, levee.ErrNotFound)
	})
}

func TestStaleIfError(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withExactTTL(time.Second), withGuards(guard.StaleIfError(5*time.Second)))
		getVersion(t, cache, 1)
		db.incrementVersion(1)
		time.Sleep(time.Second)
		assert.Equal(t, 2, getVersion(t, cache, 1), "a successful load takes precedence over the stale value")
		getVersion(t, cache, 2)

		db.failReads(errDatabase)
		time.Sleep(5 * time.Second)
		assert.Equal(t, 2, getVersion(t, cache, 1))
		assert.Equal(t, 2, getVersion(t, cache, 1), "a load error keeps the stale value")
		require.NoError(t, cache.Invalidate(t.Context(), 2))
		_, err := cache.Get(t.Context(), 2)
		require.ErrorIs(t, err, errDatabase, "an invalidated value is never served")
		time.Sleep(time.Second)
		_, err = cache.Get(t.Context(), 1)
		assert.ErrorIs(t, err, errDatabase)
	})
}

func TestStaleIfErrorDoesNotServeInvalidatedValueToLateWaiters(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache, loadBarrier := openCache(t, cfg, withExactTTL(time.Second), withGuards(guard.StaleIfError(time.Hour))), newBarrier(t)
		getVersion(t, cache, 1)
		time.Sleep(time.Second)
		db.onRead(func(context.Context, []int) error {
			loadBarrier.blockFirst()
			return errDatabase
		})
		early := getAsync(t.Context(), cache, 1)
		loadBarrier.waitUntilBlocked()
		require.NoError(t, cache.Invalidate(t.Context(), 1))
		late := getAsync(t.Context(), cache, 1)
		synctest.Wait()
		loadBarrier.release()
		assertResult(t, 1, early)
		assert.ErrorIs(t, receive(t, late).err, errDatabase)
	})
}

func TestDeadlinesUseServerClock(t *testing.T) {
	t.Parallel()
	for _, offset := range []time.Duration{-24 * time.Hour, 24 * time.Hour} {
		server, db := testenv.StartMiniredis(t), newDatabase(1)
		server.SetTime(time.Now().Add(offset))
		client := redis.NewClient(&redis.Options{Addr: server.Addr()})
		t.Cleanup(func() { _ = client.Close() })
		edit := withGuards(guard.StaleIfError(100 * time.Hour))
		cache := openCache(t, db.newConfig(client), edit)
		getVersion(t, cache, 1)
		assert.True(t, isCached(t, openCache(t, db.newConfig(client), edit), 1))

		server.SetTime(time.Now().Add(offset + 2*time.Hour))
		assert.False(t, isCached(t, openCache(t, db.newConfig(client), edit), 1))
	}
}
