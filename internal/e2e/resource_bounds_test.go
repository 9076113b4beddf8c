package e2e

import (
	"context"
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/leveetest"
	"github.com/levee-cache/levee/loader"
)

// These tests check that resource use under failures and large inputs is bounded. They
// count and log commands, bytes and loads. To run them at ten times full size:
//
//	go test ./internal/e2e -run ResourceBounds -v -timeout 0 -resource.scale 10

var resourceScale = flag.Float64("resource.scale", 0.1, "size multiplier of the ResourceBounds tests; 1 is full size")

// scaleSize returns fullSize multiplied by -resource.scale, but at least minSize.
func scaleSize(fullSize, minSize int) int { return max(minSize, int(float64(fullSize)**resourceScale)) }

// measureLargestKey returns the memory usage in bytes of the largest Redis key.
func measureLargestKey(t *testing.T, client *redis.Client) (largest int64) {
	keys, err := client.Keys(t.Context(), "*").Result()
	require.NoError(t, err)
	for _, key := range keys {
		largest = max(largest, client.MemoryUsage(t.Context(), key).Val())
	}
	return largest
}

func TestFailedTransactionsResourceBounds(t *testing.T) {
	t.Parallel()
	n := scaleSize(1500, 300)
	measureCost := func(outcome error) (sent, largest int64) {
		client := testenv.StartRedis(t).Client()
		meter := addCommandMeter(client)
		cache := openCache(t, newDatabase(1).newConfig(client), withTags())
		for i := range n {
			require.ErrorIs(t, levee.Tx(t.Context(), func(ctx context.Context) error {
				require.NoError(t, cache.InvalidateTags(ctx, fmt.Sprint("tag:", i)))
				require.NoError(t, cache.Invalidate(ctx, 1))
				return outcome
			}), outcome)
		}
		sent = meter.bytes.Load()
		return sent, measureLargestKey(t, client)
	}
	baselineBytes, _ := measureCost(nil)
	sent, largest := measureCost(errDatabase)
	t.Logf("%d failed transactions sent %d bytes, and successful ones %d; the largest key has %d bytes", n, sent, baselineBytes, largest)
	assert.Less(t, sent, 2*baselineBytes)
	assert.Less(t, largest, int64(512))
}

func TestSavesBlockedOnRowLockResourceBounds(t *testing.T) {
	t.Parallel()
	n, server := scaleSize(1500, 300), testenv.StartRedis(t)
	client, unlocked := server.Client(), make(chan struct{})
	meter := addCommandMeter(client)
	var waiting atomic.Int64
	cfg := newDatabase(1).newConfig(client)
	cfg.Write = levee.CacheAside(func(context.Context, int, row) error {
		waiting.Add(1)
		<-unlocked
		return nil
	}, nil)
	cache := openCache(t, cfg)
	var savers sync.WaitGroup
	for range n {
		savers.Go(func() { assert.NoError(t, extractError(cache.Save(t.Context(), 1, row{}))) })
	}
	waitUntil(t, func() bool { return waiting.Load() == int64(n) })
	before := meter.arguments.Load()
	time.Sleep(1500 * time.Millisecond) // long enough for a renewal
	renewals, largest := meter.arguments.Load()-before, measureLargestKey(t, server.Client())
	close(unlocked)
	savers.Wait()
	t.Logf("%d waiting saves sent %d arguments in 1.5 s; the largest key has %d bytes", n, renewals, largest)
	assert.Less(t, renewals, int64(200))
	assert.Less(t, largest, int64(512))
}

func TestUnstoredLoadResourceBounds(t *testing.T) {
	t.Parallel()
	const loadTime = 500 * time.Millisecond
	for _, cause := range []string{"tag is invalidated", "TTLFor is negative", "loader fails"} {
		t.Run(cause, func(t *testing.T) {
			runInBubbleWithRedis(t, func(t *testing.T, db *database, cfg rowConfig) {
				withTags()(&cfg)
				writer := openCache(t, cfg)
				db.onRead(func(context.Context, []int) error {
					time.Sleep(loadTime)
					switch cause {
					case "tag is invalidated":
						return writer.InvalidateTags(context.Background(), "row:1")
					case "loader fails":
						return errDatabase
					}
					return nil
				})
				if cause == "TTLFor is negative" {
					cfg.TTLFor = func(int, row) time.Duration { return -1 }
				}
				waits := make([]time.Duration, scaleSize(30, 15))
				var instances sync.WaitGroup
				for i := range waits {
					cache := openCache(t, cfg)
					instances.Go(func() {
						for range 3 {
							waits[i] = max(waits[i], measureDuration(func() { _, _ = cache.Get(t.Context(), 1) }))
						}
					})
				}
				instances.Wait()
				t.Logf("the longest wait of %d instances was %v on the fake clock", len(waits), slices.Max(waits))
				assert.LessOrEqual(t, slices.Max(waits), 4*loadTime)
			})
		})
	}
}

// measurePeakHeap returns the peak heap growth in bytes during fn. A test that calls
// it must not be parallel.
func measurePeakHeap(fn func()) int64 {
	read := func() int64 {
		sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
		metrics.Read(sample)
		return int64(sample[0].Value.Uint64())
	}
	// By default, garbage accumulates in proportion to the live heap of earlier tests.
	defer debug.SetGCPercent(debug.SetGCPercent(10))
	runtime.GC()
	before, done, peak := read(), make(chan struct{}), int64(0)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for {
			peak = max(peak, read())
			select {
			case <-done:
				return
			case <-time.After(2 * time.Millisecond):
			}
		}
	})
	fn()
	close(done)
	watcher.Wait()
	return peak - before
}

func TestLargeTxResourceBounds(t *testing.T) {
	n, client := scaleSize(500_000, 20_000), testenv.StartRedis(t).Client()
	meter := addCommandMeter(client)
	var maxRoundTripArguments atomic.Int64
	meter.before = func(cmds []redis.Cmder) error {
		var arguments int64
		for _, cmd := range cmds {
			arguments += int64(len(cmd.Args()))
		}
		if arguments > maxRoundTripArguments.Load() {
			maxRoundTripArguments.Store(arguments)
		}
		return nil
	}
	db, ids := newDatabase(1), intRange(1, n)
	cache := openCache(t, db.newConfig(client))
	unrelatedCache := openCache(t, db.newConfig(client), withName("unrelated"))
	getVersion(t, unrelatedCache, 1)

	var longestRead time.Duration
	start := time.Now()
	peakHeap := measurePeakHeap(func() {
		require.NoError(t, levee.Tx(t.Context(), func(ctx context.Context) error {
			err := cache.Invalidate(ctx, ids...)
			for end := time.Now().Add(time.Duration(min(8000, scaleSize(8000, 1200))) * time.Millisecond); time.Now().Before(end); {
				longestRead = max(longestRead, measureDuration(func() { getVersion(t, unrelatedCache, 1) }))
				time.Sleep(10 * time.Millisecond)
			}
			return err
		}))
	})
	passes := 2 + int64(time.Since(start)/time.Second) // one to mark, one to invalidate, and one renewal per second
	t.Logf("%d keys: %d MB of heap, %d arguments, at most %d in a round trip; another cache waited at most %v",
		n, peakHeap>>20, meter.arguments.Load(), maxRoundTripArguments.Load(), longestRead)
	assert.Less(t, peakHeap, int64(n)*600)
	assert.Less(t, meter.arguments.Load(), passes*6*int64(n))
	assert.Less(t, maxRoundTripArguments.Load(), int64(30_000), "a large round trip delays other callers")
	assert.EqualValues(t, 1, db.callCount.Load())
}

func TestLargeInvalidationPastDeadlineResourceBounds(t *testing.T) {
	t.Parallel()
	n, server, db := scaleSize(200_000, 120_000), testenv.StartRedis(t), newDatabase(1)
	cache, other := openCache(t, db.newConfig(server.Client())), openCache(t, db.newConfig(server.Client()), withoutWrite)
	for _, id := range []int{-1, 1, n} {
		require.NoError(t, other.Set(t.Context(), id, row{}))
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if err := cache.Invalidate(ctx, intRange(1, n)...); err != nil {
		require.ErrorIs(t, err, levee.ErrPending)
	}
	_, served, _ := cache.Peek(t.Context(), n) // Peek fails while the invalidation is pending
	assert.False(t, served)
	elapsed := measureDuration(func() { waitForRedisUp(t, cache) })
	t.Logf("%d keys were delivered %v after the call returned", n, elapsed)
	assert.False(t, isCached(t, other, 1) || isCached(t, other, n))
	assert.True(t, isCached(t, other, -1), "the cache was cleared")
}

// newIdentityConfig configures a cache whose values equal their keys. Each batch load
// takes loadTime.
func newIdentityConfig(client redis.UniversalClient, loadTime time.Duration) levee.Config[int, int] {
	cfg := convertConfig[int, int](newDatabase(0).newConfig(client))
	cfg.Read = levee.ReadThrough(loader.Batch(func(_ context.Context, ids []int) (map[int]int, error) {
		time.Sleep(loadTime)
		rows := make(map[int]int, len(ids))
		for _, id := range ids {
			rows[id] = id
		}
		return rows, nil
	}))
	return cfg
}

func TestStallDuringLargeReadResourceBounds(t *testing.T) {
	server, ids := testenv.StartRedis(t), intRange(1, scaleSize(200_000, 200_000))
	filler := openCache(t, newIdentityConfig(server.Client(), 0))
	require.NoError(t, extractError(filler.GetMany(t.Context(), ids)))
	require.NoError(t, filler.Close(t.Context()))

	cfg := newIdentityConfig(server.Client(), 20*time.Millisecond)
	cfg.RedisTimeout = 0
	cache := openCache(t, cfg)
	server.Suspend()
	time.AfterFunc(400*time.Millisecond, server.Resume)
	rows, err := cache.GetMany(t.Context(), ids)
	require.NoError(t, err)
	require.Len(t, rows, len(ids))
	t.Logf("%d of %d keys were loaded", cache.Stats().LoadedKeys, len(ids))
	assert.Less(t, cache.Stats().LoadedKeys, uint64(len(ids)/2))
}

func TestMixedValueSizesResourceBounds(t *testing.T) {
	const small, callers = 5000, 200
	for name, large := range map[string]int{"one": 1, "distinct": 40} {
		t.Run(name, func(t *testing.T) {
			client := testenv.StartRedis(t, "--maxmemory", "256mb", "--maxmemory-policy", "allkeys-lru").Client()
			cfg := convertConfig[int, string](newDatabase(0).newConfig(client))
			cfg.Read = levee.ReadThrough(loader.Func(func(_ context.Context, id int) (string, error) {
				if id < 0 {
					return strings.Repeat("x", 2<<20), nil
				}
				return "small", nil
			}))
			cache := openCache(t, cfg)
			for id := -large; id < 0; id++ {
				mustGet(t.Context(), t, cache, id)
			}
			require.NoError(t, extractError(cache.GetMany(t.Context(), intRange(1, small))))

			for range scaleSize(3, 1) {
				var readers sync.WaitGroup
				for i := range callers {
					readers.Go(func() {
						assert.NoError(t, extractError(cache.Get(t.Context(), 1+i)))
						assert.NoError(t, extractError(cache.Get(t.Context(), -1-i%large)))
					})
				}
				readers.Wait()
			}
			info := client.InfoMap(t.Context())
			t.Logf("Redis used %s at its peak, and uses %s", info.Item("Memory", "used_memory_peak_human"), info.Item("Memory", "used_memory_human"))
			assert.Equal(t, "0", info.Item("Stats", "evicted_keys"))
			assert.EqualValues(t, small+large, cache.Stats().LoadedKeys)
		})
	}
}

func TestMissesAfterLargeValueResourceBounds(t *testing.T) {
	const small = 1000
	client := testenv.StartRedis(t).Client()
	meter, cfg := addCommandMeter(client), convertConfig[int, string](newDatabase(0).newConfig(client))
	cfg.Read = levee.ReadThrough(loader.Batch(func(_ context.Context, ids []int) (map[int]string, error) {
		found := map[int]string{}
		for _, id := range ids {
			found[id] = "small"
		}
		return found, nil
	}))
	cache := openCache(t, cfg)
	require.NoError(t, cache.Set(t.Context(), -1, strings.Repeat("x", 2<<20)))

	before := meter.commands.Load()
	require.NoError(t, extractError(cache.GetMany(t.Context(), intRange(1, small))))
	assert.Less(t, meter.commands.Load()-before, int64(small+small/2), "each key's size is queried, but lease acquisitions and fills are batched")
}

// Copying each old value into Lua would block Redis for longer than RedisTimeout.
func TestInvalidatingLargeValuesResourceBounds(t *testing.T) {
	server, ids := testenv.StartRedis(t), intRange(1, 8)
	openInstance := func() *levee.Cache[int, string] {
		return openCache(t, convertConfig[int, string](newDatabase(0).newConfig(server.Client())))
	}
	client, writer := server.Client(), openInstance()
	for _, id := range ids {
		require.NoError(t, writer.Set(t.Context(), id, strings.Repeat("x", 1<<20)))
	}
	waitUntil(t, func() bool { return client.HExists(t.Context(), "levee-server:{0}", "note:largest:levee:row").Val() })
	invalidator := openInstance() // which has seen no value
	require.NoError(t, client.ConfigResetStat(t.Context()).Err())
	require.NoError(t, invalidator.Invalidate(t.Context(), ids...))
	commandStats := client.Info(t.Context(), "commandstats").Val()
	assert.Contains(t, commandStats, "cmdstat_getrange:calls=8,", "only each entry's header is read")
	assert.NotContains(t, commandStats, "cmdstat_get:")
}

func TestLargeColdReadResourceBounds(t *testing.T) {
	cache, ids := openCache(t, newIdentityConfig(testenv.StartRedis(t).Client(), 0)), intRange(1, scaleSize(1_000_000, 100_000))
	peakHeap := measurePeakHeap(func() {
		rows, err := cache.GetMany(t.Context(), ids)
		require.NoError(t, err)
		require.Len(t, rows, len(ids))
	})
	t.Logf("%d keys: %d MB of heap", len(ids), peakHeap>>20)
	assert.Less(t, peakHeap, max(30<<20, int64(len(ids))*150))
}

func TestCanceledWaitersResourceBounds(t *testing.T) {
	t.Parallel()
	runInBubbleWithRedis(t, func(t *testing.T, db *database, cfg rowConfig) {
		meter, ids := addCommandMeter(cfg.Redis), intRange(1, scaleSize(1000, 100))
		db.delayReads(2 * time.Second)
		loading, waiting := openCache(t, cfg, withBatches(db)), openCache(t, cfg, withBatches(db))
		go func() { _, _ = loading.GetMany(t.Context(), ids) }()
		synctest.Wait()
		require.Len(t, getConcurrently(newShortTimeoutContext(t), waiting, ids), len(ids))

		time.Sleep(100 * time.Millisecond)
		before := meter.arguments.Load()
		time.Sleep(500 * time.Millisecond) // until just before the leases are renewed
		sent := meter.arguments.Load() - before
		t.Logf("%d canceled waiters sent %d arguments in 0.5 s", len(ids), sent)
		assert.Less(t, sent, int64(len(ids)))
	})
}

func TestSecondCloseWaitsAndReturnsSameError(t *testing.T) {
	t.Parallel()
	closeTwice := func(t *testing.T, closeCache func(context.Context) error) {
		first := make(chan error, 1)
		go func() { first <- closeCache(t.Context()) }()
		synctest.Wait()
		second := closeCache(t.Context())
		require.ErrorIs(t, second, levee.ErrPending)
		assert.Equal(t, receive(t, first), second)
	}
	t.Run("invalidations", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			t.Cleanup(func() { time.Sleep(time.Minute) })
			cache, server := leveetest.New(t, newDatabase(1).newConfig(nil))
			server.Stop()
			require.ErrorIs(t, cache.Invalidate(t.Context(), 1), levee.ErrPending)
			closeTwice(t, cache.Close)
		})
	})
	t.Run("write-behind", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			db := newFakeTable()
			db.failAllWrites()
			cache := openCache(t, db.newConfig(newBubbleClient(t), flushOnDrain))
			saveNote(t, cache, 1, "note")
			closeTwice(t, cache.Close)
		})
	})
}
