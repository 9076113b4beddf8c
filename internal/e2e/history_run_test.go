package e2e

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee"
)

// A historySetup configures the caches of one run.
type historySetup struct {
	WriteThrough, Batch, Tags                 bool
	RefreshAhead, LogicalExpiry, StaleIfError bool
	Index, Scope, NoDoubleDelete              bool
	Local                                     bool // in every other process, starting with the first
	TTL                                       time.Duration
	// Caches is the number of caches per process, which share its client and partition the
	// rows. The default is 1.
	Caches int
	// Workers is the number of worker goroutines per process. The default is 8.
	Workers int
	// Faulty is set if the run injects Redis faults.
	Faulty bool
}

// A historyProcess simulates one process, with its own client.
type historyProcess struct {
	caches []historyCache
	local  bool

	mu      sync.Mutex
	pending []historyWrite // writes that returned ErrPending
}

type historyCache struct {
	*rowCache
	index *levee.Index[int, int, row] // nil without historySetup.Index
}

// countHits returns the Redis hits and the total hits of all caches of p.
func (p *historyProcess) countHits() (redisHits, totalHits uint64) {
	for _, cache := range p.caches {
		stats := cache.Stats()
		redisHits += stats.RedisHits
		totalHits += stats.RedisHits + stats.LocalHits
	}
	return redisHits, totalHits
}

// historyTotals accumulates counters over any number of runs.
type historyTotals struct {
	operations, reads, hits, writes, pending, faults, stale atomic.Int64
}

// A historyRun runs concurrent readers and writers against one model. The seed
// determines each worker's operations; their interleaving is nondeterministic.
type historyRun struct {
	historySetup
	t            *testing.T
	seed         uint64
	model        historyModel
	processes    []*historyProcess
	totals       *historyTotals
	writeLock    sync.RWMutex // write-locked to pause all writes
	staleAllowed atomic.Bool  // set while Redis may have lost writes
	stop         func()
}

// startHistory starts a process for each of clients. If admin is not nil, it also
// evicts keys through admin.
func startHistory(t *testing.T, setup historySetup, seed uint64, totals *historyTotals, admin redis.UniversalClient, clients ...redis.UniversalClient) *historyRun {
	h := &historyRun{historySetup: setup, t: t, seed: seed, totals: totals}
	h.Caches = max(h.Caches, 1)
	for i, client := range clients {
		p := &historyProcess{local: setup.Local && i%2 == 0}
		for n := range h.Caches {
			p.caches = append(p.caches, h.openCache(client, n, p.local))
		}
		h.processes = append(h.processes, p)
	}
	var (
		stopped atomic.Bool
		workers sync.WaitGroup
		stream  uint64
	)
	repeat := func(step func(*rand.Rand)) {
		stream++
		random := rand.New(rand.NewPCG(seed, stream))
		workers.Go(func() {
			for !stopped.Load() {
				step(random)
			}
		})
	}
	for _, p := range h.processes {
		for range cmp.Or(setup.Workers, 8) {
			repeat(func(random *rand.Rand) { h.runOperation(p, random) })
		}
		repeat(func(*rand.Rand) { h.pollRetryQueue(p) })
	}
	if admin != nil {
		repeat(func(random *rand.Rand) { evictRandomKey(admin, random) })
	}
	h.stop = sync.OnceFunc(func() {
		stopped.Store(true)
		workers.Wait()
		for _, p := range h.processes {
			_, hits := p.countHits()
			totals.hits.Add(int64(hits))
		}
	})
	t.Cleanup(h.stop)
	return h
}

// pollRetryQueue records the pending writes of p as delivered once its retry queues
// are empty, which is stricter than the guaranteed 1 s.
func (h *historyRun) pollRetryQueue(p *historyProcess) {
	time.Sleep(5 * time.Millisecond)
	p.mu.Lock()
	defer p.mu.Unlock()
	hasPending := func(cache historyCache) bool { return cache.Stats().PendingInvalidations > 0 }
	if !slices.ContainsFunc(p.caches, hasPending) {
		for _, w := range p.pending {
			h.model.recordDelivered(w)
		}
		p.pending = nil
	}
}

// evictRandomKey simulates eviction by deleting an entry, lease, write marker or tag version.
func evictRandomKey(admin redis.UniversalClient, random *rand.Rand) {
	time.Sleep(5 * time.Millisecond)
	key := "levee:row:" + strconv.Itoa(random.IntN(historyHotRowCount))
	if random.IntN(4) == 0 {
		key = admin.RandomKey(context.Background()).Val()
	}
	admin.Del(context.Background(), key) // fails while Redis is down
}

// runWorkload returns once d has elapsed and 3000 operations have run, so that a run
// on a loaded machine still has coverage.
func (h *historyRun) runWorkload(d time.Duration) {
	targetCount := h.totals.operations.Load() + 3000
	time.Sleep(d)
	for done := h.totals.operations.Load(); done < targetCount; done = h.totals.operations.Load() {
		waitUntil(h.t, func() bool { return h.totals.operations.Load() >= min(done+300, targetCount) }, "the workers made no progress")
	}
}

// waitForRecovery waits until every process uses Redis and has no pending invalidation.
func (h *historyRun) waitForRecovery() {
	h.t.Helper()
	for _, p := range h.processes {
		for _, cache := range p.caches {
			waitForRedisUp(h.t, cache.rowCache)
		}
	}
}

func waitForRedisUp[V any](t testing.TB, caches ...*levee.Cache[int, V]) {
	t.Helper()
	for _, cache := range caches {
		waitUntil(t, func() bool {
			stats := cache.Stats()
			return !stats.RedisDown && stats.PendingInvalidations == 0
		}, "the cache did not recover")
	}
}
