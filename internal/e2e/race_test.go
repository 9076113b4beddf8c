package e2e

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/testenv"
)

// rowUpdates change row 1 from version 1 to version 2, each through another method.
var rowUpdates = map[string]func(t *testing.T, db *database, cfg rowConfig) error{
	"WriteThrough": func(t *testing.T, _ *database, cfg rowConfig) error {
		_, err := openCache(t, cfg).Save(t.Context(), 1, row{})
		return err
	},
	"CacheAside": func(t *testing.T, db *database, cfg rowConfig) error {
		cfg.Write = levee.CacheAside(db.save, nil)
		_, err := openCache(t, cfg).Save(t.Context(), 1, row{})
		return err
	},
	"Invalidate": func(t *testing.T, db *database, cfg rowConfig) error {
		db.incrementVersion(1)
		return openCache(t, cfg).Invalidate(t.Context(), 1)
	},
	"Set": func(t *testing.T, db *database, cfg rowConfig) error {
		db.incrementVersion(1)
		return openCache(t, cfg, withoutWrite).Set(t.Context(), 1, row{ID: 1, Version: 2})
	},
	"Clear": func(t *testing.T, db *database, cfg rowConfig) error {
		db.incrementVersion(1)
		return openCache(t, cfg).Clear(t.Context())
	},
	"Tx": func(t *testing.T, db *database, cfg rowConfig) error {
		cache := openCache(t, cfg)
		return levee.Tx(t.Context(), func(ctx context.Context) error {
			defer db.incrementVersion(1)
			return cache.Invalidate(ctx, 1)
		})
	},
}

func TestSupersededLoadIsNotStored(t *testing.T) {
	t.Parallel()
	loads := map[string]func(t *testing.T, cache *rowCache){
		"Get":     func(t *testing.T, cache *rowCache) { _, _ = cache.Get(t.Context(), 1) },
		"GetMany": func(t *testing.T, cache *rowCache) { _, _ = cache.GetMany(t.Context(), []int{1}) },
		"Warm":    func(t *testing.T, cache *rowCache) { _ = cache.Warm(t.Context(), keySeq(1), levee.WarmConfig{}) },
	}
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		for loadName, load := range loads {
			for changeName, change := range rowUpdates {
				t.Run(loadName+" and "+changeName, func(t *testing.T) {
					db := newDatabase(1)
					cfg := db.newConfig(newClient())
					cfg.Name = loadName + changeName
					reader, loadBarrier, done := openCache(t, cfg), db.blockNextRead(t), make(chan struct{})
					go func() {
						defer close(done)
						load(t, reader)
					}()
					loadBarrier.waitUntilBlocked()
					cfg.Redis = newClient()
					require.NoError(t, change(t, db, cfg))
					loadBarrier.release()
					receive(t, done)
					assert.Equal(t, 2, getVersion(t, reader, 1))
				})
			}
		}
	})
}

func TestSupersededRefreshIsNotStored(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withExactTTL(time.Second), withGuards(guard.LogicalExpiry(time.Hour)))
		getVersion(t, cache, 1)
		time.Sleep(2 * time.Second)
		loadBarrier := db.blockNextRead(t)
		assert.Equal(t, 1, getVersion(t, cache, 1))
		loadBarrier.waitUntilBlocked()

		_, err := cache.Save(t.Context(), 1, row{})
		require.NoError(t, err)
		loadBarrier.release()
		synctest.Wait()
		assert.Equal(t, 2, getVersion(t, cache, 1))
	})
}

func TestLateWaitersShareOneReload(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache, loadBarrier := openCache(t, cfg), db.blockNextRead(t)
		early := getAsync(t.Context(), cache, 1)
		loadBarrier.waitUntilBlocked()
		db.incrementVersion(1)
		require.NoError(t, cache.Invalidate(t.Context(), 1))

		var late []<-chan getResult
		for range 50 {
			late = append(late, getAsync(t.Context(), cache, 1))
		}
		synctest.Wait()
		loadBarrier.release()
		assertResult(t, 1, early)
		for _, ch := range late {
			assertResult(t, 2, ch)
		}
		assert.EqualValues(t, 2, db.callCount.Load())
	})
}

// A successful fill validates the result only for callers that began before it was sent.
func TestWaiterJoiningAfterFillReloads(t *testing.T) {
	t.Parallel()
	server, db := testenv.StartRedis(t), newDatabase(2)
	proxy := testenv.NewProxy(t, server.Addr)
	reader, writer := openCache(t, db.newConfig(proxy.Client())), openCache(t, db.newConfig(server.Client()))
	getVersion(t, reader, 2) // loads the scripts

	fill := proxy.HoldReply(func(cmd testenv.Command, _ string) bool { return cmd.Contains("L\x01v") })
	early := getAsync(t.Context(), reader, 1)
	fill.Wait()
	db.incrementVersion(1)
	require.NoError(t, writer.Invalidate(t.Context(), 1))
	late := getAsync(t.Context(), reader, 1)
	waitUntil(t, func() bool { return reader.Stats().RedisMisses == 3 })
	fill.Release()
	assertResult(t, 1, early)
	assertResult(t, 2, late)
}

func TestReadNeverJoinsABatchThatWasSent(t *testing.T) {
	t.Parallel()
	server, db := testenv.StartRedis(t), newDatabase(1)
	proxy := testenv.NewProxy(t, server.Addr)
	reader, writer := openCache(t, db.newConfig(proxy.Client())), openCache(t, db.newConfig(server.Client()))
	getVersion(t, reader, 1)

	read := proxy.HoldReply(func(cmd testenv.Command, _ string) bool { return cmd.Contains(rowEntryKey(1)) })
	early := getAsync(t.Context(), reader, 1)
	read.Wait()
	_, err := writer.Save(t.Context(), 1, row{})
	require.NoError(t, err)
	late := getAsync(t.Context(), reader, 1)
	read.Release()
	assertResult(t, 1, early)
	assertResult(t, 2, late)
}

func TestDuplicateAcquireCannotRestoreLease(t *testing.T) {
	t.Parallel()
	server, db := testenv.StartRedis(t), newDatabase(2)
	proxy := testenv.NewProxy(t, server.Addr)
	reader := openCache(t, db.newConfig(proxy.Client()))
	getVersion(t, reader, 2)

	acquire := proxy.Capture(func(cmd testenv.Command) bool { return cmd.Contains("L\x01l") })
	loadBarrier := db.blockNextRead(t)
	early := getAsync(t.Context(), reader, 1)
	loadBarrier.waitUntilBlocked()
	db.incrementVersion(1)
	require.NoError(t, reader.Invalidate(t.Context(), 1))
	acquire.Replay()
	require.EqualValues(t, 1, server.Client().Exists(t.Context(), "levee:row:1").Val(), "the duplicate command created a lease")
	loadBarrier.release()
	assertResult(t, 1, early)
	assert.False(t, isCached(t, reader, 1))
}

func TestDuplicateSetCannotRestoreValue(t *testing.T) {
	t.Parallel()
	server, db := testenv.StartRedis(t), newDatabase(0)
	proxy := testenv.NewProxy(t, server.Addr)
	cache := openCache(t, db.newConfig(proxy.Client()), withoutWrite)
	require.NoError(t, cache.Set(t.Context(), 2, row{}))

	acquire := proxy.Capture(func(cmd testenv.Command) bool { return cmd.Contains("L\x01l") })
	fill := proxy.Capture(func(cmd testenv.Command) bool { return cmd.Contains("L\x01v") })
	require.NoError(t, cache.Set(t.Context(), 1, row{}))
	require.NoError(t, cache.Invalidate(t.Context(), 1))
	acquire.Replay()
	fill.Replay()
	assert.False(t, isCached(t, cache, 1))
}

// startBlockedSave starts a write-through Save that blocks after its commit, until
// finish is called.
func startBlockedSave(t *testing.T, db *database, cfg rowConfig) (cache *rowCache, finish func()) {
	committed, done := newBarrier(t), make(chan error, 1)
	cfg.Write = levee.WriteThrough(func(ctx context.Context, id int, r row) (row, error) {
		defer committed.blockFirst()
		return db.put(ctx, id, r)
	}, nil)
	cache = openCache(t, cfg)
	go func() {
		_, err := cache.Save(t.Context(), 1, row{})
		done <- err
	}()
	committed.waitUntilBlocked()
	return cache, func() {
		committed.release()
		require.NoError(t, receive(t, done))
	}
}

func TestContendedWriterStoresNothing(t *testing.T) {
	t.Parallel()
	for name, interfere := range map[string]func(t *testing.T, db *database, cache *rowCache) error{
		"second writer": func(t *testing.T, _ *database, cache *rowCache) error {
			_, err := cache.Save(t.Context(), 1, row{})
			return err
		},
		"Invalidate": func(t *testing.T, db *database, cache *rowCache) error {
			db.incrementVersion(1)
			return cache.Invalidate(t.Context(), 1)
		},
		"Clear": func(t *testing.T, db *database, cache *rowCache) error {
			db.incrementVersion(1)
			return cache.Clear(t.Context())
		},
	} {
		t.Run(name, func(t *testing.T) {
			forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
				cache, finish := startBlockedSave(t, db, cfg)
				require.NoError(t, interfere(t, db, cache))
				assert.Equal(t, 3, getVersion(t, cache, 1))
				assert.False(t, isCached(t, cache, 1), "the write marker of the first writer is still set")
				finish()
				assert.Equal(t, 3, getVersion(t, cache, 1))
				assert.True(t, isCached(t, cache, 1))
			})
		})
	}
}

func TestSetPreservesWriteMarker(t *testing.T) {
	t.Parallel()
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		db := newDatabase(1)
		cache, finish := startBlockedSave(t, db, db.newConfig(newClient()))
		require.NoError(t, openCache(t, db.newConfig(newClient()), withoutWrite).Set(t.Context(), 1, row{Version: 1}))
		assert.False(t, isCached(t, cache, 1))
		finish()
		assert.False(t, isCached(t, cache, 1))
	})
}

func TestMarkerRecreatedByRenewalIsContended(t *testing.T) {
	t.Parallel()
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		db, client := newDatabase(1), newClient()
		cache, finish := startBlockedSave(t, db, db.newConfig(client))
		require.NoError(t, client.Del(t.Context(), "levee:row:1").Err()) // simulates eviction
		db.incrementVersion(1)
		require.NoError(t, cache.Invalidate(t.Context(), 1))
		waitUntil(t, func() bool { return client.Exists(t.Context(), "levee:row:1").Val() == 1 })
		finish()
		assert.Equal(t, 3, getVersion(t, cache, 1))
	})
}

func TestSlowWriteRenewsMarker(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache, finish := startBlockedSave(t, db, cfg)
		time.Sleep(10 * time.Second)
		getVersion(t, cache, 1)
		assert.False(t, isCached(t, cache, 1))
		finish()
		assert.True(t, isCached(t, cache, 1))
	})
}

func TestReadersWaitBrieflyForAWrite(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache, finish := startBlockedSave(t, db, cfg)
		waiting := getAsync(t.Context(), cache, 1)
		time.Sleep(10 * time.Millisecond)
		finish()
		assertResult(t, 2, waiting)
		assert.Zero(t, db.callCount.Load())
	})
}

func TestFailedWriteMayStillCommit(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cfg.Write = levee.WriteThrough(func(context.Context, int, row) (row, error) { return row{Version: 99}, errDatabase }, nil)
		cache := openCache(t, cfg)
		getVersion(t, cache, 1)
		_, err := cache.Save(t.Context(), 1, row{})
		require.Equal(t, errDatabase, err)
		assert.Equal(t, 1, getVersion(t, cache, 1))

		time.Sleep(time.Second)
		db.incrementVersion(1) // the commit succeeds despite the error
		time.Sleep(2 * time.Second)
		assert.Equal(t, 2, getVersion(t, cache, 1), "3 s after the failure")
		assert.True(t, isCached(t, cache, 1))
	})
}
