package e2e

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
)

func matchEnqueue(note string) func(testenv.Command) bool {
	return func(cmd testenv.Command) bool { return cmd.Contains(":settled") && cmd.Contains(note) }
}

func TestWriteBehindVersionsAreMonotonic(t *testing.T) {
	forEachQueueServer(t, func(t *testing.T, db *fakeTable, client redis.UniversalClient) {
		for range 2 {
			cache := openCache(t, db.newConfig(client, flushOnDrain))
			for range 2 {
				saveNote(t, cache, 1, "note")
				drainQueue(t, cache)
			}
			require.NoError(t, cache.Close(t.Context()))
			require.NoError(t, client.FlushAll(t.Context()).Err())
		}
		changes := slices.Concat(db.getBatches()...)
		require.Len(t, changes, 4)
		for i := range changes[1:] {
			assert.Greater(t, changes[i+1].Version, changes[i].Version)
		}
	})
}

func TestWriteBehindToleratesRedisClockRollback(t *testing.T) {
	t.Parallel()
	db, server := newFakeTable(), testenv.StartMiniredis(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	t.Cleanup(func() { _ = client.Close() })
	cache := openCache(t, db.newConfig(client, levee.WriteBehindConfig{Interval: 10 * time.Millisecond}))
	saveNote(t, cache, 1, "first")
	drainQueue(t, cache)
	server.SetTime(time.Now().Add(-time.Hour))
	saveNote(t, cache, 1, "second")
	waitUntil(t, func() bool { return db.getRows()[1] == "second" })
	changes := slices.Concat(db.getBatches()...)
	assert.Greater(t, changes[1].Version, changes[0].Version)
}

func TestWriteBehindIgnoresDuplicateEnqueue(t *testing.T) {
	t.Parallel()
	db, server := newFakeTable(), testenv.StartRedis(t)
	proxy := testenv.NewProxy(t, server.Addr)
	cache := openCache(t, db.newConfig(proxy.Client(), flushOnDrain))
	saveNote(t, cache, 1, "loads the script")
	first := proxy.Capture(matchEnqueue("first"))
	saveNote(t, cache, 1, "first")
	saveNote(t, cache, 1, "second")
	for range 2 { // while the later change is queued, and after it is flushed
		first.Replay()
		assert.Equal(t, "second", readNote(t, cache, 1))
		drainQueue(t, cache)
		assert.Equal(t, "second", db.getRows()[1])
	}
	assert.Len(t, db.getBatches(), 1)
}

func TestWriteBehindIgnoresDelayedEnqueue(t *testing.T) {
	t.Parallel()
	t.Run("colocated", func(t *testing.T) {
		testDelayedEnqueue(t, func(db *fakeTable, _, proxied *redis.Client) noteConfig { return db.newConfig(proxied, flushOnDrain) })
	})
	t.Run("separate", func(t *testing.T) {
		testDelayedEnqueue(t, func(db *fakeTable, direct, proxied *redis.Client) noteConfig {
			return db.newConfig(direct, levee.WriteBehindConfig{Interval: time.Hour, Queue: proxied})
		})
	})
}

func testDelayedEnqueue(t *testing.T, newSlowConfig func(db *fakeTable, direct, proxied *redis.Client) noteConfig) {
	db, server := newFakeTable(), testenv.StartRedis(t)
	proxy := testenv.NewProxy(t, server.Addr)
	slow := openCache(t, newSlowConfig(db, server.Client(), proxy.Client()))
	fast := openCache(t, db.newConfig(server.Client(), flushOnDrain))
	saveNote(t, fast, 1, "loads the script")

	delayed := proxy.HoldCommand(matchEnqueue("first"))
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-delayed.Intercepted()
		cancel()
	}()
	_, err := slow.Save(ctx, 1, "first")
	require.ErrorIs(t, err, context.Canceled)
	saveNote(t, fast, 1, "second")
	drainQueue(t, fast)

	enqueueReply := proxy.HoldReply(func(cmd testenv.Command, _ string) bool { return matchEnqueue("first")(cmd) })
	delayed.Release()
	enqueueReply.Wait()
	enqueueReply.Release()
	drainQueue(t, fast)
	assert.Equal(t, "second", db.getRows()[1])
	assert.Equal(t, "second", readNote(t, fast, 1))
}

func TestWriteBehindRejectedChangeAppliedLaterBecomesVisible(t *testing.T) {
	t.Parallel()
	db, server := newFakeTable(), testenv.StartRedis(t)
	db.notes[1] = "old"
	proxy := testenv.NewProxy(t, server.Addr)
	cache := openCache(t, db.newConfig(server.Client(), levee.WriteBehindConfig{Interval: time.Hour, MaxPending: 1, Queue: proxy.Client()}))
	saveNote(t, cache, 3, "fills the partition of key 1")
	rejected := proxy.Capture(matchEnqueue("rejected"))
	_, err := cache.Save(t.Context(), 1, "rejected")
	require.ErrorIs(t, err, levee.ErrOverloaded)
	assert.Equal(t, "old", readNote(t, cache, 1))

	drainQueue(t, cache)
	rejected.Replay()
	drainQueue(t, cache)
	waitForNote(t, cache, 1, db.getRows()[1]) // after the double delete of the failed write
}

func TestWriteBehindOnAnUnreliableNetwork(t *testing.T) {
	t.Parallel()
	db, server := newFakeTable(), testenv.StartRedis(t)
	proxy := testenv.NewProxy(t, server.Addr)
	queueConfig := levee.WriteBehindConfig{Interval: time.Millisecond, BatchSize: 4}
	caches := []*noteCache{openCache(t, db.newConfig(proxy.Client(), queueConfig)), openCache(t, db.newConfig(proxy.Client(), queueConfig))}
	proxy.SetFaults(testenv.Faults{Seed: 1, MaxDelay: 5 * time.Millisecond, Rates: map[testenv.Fault]float64{
		testenv.DisconnectOnCommand: 0.005, testenv.DelayCommand: 0.05, testenv.DuplicateCommand: 0.1,
		testenv.ReplayCommand: 0.1, testenv.DisconnectOnReply: 0.005,
	}})
	const keys, steps = 8, 40
	var writers sync.WaitGroup
	for id := range keys {
		writers.Go(func() {
			for step := 1; step <= steps; step++ {
				note := fmt.Sprintf("%03d", step)
				assert.Eventually(t, func() bool {
					_, err := caches[step%2].Save(t.Context(), id, note)
					return err == nil
				}, testTimeout, time.Millisecond)
				for _, ctx := range []context.Context{t.Context(), levee.Bypass(t.Context())} {
					if actual, err := caches[(step+1)%2].Get(ctx, id); err == nil {
						assert.Equal(t, note, actual)
					}
				}
			}
		})
	}
	writers.Wait()
	proxy.ClearFaults()
	proxy.WaitForDuplicates()
	drainQueue(t, caches[0])

	last := map[int]noteChange{}
	for _, change := range slices.Concat(db.getBatches()...) {
		assert.GreaterOrEqual(t, change.Value, last[change.Key].Value)
		assert.GreaterOrEqual(t, change.Version, last[change.Key].Version)
		last[change.Key] = change
	}
	for id := range keys {
		assert.Equal(t, fmt.Sprintf("%03d", steps), last[id].Value)
	}
}

func TestWriteBehindTakesOverFromPartitionedFlusher(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	proxy := testenv.NewProxy(t, server.Addr)
	partitionedDB, db := newFakeTable(), newFakeTable()
	canceled := make(chan struct{})
	partitionedDB.onWrite(func(ctx context.Context, _ int, _ []noteChange) error {
		proxy.Blackhole()
		<-ctx.Done()
		close(canceled)
		return ctx.Err()
	})
	partitioned := openCache(t, partitionedDB.newConfig(server.Client(), levee.WriteBehindConfig{Timeout: time.Hour, Queue: proxy.Client()}))
	saveNote(t, partitioned, 1, "note")
	waitUntil(t, func() bool { return partitionedDB.callCount() == 1 })

	db.onWrite(func(context.Context, int, []noteChange) error {
		select {
		case <-canceled:
		default:
			t.Error("two flushers wrote one key concurrently")
		}
		return nil
	})
	drainQueue(t, openCache(t, db.newConfig(server.Client(), flushOnDrain)))
	assert.Equal(t, "note", db.getRows()[1])
}

func TestWriteBehindRenewsItsLeaseForASlowWrite(t *testing.T) {
	t.Parallel()
	db, client := newFakeTable(), testenv.StartRedis(t).Client()
	db.onWrite(func(ctx context.Context, _ int, _ []noteChange) error {
		select {
		case <-time.After(5500 * time.Millisecond): // the lease TTL plus the time to detect its expiry
		case <-ctx.Done():
		}
		return ctx.Err()
	})
	openCache(t, db.newConfig(client, levee.WriteBehindConfig{}))
	cache := openCache(t, db.newConfig(client, levee.WriteBehindConfig{}))
	saveNote(t, cache, 1, "note")
	require.NoError(t, cache.Close(context.Background()))
	assert.Equal(t, 1, db.callCount())
	assert.Equal(t, "note", db.getRows()[1])
}
