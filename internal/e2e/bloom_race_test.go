package e2e

import (
	"context"
	"iter"
	"strings"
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
)

// A write begins before a rebuild and commits after it. Its process crashes before it
// can add the key again.
func TestBloomKeepsAWriteThatSpansARebuild(t *testing.T) {
	t.Parallel()
	for name, injectFault := range map[string]func(*testing.T, *redis.Client, *rowCache){
		"add log intact": func(*testing.T, *redis.Client, *rowCache) {},
		"add log evicted": func(t *testing.T, client *redis.Client, _ *rowCache) {
			require.NoError(t, client.Del(t.Context(), bloomAddLogKey).Err())
		},
		"all keys evicted": func(t *testing.T, client *redis.Client, _ *rowCache) {
			require.NoError(t, client.FlushAll(t.Context()).Err())
		},
		"add log overflows": func(t *testing.T, client *redis.Client, cache *rowCache) {
			require.NoError(t, cache.Invalidate(t.Context(), consecutiveIDs(1000, 9000)...))
			assert.Less(t, client.StrLen(t.Context(), bloomAddLogKey).Val(), int64(9000*44))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, server, commit := newBloomTable(1), testenv.StartRedis(t), newBarrier(t)
			largeCapacity := func(bloom *guard.BloomConfig[int]) { bloom.Capacity, bloom.FalsePositiveRate = 100_000, 0.1 }
			client, crashingClient := server.Client(), server.Client()
			reader := openBloom(t, db.newConfig(client, largeCapacity))
			writer := openBloom(t, db.newConfig(crashingClient, largeCapacity), func(cfg *rowConfig) {
				cfg.Write = levee.CacheAside(func(ctx context.Context, id int, r row) error {
					commit.blockFirst()
					return db.save(ctx, id, r)
				}, nil)
			})
			saved := runAsync(t, func(ctx context.Context) error {
				_, err := writer.Save(ctx, 2, row{})
				return err
			})
			commit.waitUntilBlocked()
			injectFault(t, client, reader)
			rebuildBloom(t, reader)

			require.NoError(t, crashingClient.Close())
			commit.release()
			require.NoError(t, receive(t, saved))
			assertBloomPasses(t, client, reader, 2)
			assert.True(t, bloomRejects(t, reader, bloomMissingID))
		})
	}
}

func TestBloomScanWaitsForReplicaLag(t *testing.T) {
	t.Parallel()
	const lag = 300 * time.Millisecond
	db, client := newBloomTable(0), testenv.StartRedis(t).Client()
	db.incrementVersion(1)
	written := time.Now()
	fromReplica := func(bloom *guard.BloomConfig[int]) {
		bloom.Keys = func(ctx context.Context) iter.Seq2[int, error] {
			if time.Since(written) < lag {
				return newBloomTable(0).scanKeys(ctx)
			}
			return db.scanKeys(ctx)
		}
	}
	cache := openBloom(t, db.newConfig(client, fromReplica), func(cfg *rowConfig) { cfg.ReplicaLag = lag })
	assert.Equal(t, 1, getVersion(t, cache, 1))
}

func TestBloomDiscardsBuildAfterStagingEviction(t *testing.T) {
	t.Parallel()
	for name, replay := range map[string]bool{"staging bitmap stays deleted": false, "duplicate acquire recreates the staging bitmap": true} {
		t.Run(name, func(t *testing.T) {
			db, server := newBloomTable(1), testenv.StartRedis(t)
			client, proxy := server.Client(), testenv.NewProxy(t, server.Addr)
			cache := openBloom(t, db.newConfig(proxy.Client()))
			buildID := strings.Fields(client.GetRange(t.Context(), bloomLiveKey, 0, 79).Val())[4]
			acquire := proxy.Capture(func(cmd testenv.Command) bool { return cmd.Contains(buildID) })
			scan := db.blockNextScan(t)
			rebuilt := runAsync(t, cache.RebuildBloom)
			scan.waitUntilBlocked()

			_, err := cache.Save(t.Context(), 2, row{})
			require.NoError(t, err)
			length := client.StrLen(t.Context(), bloomStagingKey).Val()
			require.NoError(t, client.Del(t.Context(), bloomStagingKey).Err())
			if replay {
				acquire.Replay()
				require.EqualValues(t, 1, client.Exists(t.Context(), bloomStagingKey).Val())
				require.NoError(t, client.SetRange(t.Context(), bloomStagingKey, length-1, "\x00").Err())
			}
			scan.release()
			require.NoError(t, receive(t, rebuilt))
			assertBloomPasses(t, client, cache, 2)
		})
	}
}

// Writers create records while filters are built, evicted and swapped, over a network
// that delays and duplicates commands.
func TestBloomNeverRejectsARecordUnderChurn(t *testing.T) {
	t.Parallel()
	const writers, rebuilds = 4, 10
	db, server := newBloomTable(100), testenv.StartRedis(t)
	client, proxy := server.Client(), testenv.NewProxy(t, server.Addr)
	proxy.SetFaults(testenv.Faults{Seed: 1, MaxDelay: 2 * time.Millisecond, MaxReplayDelay: 20 * time.Millisecond, Rates: map[testenv.Fault]float64{
		testenv.DelayCommand: 0.1, testenv.DuplicateCommand: 0.2, testenv.ReplayCommand: 0.2,
	}})
	writer, reader := openBloom(t, db.newConfig(proxy.Client())), openBloom(t, db.newConfig(proxy.Client()))

	var created atomic.Int64
	var group sync.WaitGroup
	tasks := make(chan struct{})
	for range writers {
		group.Go(func() {
			for range tasks {
				id := 100 + int(created.Add(1))
				_, err := writer.Save(t.Context(), id, row{})
				assert.NoError(t, err)
				assertBloomPasses(t, client, reader, id)
			}
		})
	}
	for iteration := range rebuilds {
		rebuilt := runAsync(t, []*rowCache{writer, reader}[iteration%2].RebuildBloom)
		for taskIndex := range 20 {
			if tasks <- struct{}{}; taskIndex == iteration {
				client.Del(t.Context(), bloomLiveKey)
			}
		}
		assert.NoError(t, receive(t, rebuilt))
	}
	close(tasks)
	group.Wait()
	for id := 1; id <= 100+int(created.Load()); id++ {
		assertBloomPasses(t, client, reader, id)
	}
}

func TestBloomContainsQueuedKeys(t *testing.T) {
	t.Parallel()
	db, client := newBloomTable(1), testenv.StartRedis(t).Client()
	withWriteBehind := func(cfg *rowConfig) {
		cfg.Write = levee.WriteBehind(func(ctx context.Context, _ []levee.Change[int, row]) error {
			<-ctx.Done()
			return ctx.Err()
		}, levee.WriteBehindConfig{AllowVolatile: true})
	}
	// With no filter in the writer, only a scan of the queue can find the key.
	_, err := openCache(t, db.database.newConfig(client), withWriteBehind).Save(t.Context(), 2, row{})
	require.NoError(t, err)
	reader := openBloom(t, db.newConfig(client), withWriteBehind)
	assertBloomPasses(t, client, reader, 2)
	assert.True(t, bloomRejects(t, reader, bloomMissingID))
}
