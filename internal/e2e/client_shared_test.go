package e2e

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/levee-cache/levee/internal/testenv"
)

// openCaches returns count caches with distinct names on one client.
func openCaches(t *testing.T, count int, cfg rowConfig, edits ...func(*rowConfig)) (caches []*rowCache) {
	for i := range count {
		cfg.Name = "row" + strconv.Itoa(i)
		caches = append(caches, openCache(t, cfg, edits...))
	}
	return caches
}

func TestSharedClientTimesOutOnceForAllCaches(t *testing.T) {
	t.Parallel()
	const count, timeout = 40, 500 * time.Millisecond
	server, db := testenv.StartRedis(t), newDatabase(1)
	withTimeout := func(cfg *rowConfig) { cfg.RedisTimeout = timeout }
	running := openCaches(t, count, db.newConfig(server.Client()), withTimeout)
	waitForRedisUp(t, running...)
	server.Suspend()

	var late []*rowCache
	assert.Less(t, measureDuration(func() {
		for _, cache := range running {
			assert.Equal(t, 1, getVersion(t, cache, 1))
		}
	}), count*timeout/4)
	assert.Less(t, measureDuration(func() { late = openCaches(t, count, db.newConfig(server.Client()), withTimeout) }), count*timeout/4)

	server.Resume()
	for _, cache := range late {
		waitUntilCached(t, cache, 1)
	}
}

func TestSharedClientBatchesUnderHighLatency(t *testing.T) {
	t.Parallel()
	proxy, db := testenv.NewProxy(t, testenv.StartRedis(t).Addr), newDatabase(1)
	client := redis.NewClient(&redis.Options{Addr: proxy.Addr, PoolSize: 10})
	t.Cleanup(func() { _ = client.Close() })
	caches := openCaches(t, 50, db.newConfig(client))
	for _, cache := range caches {
		waitUntilCached(t, cache, 1)
	}
	proxy.SetLatency(20 * time.Millisecond)
	loads, before := db.callCount.Load(), client.PoolStats()

	const readsEach = 10
	var readers sync.WaitGroup
	for _, cache := range caches {
		readers.Go(func() {
			for range readsEach {
				assertResult(t, 1, getAsync(t.Context(), cache, 1))
			}
		})
	}
	readers.Wait()
	assert.Equal(t, loads, db.callCount.Load())
	assert.Less(t, int(client.PoolStats().Hits-before.Hits), len(caches)*readsEach/2, "round trips are shared")
}

func TestSharedClientSendsFewCommandsWhenIdle(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	var commands atomic.Int64
	router := testenv.NewRouter(t, func(testenv.Command) string {
		commands.Add(1)
		return server.Addr
	})
	openCaches(t, 50, newDatabase(1).newConfig(router.Client()))

	start, before := time.Now(), commands.Load()
	waitUntil(t, func() bool { return commands.Load() >= before+3 })
	assert.Greater(t, time.Since(start), time.Second)
}

func TestNonComparableClientWrapperIsSupported(t *testing.T) {
	t.Parallel()
	type wrapper struct {
		*redis.Client
		labels []string
	}
	server := testenv.StartRedis(t)
	assertEndpointWorks(t, func() redis.UniversalClient { return wrapper{server.Client(), []string{"cache"}} })
}
