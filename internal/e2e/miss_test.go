package e2e

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/leveetest"
)

// openAfterFirstFill returns a cache past its first miss, so that its fills are asynchronous.
func openAfterFirstFill(t *testing.T, cfg rowConfig, edits ...func(*rowConfig)) *rowCache {
	cache := openCache(t, cfg, edits...)
	getVersion(t, cache, 100)
	return cache
}

// holdFill intercepts the second command for row id: the fill, which follows the read
// that acquires the lease.
func holdFill(proxy *testenv.Proxy, id int) *testenv.Hold {
	var seen atomic.Int64
	return proxy.HoldCommand(func(cmd testenv.Command) bool {
		return slices.Contains(cmd, rowEntryKey(id)) && seen.Add(1) == 2
	})
}

func TestMissWaitsForOneRoundTrip(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	admin := server.Client()
	for name, read := range readMethodsWithout[int, row]("Warm") {
		for _, batches := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " with batches ", batches), func(t *testing.T) {
				runRedisCommand(t, server, "DEL", rowEntryKey(1), rowEntryKey(100))
				db, proxy := newDatabase(100), testenv.NewProxy(t, server.Addr)
				cfg := db.newConfig(proxy.Client())
				if batches {
					withBatches(db)(&cfg)
				}
				cache, fill := openAfterFirstFill(t, cfg), holdFill(proxy, 1)
				ctx, cancel := context.WithTimeout(t.Context(), testTimeout/4)
				defer cancel()
				require.NoError(t, extractError(read(ctx, cache, 1, db.loadOne)))

				fill.Wait()
				assert.Less(t, admin.PTTL(t.Context(), rowEntryKey(1)).Val(), time.Minute, "the key holds only the lease")
				fill.Release()
				assert.True(t, isCached(t, cache, 1))
			})
		}
	}
}

func TestReadImmediatelyAfterMissHits(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string]func(*rowConfig){"plain": withName("row"), "tags": withTags(), "local": withLocalRows} {
		t.Run(name, func(t *testing.T) {
			const readers, keysPerReader = 8, 50
			db := newDatabase(readers * keysPerReader)
			proxy := testenv.NewProxy(t, testenv.StartRedis(t).Addr)
			cache := openCache(t, db.newConfig(proxy.Client()), edit)
			// The delays let a read on another connection arrive before a fill.
			proxy.SetFaults(testenv.Faults{Rates: map[testenv.Fault]float64{testenv.DelayCommand: 0.2}, MaxDelay: 3 * time.Millisecond})
			var group sync.WaitGroup
			for reader := range readers {
				group.Go(func() {
					for _, id := range intRange(reader*keysPerReader+1, (reader+1)*keysPerReader) {
						getVersion(t, cache, id)
						if id%2 == 0 {
							assert.True(t, isCached(t, cache, id))
						}
						getVersion(t, cache, id)
					}
				})
			}
			group.Wait()
			stats := cache.Stats()
			assert.EqualValues(t, readers*keysPerReader, db.callCount.Load())
			assert.EqualValues(t, readers*keysPerReader, stats.RedisMisses)
			assert.Zero(t, stats.LockWaits)
		})
	}
}

func TestInFlightFillDoesNotMaskInvalidation(t *testing.T) {
	t.Parallel()
	server, db := testenv.StartRedis(t), newDatabase(100)
	proxy := testenv.NewProxy(t, server.Addr)
	cache, other := openAfterFirstFill(t, db.newConfig(proxy.Client())), openCache(t, db.newConfig(server.Client()))
	fill := holdFill(proxy, 1)
	getVersion(t, cache, 1)
	fill.Wait()
	db.incrementVersion(1)
	require.NoError(t, other.Invalidate(t.Context(), 1))
	later := getAsync(t.Context(), cache, 1)
	time.AfterFunc(50*time.Millisecond, fill.Release)
	assertResult(t, 2, later)
	assert.Equal(t, 2, getVersion(t, other, 1))
}

// newKillableClient returns a client that delays each round trip by 10 ms. After kill
// it sends nothing, which simulates a process exit.
func newKillableClient(server *testenv.Server) (client *redis.Client, kill func()) {
	var killed atomic.Bool
	client = server.Client()
	addCommandMeter(client).before = func([]redis.Cmder) error {
		time.Sleep(10 * time.Millisecond)
		if killed.Load() {
			return net.ErrClosed
		}
		return nil
	}
	return client, func() { killed.Store(true) }
}

func TestCloseWaitsForPendingFills(t *testing.T) {
	t.Parallel()
	server, db := testenv.StartRedis(t), newDatabase(100)
	client, kill := newKillableClient(server)
	cache := openAfterFirstFill(t, db.newConfig(client))
	require.Empty(t, getConcurrently(t.Context(), cache, intRange(1, 50)))
	require.NoError(t, cache.Close(t.Context()))
	kill()
	assert.True(t, areAllCached(t, openCache(t, db.newConfig(server.Client())), intRange(1, 50)))
}

func TestOneReadAndExitLeavesNoLease(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	for name, read := range readMethods[int, row]() {
		for outcome, failure := range map[string]error{"found": nil, "notfound": errNoRow, "failed": errDatabase} {
			t.Run(name+" "+outcome, func(t *testing.T) {
				db, cacheName := newDatabase(1), withName(name+outcome)
				db.failReads(failure)
				client, kill := newKillableClient(server)
				_, _ = read(t.Context(), openCache(t, db.newConfig(client), cacheName), 1, db.loadOne)
				kill()

				other := openCache(t, db.newConfig(server.Client()), cacheName)
				assert.ErrorIs(t, getError(t, other, 1), failure)
				assert.Zero(t, other.Stats().LockWaits)
			})
		}
	}
}

func TestCanceledCallerLeavesNoLease(t *testing.T) {
	t.Parallel()
	for name, read := range readMethods[int, row]() {
		t.Run(name, func(t *testing.T) {
			server, db := testenv.StartRedis(t), newDatabase(100)
			proxy := testenv.NewProxy(t, server.Addr)
			cache := openAfterFirstFill(t, db.newConfig(proxy.Client()))
			acquire := proxy.HoldReply(func(cmd testenv.Command, _ string) bool { return slices.Contains(cmd, rowEntryKey(1)) })
			ctx, cancel := context.WithCancel(t.Context())
			readErr := make(chan error)
			go func() { readErr <- extractError(read(ctx, cache, 1, db.loadOne)) }()
			acquire.Wait()
			// Without a TTL, the lease ends only if the cache releases it.
			runRedisCommand(t, server, "PERSIST", rowEntryKey(1))
			cancel()
			require.ErrorIs(t, receive(t, readErr), context.Canceled)
			acquire.Release()

			other := openCache(t, db.newConfig(server.Client()), withGuards(guard.Lock(2*time.Second)))
			assert.Equal(t, 1, getVersion(t, other, 1))
			assert.Zero(t, other.Stats().LockTimeouts)
		})
	}
}

func TestCloseReleasesLeaseOfCanceledCaller(t *testing.T) {
	t.Parallel()
	server, db := testenv.StartRedis(t), newDatabase(100)
	proxy := testenv.NewProxy(t, server.Addr)
	cache := openAfterFirstFill(t, db.newConfig(proxy.Client()))
	require.True(t, isCached(t, cache, 100))
	acquire := proxy.HoldReply(func(cmd testenv.Command, _ string) bool { return slices.Contains(cmd, rowEntryKey(1)) })
	ctx, cancel := context.WithCancel(t.Context())
	readErr, closed := make(chan error), make(chan error, 1)
	go func() { readErr <- extractError(cache.Get(ctx, 1)) }()
	acquire.Wait()
	runRedisCommand(t, server, "PERSIST", rowEntryKey(1))
	cancel()
	require.ErrorIs(t, receive(t, readErr), context.Canceled)

	go func() { closed <- cache.Close(t.Context()) }()
	assert.Never(t, func() bool { return len(closed) > 0 }, 100*time.Millisecond, 10*time.Millisecond, "Close did not wait for the lease acquisition")
	acquire.Release()
	require.NoError(t, receive(t, closed))
	assert.Zero(t, server.Client().Exists(t.Context(), rowEntryKey(1)).Val())
}

func TestLeveetestWaitsForEveryFill(t *testing.T) {
	t.Parallel()
	cache, server := leveetest.New(t, newDatabase(20).newConfig(nil))
	for id := 1; id <= 20; id++ {
		getVersion(t, cache, id)
		assert.Greater(t, server.Client().PTTL(t.Context(), rowEntryKey(id)).Val(), time.Minute)
	}
}

func TestPeekAcquiresNoLease(t *testing.T) {
	t.Parallel()
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		client := newClient()
		assert.False(t, isCached(t, openCache(t, newDatabase(1).newConfig(client)), 1))
		assert.Zero(t, client.Exists(t.Context(), rowEntryKey(1)).Val())
	})
}

func TestMissDuringWriteJoinsInFlightBatches(t *testing.T) {
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withBatches(db))
		db.delayReads(time.Millisecond)
		readDuringWrite := func(id int) time.Duration {
			ctx, end := levee.Begin(t.Context())
			defer func() { require.NoError(t, end(nil)) }()
			require.NoError(t, cache.Invalidate(ctx, id))
			start := time.Now()
			getVersion(t, cache, id)
			return time.Since(start)
		}
		assert.Greater(t, readDuringWrite(1), 40*time.Millisecond, "with no batch in flight, the read waits for the write")

		go cache.Get(t.Context(), 3) //nolint:errcheck // it only keeps the loader busy
		synctest.Wait()
		assert.Equal(t, 2*time.Millisecond, readDuringWrite(2))
		assert.False(t, isCached(t, cache, 2))
	})
}
