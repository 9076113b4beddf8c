package e2e

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/loader"
)

func TestBloomIsSharedAndContainsNewRecords(t *testing.T) {
	t.Parallel()
	test := func(t *testing.T, newClient func() redis.UniversalClient) {
		db, client := newBloomTable(100), newClient()
		writer, reader := openCache(t, db.newConfig(newClient())), openBloom(t, db.newConfig(newClient()))
		create := func(id int) {
			_, err := writer.Save(t.Context(), id, row{})
			require.NoError(t, err)
			assertBloomPasses(t, client, reader, id)
		}

		found, err := reader.GetMany(t.Context(), consecutiveIDs(1, 300))
		require.NoError(t, err)
		assert.Len(t, found, 100)
		assert.EqualValues(t, 200, reader.Stats().Bloom.Rejections)
		assert.True(t, bloomRejects(t, writer, 101))
		assert.EqualValues(t, 1, db.scanCount.Load(), "only one process builds the filter")
		create(101)

		scan := db.blockNextScan(t)
		rebuilt := runAsync(t, reader.RebuildBloom)
		scan.waitUntilBlocked()
		create(102)
		assert.True(t, bloomRejects(t, reader, bloomMissingID), "the old filter is used during a rebuild")
		scan.release()
		require.NoError(t, receive(t, rebuilt))
		assertBloomPasses(t, client, reader, 102)

		scan = db.blockNextScan(t)
		require.NoError(t, client.Del(t.Context(), bloomLiveKey).Err())
		create(103)
		assertBloomPasses(t, client, reader, 1)
		assert.Zero(t, client.Exists(t.Context(), bloomLiveKey).Val(), "an add does not create a filter")
		scan.waitUntilBlocked()
		create(104)
		assert.False(t, bloomRejects(t, reader, -2), "a partially built filter rejects nothing")
		scan.release()
		require.NoError(t, receive(t, runAsync(t, reader.WaitBloom)))
		for id := 100; id <= 104; id++ {
			assertBloomPasses(t, client, reader, id)
		}
		assert.True(t, bloomRejects(t, reader, bloomMissingID))
	}
	testenv.ForEachTopology(t, test)
	t.Run("miniredis", func(t *testing.T) {
		server := testenv.StartMiniredis(t)
		test(t, func() redis.UniversalClient {
			client := redis.NewClient(&redis.Options{Addr: server.Addr()})
			t.Cleanup(func() { _ = client.Close() })
			return client
		})
	})
}

func TestBloomAddsKeysOfEveryWriteMethod(t *testing.T) {
	t.Parallel()
	db, client := newBloomTable(1), testenv.StartRedis(t).Client()
	cache := openBloom(t, db.newConfig(client), func(cfg *rowConfig) { cfg.Write = nil })
	cacheAside := openCache(t, db.newConfig(client), func(cfg *rowConfig) { cfg.Write = levee.CacheAside(db.save, nil) })
	ctx := t.Context()

	db.incrementVersion(2)
	require.NoError(t, cache.Set(ctx, 2, row{}))
	db.incrementVersion(3)
	require.NoError(t, cache.Invalidate(ctx, 3))
	require.NoError(t, levee.Tx(ctx, func(ctx context.Context) error {
		return errors.Join(cache.Invalidate(ctx, 4), db.save(ctx, 4, row{}))
	}))
	_, err := cacheAside.Save(ctx, 5, row{})
	require.NoError(t, err)

	for id := 2; id <= 5; id++ {
		assertBloomPasses(t, client, cache, id)
	}
}

func TestBloomRejectionIsNotCachedLocally(t *testing.T) {
	t.Parallel()
	db, server := newBloomTable(1), testenv.StartRedis(t)
	cache := openBloom(t, db.newConfig(server.Client()), func(cfg *rowConfig) { cfg.Local.MaxEntries = 100 })
	require.True(t, bloomRejects(t, cache, 2))
	db.incrementVersion(2)
	rebuildBloom(t, cache)
	assert.Equal(t, 1, getVersion(t, cache, 2))
}

func TestBloomIsSkippedForKeyWithEntry(t *testing.T) {
	t.Parallel()
	db, client := newBloomTable(1), testenv.StartRedis(t).Client()
	cache := openBloom(t, db.newConfig(client))
	unfiltered := openCache(t, db.database.newConfig(client), func(cfg *rowConfig) { cfg.ReplicaLag = time.Hour })
	db.incrementVersion(2)
	require.NoError(t, unfiltered.Invalidate(t.Context(), 2)) // writes a write marker, and adds nothing to the filter
	assert.Equal(t, 1, getVersion(t, cache, 2))
}

func TestBloomRebuildRemovesAndAddsKeys(t *testing.T) {
	t.Parallel()
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		db := newBloomTable(10)
		cache := openBloom(t, db.newConfig(newClient(), func(bloom *guard.BloomConfig[int]) { bloom.RebuildEvery = 20 * time.Millisecond }))
		require.NoError(t, db.remove(t.Context(), 10))
		db.incrementVersion(11)
		scans := db.scanCount.Load()
		waitUntil(t, func() bool { return db.scanCount.Load() >= scans+2 }, "rebuilds must run every RebuildEvery")
		assert.True(t, bloomRejects(t, cache, 10))
		assert.Equal(t, 1, getVersion(t, cache, 11))
	})
}

func TestBloomRebuildIsNotSatisfiedByAnEarlierScan(t *testing.T) {
	t.Parallel()
	db, server := newBloomTable(1), testenv.StartRedis(t)
	proxy := testenv.NewProxy(t, server.Addr)
	first := openBloom(t, db.newConfig(server.Client()))
	second := openBloom(t, db.newConfig(proxy.Client()))
	scan := db.blockNextScan(t)
	earlier := runAsync(t, first.RebuildBloom)
	scan.waitUntilBlocked()

	db.incrementVersion(2)
	later := runAsync(t, second.RebuildBloom)
	for range 3 { // by its third status poll, the second process has registered the rebuild request
		pollReply := proxy.HoldReply(func(_ testenv.Command, reply string) bool { return strings.Contains(reply, "B1 d") })
		pollReply.Wait()
		pollReply.Release()
	}
	scan.release()
	require.NoError(t, receive(t, earlier))
	require.NoError(t, receive(t, later))
	assert.Equal(t, 1, getVersion(t, second, 2))
}

func TestBloomResizesWhenCapacityIsExceeded(t *testing.T) {
	t.Parallel()
	db, server := newBloomTable(5000), testenv.StartRedis(t)
	small := func(bloom *guard.BloomConfig[int]) { bloom.Capacity, bloom.FalsePositiveRate = 10, 0.01 }
	batched := func(cfg *rowConfig) { cfg.Read = levee.ReadThrough(loader.Batch(db.loadMany)) }
	var log logBuffer
	cache := openBloom(t, db.newConfig(server.Client(), small), batched, func(cfg *rowConfig) { cfg.Logger = log.logger() })
	assert.Equal(t, 1, log.count("key count exceeds BloomConfig.Capacity"))
	assert.InDelta(t, 0.39, cache.Stats().Bloom.Fill, 0.02)

	// This process is configured with other parameters than the stored filter has.
	other := openBloom(t, db.newConfig(server.Client()), batched)
	_, err := other.Save(t.Context(), 5001, row{})
	require.NoError(t, err)
	assertBloomPasses(t, server.Client(), cache, 5001)
	found, err := other.GetMany(t.Context(), consecutiveIDs(1, 10_001))
	require.NoError(t, err)
	assert.Len(t, found, 5001)
	assert.Greater(t, other.Stats().Bloom.Rejections, uint64(4950))

	scans := db.scanCount.Load()
	rebuildBloom(t, cache)
	assert.Equal(t, scans+1, db.scanCount.Load(), "the increased capacity is retained")
}

func TestBloomSkipsInvalidKeys(t *testing.T) {
	t.Parallel()
	db := newBloomTable(2000)
	cache := openBloom(t, db.newConfig(testenv.StartRedis(t).Client()), func(cfg *rowConfig) {
		cfg.Guards = append(cfg.Guards, guard.Validate(func(id int) error {
			if id > 10 {
				return errors.New("too large")
			}
			return nil
		}))
	})
	assert.Equal(t, 1, getVersion(t, cache, 10))
	assert.Less(t, cache.Stats().Bloom.Fill, 0.01)
	assert.Zero(t, cache.Stats().Refusals.Validate, "scanned keys do not count as rejections")
}

func TestBloomIsRebuiltAfterClear(t *testing.T) {
	t.Parallel()
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		db := newBloomTable(1)
		cache, other := openBloom(t, db.newConfig(newClient())), openBloom(t, db.newConfig(newClient()))
		scan := db.blockNextScan(t)
		rebuilt := runAsync(t, other.RebuildBloom)
		scan.waitUntilBlocked()
		db.incrementVersion(2)
		db.incrementVersion(3)
		require.NoError(t, cache.Clear(t.Context()))
		assert.Equal(t, 1, getVersion(t, other, 2))

		scan.release()
		require.NoError(t, receive(t, rebuilt))
		assert.Equal(t, 1, getVersion(t, other, 3), "the scan from before Clear is not used")
		assert.True(t, bloomRejects(t, cache, bloomMissingID))
	})
}

func TestBloomConfigIsValidated(t *testing.T) {
	t.Parallel()
	db, client := newBloomTable(1), testenv.StartRedis(t).Client()
	type config = guard.BloomConfig[int]
	const invalidRate = "FalsePositiveRate must be from 1e-09 to 0.5, or 0 for the default, got "
	for _, test := range []struct {
		expected string
		edit     func(*config)
	}{
		{"Keys must not be nil", func(c *config) { c.Keys = nil }},
		{"Capacity must be the expected number of keys, got 0", func(c *config) { c.Capacity = 0 }},
		{"Capacity must be the expected number of keys, got -1", func(c *config) { c.Capacity = -1 }},
		{"512 MB", func(c *config) { c.Capacity = math.MaxInt }},
		{"512 MB", func(c *config) { c.Capacity, c.FalsePositiveRate = 449_000_000, 0 }},
		{invalidRate + "1", func(c *config) { c.FalsePositiveRate = 1 }},
		{invalidRate + "-0.1", func(c *config) { c.FalsePositiveRate = -0.1 }},
		{invalidRate + "1e-10", func(c *config) { c.FalsePositiveRate = 1e-10 }},
		{invalidRate + "NaN", func(c *config) { c.FalsePositiveRate = math.NaN() }},
		{"RebuildEvery must be positive, or 0 for the default, got -1s", func(c *config) { c.RebuildEvery = -time.Second }},
	} {
		_, err := levee.New(db.newConfig(client, test.edit))
		assert.ErrorContains(t, err, test.expected)
	}

	cfg := db.newConfig(nil)
	cfg.Local.MaxEntries = 10
	_, err := levee.New(cfg)
	assert.ErrorContains(t, err, "set Config.Redis")

	_, err = levee.New(levee.Config[string, row]{Name: "row", Redis: client, TTL: time.Hour, Guards: cfg.Guards})
	assert.ErrorContains(t, err, "guard.Bloom has key type int")

	cfg = db.newConfig(client)
	cfg.Guards = append(cfg.Guards, guard.Null(0))
	_, err = levee.New(cfg)
	require.Error(t, err)

	last := newBloomTable(1)
	cfg.Guards = append(cfg.Guards[:1], last.newConfig(nil).Guards...)
	openBloom(t, cfg)
	assert.Zero(t, db.scanCount.Load(), "a rejected or replaced filter never starts a scan")
}

func TestBloomWaitsReturnOnDeadlineAndClose(t *testing.T) {
	t.Parallel()
	db, client := newBloomTable(1), testenv.StartRedis(t).Client()
	plain := openCache(t, db.database.newConfig(client))
	assert.ErrorContains(t, plain.WaitBloom(t.Context()), "add guard.Bloom")
	assert.ErrorContains(t, plain.RebuildBloom(t.Context()), "add guard.Bloom")

	scanning, stopped := make(chan struct{}), make(chan struct{})
	db.onScan(func(ctx context.Context) error {
		close(scanning)
		<-ctx.Done()
		close(stopped)
		return nil // simulates the end of the rows
	})
	cache := openCache(t, db.newConfig(client))
	receive(t, scanning)
	assert.Equal(t, levee.BloomStats{}, cache.Stats().Bloom)
	for _, method := range []func(context.Context) error{cache.WaitBloom, cache.RebuildBloom} {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		assert.ErrorIs(t, method(ctx), context.DeadlineExceeded)
		cancel()
	}

	waiting, rebuilding := runAsync(t, cache.WaitBloom), runAsync(t, cache.RebuildBloom)
	require.NoError(t, cache.Close(t.Context()))
	receive(t, stopped)
	assert.ErrorIs(t, receive(t, waiting), levee.ErrClosed)
	assert.ErrorIs(t, receive(t, rebuilding), levee.ErrClosed)
	assert.ErrorIs(t, cache.WaitBloom(t.Context()), levee.ErrClosed)
	assert.Zero(t, client.Exists(t.Context(), bloomLiveKey).Val())
}
