package e2e

import (
	"context"
	"runtime"
	"strconv"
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

const (
	defaultRedisTimeout = 250 * time.Millisecond
	// outageLatencyLimit bounds a call that waits for one Redis timeout. It allows for a
	// loaded machine, and is well below the 5 s timeout of go-redis.
	outageLatencyLimit = 10 * defaultRedisTimeout
)

func withDefaultRedisTimeout(cfg *rowConfig) { cfg.RedisTimeout = 0 }

func withLocalRows(cfg *rowConfig) { cfg.Local.MaxEntries = 1000 }

func measureDuration(fn func()) time.Duration {
	start := time.Now()
	fn()
	return time.Since(start)
}

func mustSaveRow(t testing.TB, cache *rowCache, id int) {
	t.Helper()
	_, err := cache.Save(t.Context(), id, row{})
	require.NoError(t, err)
}

// waitUntilCached reads row id until it is cached.
func waitUntilCached(t *testing.T, cache *rowCache, id int) {
	t.Helper()
	waitUntil(t, func() bool {
		_, _ = cache.Get(t.Context(), id)
		_, ok, _ := cache.Peek(t.Context(), id)
		return ok && !cache.Stats().RedisDown
	}, "row %d was not cached", id)
}

// watchLoadConcurrency delays the reads of db. peak returns the maximum number that
// ran concurrently.
func watchLoadConcurrency(db *database) (peak func() int) {
	var (
		mu                 sync.Mutex
		running, peakCount int
	)
	add := func(n int) int {
		mu.Lock()
		defer mu.Unlock()
		running += n
		peakCount = max(peakCount, running)
		return peakCount
	}
	db.onRead(func(context.Context, []int) error {
		add(1)
		defer add(-1)
		time.Sleep(time.Millisecond)
		return nil
	})
	return func() int { return add(0) }
}

// runThroughFault reads and writes on two instances before, during and after a fault.
func runThroughFault(t *testing.T, newClient func() *redis.Client, inject func() (clearFault func())) {
	const limit = 4
	db := newDatabase(64)
	limiter := guard.Concurrency(limit)
	limited := func(cfg *rowConfig) { cfg.Guards = []guard.Guard{limiter} }
	writer := openCache(t, db.newConfig(newClient()), withDefaultRedisTimeout, limited)
	reader := openCache(t, db.newConfig(newClient()), withDefaultRedisTimeout, limited)
	waitUntilCached(t, reader, 1)
	peak := watchLoadConcurrency(db)

	clearFault := inject()
	var callers sync.WaitGroup
	for id := 2; id <= 64; id++ {
		callers.Go(func() {
			assert.Less(t, measureDuration(func() { assertResult(t, 1, getAsync(t.Context(), reader, id)) }), outageLatencyLimit)
		})
	}
	assert.Less(t, measureDuration(func() { mustSaveRow(t, writer, 1) }), outageLatencyLimit)
	assert.Equal(t, 2, getVersion(t, writer, 1))
	callers.Wait()
	assert.LessOrEqual(t, peak(), limit)

	clearFault()
	waitForRedisUp(t, writer)
	assert.Equal(t, 2, getVersion(t, reader, 1))
	waitUntilCached(t, reader, 1)
	assert.Equal(t, 2, getVersion(t, reader, 1))
}

func TestOutageOfTheServer(t *testing.T) {
	t.Parallel()
	for _, fault := range redisFaults {
		t.Run(fault.name, func(t *testing.T) {
			t.Parallel()
			server := testenv.StartRedis(t)
			runThroughFault(t, server.Client, func() func() { return fault.inject(t, server) })
		})
	}
}

func TestOutageWhileRedisLoadsASnapshot(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t, "--key-load-delay", "2000", "--loading-process-events-interval-bytes", "1024")
	admin := server.Client()
	runThroughFault(t, server.Client, func() func() {
		filler := map[string]string{}
		for i := range 1000 {
			filler[strconv.Itoa(i)] = "takes two milliseconds to load"
		}
		require.NoError(t, admin.MSet(t.Context(), filler).Err())
		require.NoError(t, admin.Save(t.Context()).Err()) // with version 1 of row 1
		var restart sync.WaitGroup
		restart.Go(server.Restart)
		t.Cleanup(restart.Wait)
		waitUntil(t, func() bool { return redis.IsLoadingError(admin.Ping(t.Context()).Err()) })
		return restart.Wait
	})
}

func TestOutageOfTheNetwork(t *testing.T) {
	t.Parallel()
	newFaultInjector := func(fault testenv.Fault) func(*testenv.Proxy) {
		return func(p *testenv.Proxy) {
			p.SetFaults(testenv.Faults{Rates: map[testenv.Fault]float64{fault: 1}})
		}
	}
	for name, inject := range map[string]func(*testenv.Proxy){
		"blackhole":           (*testenv.Proxy).Blackhole,
		"connections refused": func(p *testenv.Proxy) { p.RefuseConnections(); p.CloseConnections() },
		"commands dropped":    newFaultInjector(testenv.DropCommand),
		"commands delayed":    newFaultInjector(testenv.DelayCommand),
		"commands duplicated": newFaultInjector(testenv.DuplicateCommand),
		"replies dropped":     newFaultInjector(testenv.DropReply),
		"replies delayed":     newFaultInjector(testenv.DelayReply),
		"replies duplicated":  newFaultInjector(testenv.DisconnectOnReply),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := testenv.NewProxy(t, testenv.StartRedis(t).Addr)
			runThroughFault(t, proxy.Client, func() func() {
				inject(proxy)
				return proxy.ClearFaults
			})
		})
	}
}

// openWithSuspendedRedis returns a cache whose Redis was suspended after row 1 was cached.
func openWithSuspendedRedis(t *testing.T, db *database, edits ...func(*rowConfig)) (*rowCache, *testenv.Server) {
	server := testenv.StartRedis(t)
	cache := openCache(t, db.newConfig(server.Client()), append(edits, withDefaultRedisTimeout)...)
	waitUntilCached(t, cache, 1)
	server.Suspend()
	return cache, server
}

func TestOutageCausesOneTimeout(t *testing.T) {
	t.Parallel()
	cache, _ := openWithSuspendedRedis(t, newDatabase(100))
	assert.Less(t, measureDuration(func() { getVersion(t, cache, 1) }), outageLatencyLimit)
	require.True(t, cache.Stats().RedisDown)

	// If each call waited for the timeout, the total would exceed a minute.
	assert.Less(t, measureDuration(func() {
		for id := 1; id <= 100; id++ {
			mustSaveRow(t, cache, id)
			assert.Equal(t, 2, getVersion(t, cache, id))
			rows, err := cache.GetMany(t.Context(), []int{id, 101})
			assert.NoError(t, err)
			assert.Len(t, rows, 1)
		}
	}), outageLatencyLimit)
}

func TestOutageRespectsCallerDeadline(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	cache := openCache(t, newDatabase(1).newConfig(server.Client()))
	server.Suspend()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	assert.Less(t, measureDuration(func() {
		_, err := cache.Get(ctx, 1)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	}), outageLatencyLimit)
	assert.False(t, cache.Stats().RedisDown, "a caller's deadline is not a Redis outage")
}

func TestOutageSerializesLoadsOfOneKey(t *testing.T) {
	t.Parallel()
	db := newDatabase(1)
	cache, _ := openWithSuspendedRedis(t, db)
	peak := watchLoadConcurrency(db)
	var callers sync.WaitGroup
	for range 200 {
		callers.Go(func() { assertResult(t, 1, getAsync(t.Context(), cache, 1)) })
	}
	callers.Wait()
	assert.Equal(t, 1, peak())
	assert.Less(t, db.callCount.Load(), int64(200))
}

// The measurements are process-wide, so this test is not parallel.
func TestOutageKeepsGoroutinesAndMemoryBounded(t *testing.T) {
	measureHeap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	cache, _ := openWithSuspendedRedis(t, newDatabase(100))
	goroutines, bytes := runtime.NumGoroutine(), measureHeap()
	var callers sync.WaitGroup
	for id := 1; id <= 100; id++ {
		callers.Go(func() {
			for range 200 {
				_, saveErr := cache.Save(t.Context(), id, row{})
				_, getErr := cache.Get(t.Context(), id)
				assert.NoError(t, saveErr)
				assert.NoError(t, getErr)
			}
		})
	}
	callers.Wait()
	time.Sleep(8 * defaultRedisTimeout) // lets any leaked probe goroutines accumulate
	assert.Less(t, runtime.NumGoroutine(), goroutines+20)
	assert.Less(t, measureHeap(), bytes+2<<20)
	assert.Equal(t, 100, cache.Stats().PendingInvalidations)
}

func TestOutageAtNew(t *testing.T) {
	t.Parallel()
	for _, fault := range redisFaults[:2] {
		t.Run(fault.name, func(t *testing.T) {
			t.Parallel()
			server, db := testenv.StartRedis(t), newDatabase(1)
			clearFault := fault.inject(t, server)
			var cache *rowCache
			assert.Less(t, measureDuration(func() {
				cache = openCache(t, db.newConfig(server.Client()), withDefaultRedisTimeout)
			}), outageLatencyLimit)
			assert.True(t, cache.Stats().RedisDown)
			assert.Equal(t, 1, getVersion(t, cache, 1))
			clearFault()
			waitUntilCached(t, cache, 1)
		})
	}
}

func TestOutageAndRecoveryAreLoggedOnce(t *testing.T) {
	t.Parallel()
	server, log := testenv.StartRedis(t), &logBuffer{}
	cache := openCache(t, newDatabase(100).newConfig(server.Client()), func(cfg *rowConfig) { cfg.Logger = log.logger() })
	for outages := 1; outages <= 2; outages++ {
		server.Kill()
		for id := 1; id <= 100; id++ {
			mustSaveRow(t, cache, id)
		}
		failures := cache.Stats().RedisErrors
		waitUntil(t, func() bool { return cache.Stats().RedisErrors > failures }, "a probe must also fail")
		server.Restart()
		waitForRedisUp(t, cache)
		assert.Equal(t, outages, log.count("Redis is unavailable"))
		assert.Equal(t, outages, log.count("Redis is available again"))
		assert.Equal(t, outages, log.count("server_changed=true"))
		assert.Equal(t, 2*outages, log.count("\n"), log.text.String())
	}
}

func TestOutageIsNotTriggeredByOutOfMemory(t *testing.T) {
	t.Parallel()
	server, db, log := testenv.StartRedis(t), newDatabase(20), &logBuffer{}
	cache := openCache(t, db.newConfig(server.Client()), func(cfg *rowConfig) { cfg.Logger, cfg.StrictWrites = log.logger(), true })
	getVersion(t, cache, 1)
	getVersion(t, cache, 2)
	runRedisCommand(t, server, "CONFIG", "SET", "maxmemory", "1")

	mustSaveRow(t, cache, 2)
	for id := 3; id <= 20; id++ {
		assert.Equal(t, 1, getVersion(t, cache, id))
	}
	assert.Equal(t, 2, getVersion(t, cache, 2))
	assert.True(t, isCached(t, cache, 1))
	assert.False(t, cache.Stats().RedisDown)
	assert.Equal(t, 1, log.count("OOM"))
	assert.Equal(t, 1, log.count("\n"))
}

func TestOutageIsNotTriggeredByCPUStarvation(t *testing.T) {
	db := newDatabase(20)
	cache := openCache(t, db.newConfig(testenv.StartRedis(t).Client()), withDefaultRedisTimeout)
	waitForRedisUp(t, cache)
	before := cache.Stats().RedisErrors
	var (
		done     atomic.Bool
		spinners sync.WaitGroup
	)
	defer spinners.Wait()
	defer done.Store(true)
	// With 10 ms time slices, a runnable goroutine waits longer than the Redis timeout.
	for range 30 * runtime.GOMAXPROCS(0) {
		spinners.Go(func() {
			for !done.Load() { //nolint:revive // it spins
			}
		})
	}
	assert.Equal(t, 1, getVersion(t, cache, 1))
	assert.True(t, isCached(t, cache, 1))
	assert.Equal(t, before, cache.Stats().RedisErrors)
}

// Each read transfers 200 MB. RedisTimeout is longer than the default because a loaded
// machine can starve Redis of CPU.
func TestOutageIsNotTriggeredByLargeBatch(t *testing.T) {
	server, value, keys := testenv.StartRedis(t), make([]byte, 1_000_000), make([]int, 200)
	for i := range keys {
		keys[i] = i
	}
	// Each cache is new, so it has no estimate of the value size.
	read := func() levee.Stats {
		cache := openCache(t, levee.Config[int, []byte]{
			Name: "blob", Redis: server.Client(), TTL: time.Hour, RedisTimeout: 4 * defaultRedisTimeout,
			Read: levee.ReadThrough(loader.Func(func(context.Context, int) ([]byte, error) { return value, nil })),
		})
		values, err := cache.GetMany(t.Context(), keys)
		require.NoError(t, err)
		require.Equal(t, len(keys), len(values))
		return cache.Stats()
	}
	// On a loaded machine the leases can expire before 200 MB are stored.
	var hits uint64
	for attempts := 0; hits == 0 && attempts < 10; attempts++ {
		stats := read()
		require.Zero(t, stats.RedisErrors)
		hits = stats.RedisHits
	}
	assert.Positive(t, hits)
}
