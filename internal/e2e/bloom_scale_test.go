package e2e

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"sync"
	"sync/atomic"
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

// openFullBloom returns a cache whose filter has capacity n and contains ids 1 to n.
func openFullBloom(t testing.TB, client redis.UniversalClient, n int) *rowCache {
	cfg := newDatabase(0).newConfig(client)
	cfg.Read = levee.ReadThrough(loader.Batch(func(_ context.Context, ids []int) (map[int]row, error) {
		found := map[int]row{}
		for _, id := range ids {
			if id >= 1 && id <= n {
				found[id] = row{ID: id}
			}
		}
		return found, nil
	}))
	cfg.Guards = []guard.Guard{guard.Bloom(guard.BloomConfig[int]{Capacity: n, Keys: func(context.Context) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			for id := range n {
				if !yield(id+1, nil) {
					return
				}
			}
		}
	}})}
	cache := openCache(t, cfg)
	require.NoError(t, cache.WaitBloom(t.Context()))
	return cache
}

func TestBloomRejectsMillionNonexistentKeys(t *testing.T) {
	testenv.SkipUnlessLong(t)
	const n, chunkSize, rate = 1_000_000, 10_000, 0.01
	client := testenv.StartRedis(t).Client()
	cache := openFullBloom(t, client, n)
	assert.InDelta(t, 0.518, cache.Stats().Bloom.Fill, 0.005)
	for first := n + 1; first <= 2*n; first += chunkSize {
		found, err := cache.GetMany(t.Context(), consecutiveIDs(first, chunkSize))
		require.NoError(t, err)
		require.Empty(t, found)
	}
	stats := cache.Stats()
	t.Logf("%d keys reached the loader, and %d were rejected", stats.LoadedKeys, stats.Bloom.Rejections)
	assert.LessOrEqual(t, float64(stats.LoadedKeys), 1.2*rate*n)
	assert.EqualValues(t, n-stats.Bloom.Rejections+2, len(testenv.ListKeys(t, client)), "only keys that passed the filter have entries")

	found, err := cache.GetMany(t.Context(), consecutiveIDs(n-chunkSize+1, chunkSize))
	require.NoError(t, err)
	assert.Len(t, found, chunkSize)
}

func TestBloomRejectionsWriteNothing(t *testing.T) {
	t.Parallel()
	db, client := newBloomTable(100), testenv.StartRedis(t, "--notify-keyspace-events", "KA").Client()
	cache := openBloom(t, db.newConfig(client))
	writes := client.PSubscribe(t.Context(), "__keyspace@0__:*")
	defer writes.Close()
	_, err := writes.Receive(t.Context())
	require.NoError(t, err)
	id := 100
	waitUntil(t, func() bool { // until one sample has completed
		id++
		return !assert.True(t, bloomRejects(t, cache, id)) || db.callCount.Load() == 2
	})
	require.NoError(t, client.Set(t.Context(), "end", 1, 0).Err())
	for {
		write, err := writes.ReceiveMessage(t.Context())
		require.NoError(t, err)
		if write.Channel == "__keyspace@0__:end" {
			break
		}
		assert.Contains(t, write.Channel, "levee-server:{", "only the server state is written")
	}
}

// BenchmarkBloomBuild reports the duration of a rebuild, the bitmap size, and the
// duration of the slowest Redis command.
func BenchmarkBloomBuild(b *testing.B) {
	for _, n := range []int{100_000, 1_000_000, 10_000_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			client := testenv.StartRedis(b, "--slowlog-log-slower-than", "100", "--slowlog-max-len", "100000").Client()
			cache := openFullBloom(b, client, n)
			var peak atomic.Uint64
			ctx, stop := context.WithCancel(b.Context())
			defer stop()
			go watchBloomHeap(ctx, &peak)
			for b.Loop() {
				require.NoError(b, cache.RebuildBloom(ctx))
			}
			var longest time.Duration
			for _, command := range client.SlowLogGet(ctx, -1).Val() {
				longest = max(longest, command.Duration)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/key")
			b.ReportMetric(float64(client.MemoryUsage(ctx, bloomLiveKey).Val())/1e6, "redis-MB")
			b.ReportMetric(float64(peak.Load())/1e6, "heap-MB")
			b.ReportMetric(longest.Seconds()*1000, "longest-ms")
		})
	}
}

func watchBloomHeap(ctx context.Context, peak *atomic.Uint64) {
	for tick := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-tick {
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		peak.Store(max(peak.Load(), stats.HeapAlloc))
	}
}

// BenchmarkBloomRejection reads distinct nonexistent keys with 64 callers.
func BenchmarkBloomRejection(b *testing.B) {
	const n = 1_000_000
	cache := openFullBloom(b, testenv.StartRedis(b).Client(), n)
	var next atomic.Int64
	var callers sync.WaitGroup
	b.ResetTimer()
	for range 64 {
		callers.Go(func() {
			for i := int(next.Add(1)); i <= b.N; i = int(next.Add(1)) {
				if _, err := cache.Get(context.Background(), n+i); !errors.Is(err, levee.ErrNotFound) {
					b.Error(err)
				}
			}
		})
	}
	callers.Wait()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "reads/s")
}
