package e2e

import (
	"context"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
)

func TestBloomRecoversFromIteratorFailure(t *testing.T) {
	t.Parallel()
	for expected, injectFault := range map[string]func(*testing.T) error{
		"the database failed":    func(*testing.T) error { return errDatabase },
		"panicked":               func(*testing.T) error { panic("no cursor") },
		"Goexit":                 func(*testing.T) error { runtime.Goexit(); return nil },
		"key iterator timed out": func(t *testing.T) error { <-t.Context().Done(); return nil },
	} {
		t.Run(expected, func(t *testing.T) {
			t.Parallel()
			failingDB, server := newBloomTable(1), testenv.StartRedis(t)
			failingDB.onScan(func(context.Context) error { return injectFault(t) })
			var log logBuffer
			cache := openCache(t, failingDB.newConfig(server.Client()), func(cfg *rowConfig) {
				cfg.Logger, cfg.LoadTimeout = log.logger(), 20*time.Millisecond
			})
			for range 2 {
				assert.ErrorContains(t, receive(t, runAsync(t, cache.RebuildBloom)), expected)
			}
			assert.Equal(t, 1, log.count("Bloom filter build failed"))
			assert.Zero(t, server.Client().Exists(t.Context(), bloomLiveKey).Val())
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			err := cache.WaitBloom(ctx)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.ErrorContains(t, err, "building the Bloom filter failed")

			other := openBloom(t, newBloomTable(2).newConfig(server.Client()))
			assert.Equal(t, 1, getVersion(t, other, 2))
			assert.NoError(t, receive(t, runAsync(t, cache.WaitBloom)))
		})
	}
}

func TestBloomRetriesFailedBuildWithBackoff(t *testing.T) {
	t.Parallel()
	db, attempts := newBloomTable(1), make(chan time.Time, 3)
	db.onScan(func(context.Context) error {
		if attempts <- time.Now(); db.scanCount.Load() < 3 {
			return errDatabase
		}
		return nil
	})
	openBloom(t, db.newConfig(testenv.StartRedis(t).Client()))
	first, second, third := <-attempts, <-attempts, <-attempts
	assert.GreaterOrEqual(t, second.Sub(first), 250*time.Millisecond)
	assert.GreaterOrEqual(t, third.Sub(second), 500*time.Millisecond)
}

func TestBloomBuildIsTakenOverAfterCrash(t *testing.T) {
	t.Parallel()
	db, server := newBloomTable(1), testenv.StartRedis(t)
	crashingClient, scan := server.Client(), db.blockNextScan(t)
	openCache(t, db.newConfig(crashingClient))
	scan.waitUntilBlocked()
	require.NoError(t, crashingClient.Close())
	assert.True(t, bloomRejects(t, openBloom(t, db.newConfig(server.Client())), bloomMissingID))
}

func TestBloomReplacesCorruptData(t *testing.T) {
	t.Parallel()
	for name, corrupt := range map[string]func(context.Context, redis.UniversalClient, string) error{
		"text": func(ctx context.Context, client redis.UniversalClient, key string) error {
			return client.Set(ctx, key, strings.Repeat("B1 r ", 100), 0).Err()
		},
		"a list": func(ctx context.Context, client redis.UniversalClient, key string) error {
			return client.RPush(ctx, key, "x").Err()
		},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
				db, client := newBloomTable(1), newClient()
				for _, key := range []string{bloomLiveKey, bloomStagingKey, bloomAddLogKey} {
					require.NoError(t, corrupt(t.Context(), client, key))
				}
				cache := openBloom(t, db.newConfig(client))
				assert.Equal(t, 1, getVersion(t, cache, 1))
				assert.True(t, bloomRejects(t, cache, bloomMissingID))

				require.NoError(t, client.Set(t.Context(), bloomLiveKey, client.GetRange(t.Context(), bloomLiveKey, 0, 99).Val(), 0).Err())
				assertBloomPasses(t, client, cache, 1) // the bitmap is truncated
			})
		})
	}
}

func TestBloomAddsKeysWrittenDuringOutage(t *testing.T) {
	t.Parallel()
	db, server := newBloomTable(1), testenv.StartRedis(t)
	client, proxy := server.Client(), testenv.NewProxy(t, server.Addr)
	reader := openBloom(t, db.newConfig(client))
	writer := openBloom(t, db.newConfig(proxy.Client()), func(cfg *rowConfig) { cfg.RedisTimeout = 250 * time.Millisecond })

	proxy.Blackhole()
	_, err := writer.Save(t.Context(), 2, row{})
	require.NoError(t, err)
	assert.Equal(t, 1, getVersion(t, writer, 2))
	assert.ErrorIs(t, receive(t, runAsync(t, writer.RebuildBloom)), levee.ErrUnavailable)
	assert.False(t, writer.Stats().Bloom.Ready)

	proxy.ClearFaults()
	waitUntil(t, func() bool { return writer.Stats().PendingInvalidations == 0 })
	assertBloomPasses(t, client, reader, 2)
	assert.True(t, bloomRejects(t, reader, bloomMissingID))
	assert.EqualValues(t, 1, db.scanCount.Load())
}

func TestBloomAddsKeysWhenRedisIsOutOfMemory(t *testing.T) {
	t.Parallel()
	db, client := newBloomTable(1), testenv.StartRedis(t).Client()
	writer, reader := openBloom(t, db.newConfig(client)), openBloom(t, db.newConfig(client))
	require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "1").Err())
	db.incrementVersion(2)
	require.NoError(t, writer.Invalidate(t.Context(), 2))
	assert.Equal(t, 1, getVersion(t, reader, 2))
	assert.True(t, bloomRejects(t, reader, bloomMissingID))
	assert.ErrorContains(t, receive(t, runAsync(t, writer.RebuildBloom)), "OOM")
}

func TestBloomIsRebuiltAfterSnapshotRestore(t *testing.T) {
	t.Parallel()
	db, server := newBloomTable(1), testenv.StartRedis(t)
	client := server.Client()
	cache := openBloom(t, db.newConfig(client))
	require.NoError(t, client.Save(t.Context()).Err())
	_, err := cache.Save(t.Context(), 2, row{})
	require.NoError(t, err)

	server.Restart()
	require.EqualValues(t, 1, client.Exists(t.Context(), bloomLiveKey).Val(), "the snapshot has the old filter")
	require.NoError(t, receive(t, runAsync(t, cache.WaitBloom)))
	assert.EqualValues(t, 2, db.scanCount.Load())
	assert.Equal(t, 1, getVersion(t, cache, 2))
}

func TestBloomWorksWithoutTheInfoCommand(t *testing.T) {
	t.Parallel()
	db, client := newBloomTable(1), testenv.StartRedis(t).Client()
	require.NoError(t, client.Do(t.Context(), "acl", "setuser", "default", "-info").Err())
	assert.True(t, bloomRejects(t, openBloom(t, db.newConfig(client)), bloomMissingID))
}

func TestBloomSkipsLoadForCanceledCaller(t *testing.T) {
	t.Parallel()
	db, server := newBloomTable(1), testenv.StartRedis(t)
	proxy := testenv.NewProxy(t, server.Addr)
	cache := openBloom(t, db.newConfig(proxy.Client()))
	check := proxy.HoldCommand(func(cmd testenv.Command) bool { return cmd.Contains(bloomLiveKey) && !cmd.Contains(bloomAddLogKey) })
	ctx, cancel := context.WithCancel(t.Context())
	actual := getAsync(ctx, cache, bloomMissingID)
	check.Wait()
	cancel()
	assert.ErrorIs(t, receive(t, actual).err, context.Canceled)
	check.Release()
	assert.Equal(t, 1, getVersion(t, cache, 1))
	assert.EqualValues(t, 1, db.keyCount.Load())
}

func TestBloomIsRebuiltAfterAFailover(t *testing.T) {
	t.Parallel()
	test := func(t *testing.T, client redis.UniversalClient, failover func()) {
		db := newBloomTable(1)
		cache := openBloom(t, db.newConfig(client), func(cfg *rowConfig) { cfg.RedisTimeout = time.Second })
		db.incrementVersion(2) // simulates a write whose key was not replicated
		failover()
		require.NoError(t, receive(t, runAsync(t, cache.WaitBloom)))
		assert.Equal(t, 1, getVersion(t, cache, 2))
		waitUntil(t, func() bool { return bloomRejects(t, cache, -int(time.Now().UnixNano())) })
	}
	t.Run("sentinel", func(t *testing.T) {
		t.Parallel()
		sentinel := testenv.StartSentinel(t)
		test(t, sentinel.Client(), func() {
			sentinel.WaitForReplication()
			sentinel.Failover()
		})
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		cluster := testenv.StartCluster(t, 1)
		test(t, cluster.Client(), func() {
			cluster.WaitForReplication()
			cluster.Failover(bloomLiveKey)
		})
	})
}
