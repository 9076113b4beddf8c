package load

import (
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/levee-cache/levee/internal/clock"
)

const (
	// maxBatchWait is the longest that a miss waits for the batch ahead of it.
	maxBatchWait = 5 * time.Millisecond
	// minQueryLatency is less than any query over a network takes.
	minQueryLatency = 250 * time.Microsecond
)

// A missBatcher merges the misses of concurrent callers by group commit. Unlike a
// batch.Batcher, it starts the next batch after maxBatchWait even if the last is still running.
type missBatcher struct {
	loadBatch func([]*flight)

	mu    sync.Mutex
	queue []*flight
	// generation identifies the runBatches call that may take the queue. There is one if active.
	generation uint64
	active     bool
}

func (b *missBatcher) add(flights []*flight) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queue = append(b.queue, flights...)
	if !b.active {
		b.active = true
		go b.runBatches(b.generation)
	}
}

func (b *missBatcher) isActive() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.active
}

// runBatches loads batches until the queue is empty or a takeover timer replaces it.
func (b *missBatcher) runBatches(generation uint64) {
	for ; ; generation++ {
		runtime.Gosched() // callers woken by one Redis reply are about to miss together
		flights := b.takeQueue(generation)
		if len(flights) == 0 {
			return
		}
		next := generation + 1
		takeoverTimer := time.AfterFunc(maxBatchWait, func() { b.runBatches(next) })
		b.loadBatch(flights)
		takeoverTimer.Stop()
	}
}

// takeQueue succeeds once for each generation, which a finished batch and its takeover
// timer both attempt.
func (b *missBatcher) takeQueue(generation uint64) (flights []*flight) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if generation != b.generation {
		return nil
	}
	b.generation++
	flights, b.queue = b.queue, nil
	b.active = len(flights) > 0
	return flights
}

// isMergeable reports whether read's misses can share a call with other callers' misses. A
// call has one context, so reads that contribute to it cannot.
func (l *Loader) isMergeable(read *Read) bool {
	return read.parent == nil && l.cfg.LoadContext == nil && read.Purpose != Audit
}

// canJoinBatch reports whether batches that read's misses can join are running. Such a
// miss does not wait for a write marker. If it did, the p99 latency of the benchmark
// target/postgres would be 70% higher.
func (l *Loader) canJoinBatch(read *Read) bool {
	return read.Purpose == Get && read.Load == nil && read.Scope == "" && l.isMergeable(read) && l.batcher.isActive()
}

// loadMerged loads the flights of many reads, with one scope in each call. It returns when
// the next batch should start.
func (l *Loader) loadMerged(flights []*flight) {
	byScope := map[string][]*flight{"": flights}
	if flights[0].read.Scope != "" {
		byScope = map[string][]*flight{}
		for _, f := range flights {
			byScope[f.read.Scope] = append(byScope[f.read.Scope], f)
		}
	}
	var first *call
	for _, flights := range byScope {
		for batch := range slices.Chunk(flights, l.maxBatch) {
			if c := l.newCall(batch); first == nil {
				first = c
			} else {
				go c.run()
			}
		}
	}
	var flightDone <-chan struct{}
	f, start := first.loads[0].flight, clock.Now()
	f.withLock(func() { flightDone = f.getOrCreateDoneChannelLocked() })
	first.run()
	// The callers that just got results submit their next misses within one Redis round
	// trip. If a query takes longer than that, the next batch waits for them. Without
	// that, the benchmark target/postgres is 26% slower and makes 38% more queries.
	if l.cfg.Conn != nil && clock.Now()-start > max(l.cfg.Conn.RTT(), minQueryLatency) {
		<-flightDone
	}
}
