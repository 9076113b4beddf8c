package store

import (
	"context"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee-cache/levee/internal/wait"
)

const (
	// RetryQueueCapacity and retryQueueBytes bound the retry queue while Redis is failing.
	// Above either, its keys are replaced by one request to clear the whole cache.
	RetryQueueCapacity = 100_000
	retryQueueBytes    = 32 << 20
	// canceledCallerFactor multiplies both bounds for keys that were queued only because
	// their caller's context was done.
	canceledCallerFactor = 50

	retryInterval = 50 * time.Millisecond
)

// An invalidator applies the retry queue's items.
type invalidator interface {
	retryInvalidations(ctx context.Context, targets []target) (failed []target)
	retryClear(ctx context.Context, prefix string) error
}

// A pendingInvalidation is the latest failed invalidation of a key.
type pendingInvalidation struct {
	sequence uint64
	token    string
}

// A retryQueue holds the invalidations that have not reached Redis, and retries them
// until they do. It is safe for concurrent use.
type retryQueue struct {
	logger *slog.Logger
	size   atomic.Int64 // len(keys) + len(clears)
	added  wait.Signal

	mu     sync.RWMutex
	keys   map[string]pendingInvalidation
	clears map[string]uint64 // key prefix → sequence
	// overflowPrefix is not empty while a clear of it replaces keys that were dropped.
	overflowPrefix string
	bytes          int
	sequence       uint64
}

func newRetryQueue(logger *slog.Logger) *retryQueue {
	return &retryQueue{logger: logger, added: wait.NewSignal(), keys: map[string]pendingInvalidation{}, clears: map[string]uint64{}}
}

func (q *retryQueue) len() int { return int(q.size.Load()) }

// contains reports whether Redis may still hold a stale value for key.
func (q *retryQueue) contains(key string) bool {
	if q.size.Load() == 0 {
		return false
	}
	q.mu.RLock()
	defer q.mu.RUnlock()
	if _, pending := q.keys[key]; pending || q.overflowPrefix != "" {
		return true
	}
	for prefix := range q.clears {
		if strings.HasPrefix(key, prefix) {
			return true
		}
	}
	return false
}

// add queues targets. If the queue then exceeds capacityFactor times its bounds, a clear
// of getCachePrefix replaces its contents.
func (q *retryQueue) add(targets []target, capacityFactor int, cachePrefix string) {
	q.update(func() {
		q.sequence++
		for _, t := range targets {
			if _, pending := q.keys[t.key]; !pending {
				q.bytes += len(t.key)
			}
			q.keys[t.key] = pendingInvalidation{q.sequence, t.token}
		}
		if len(q.keys) <= capacityFactor*RetryQueueCapacity && q.bytes/capacityFactor <= retryQueueBytes {
			return
		}
		if q.overflowPrefix == "" {
			q.logger.Warn("levee: too many invalidations are pending, so the cache will be cleared instead")
		}
		q.keys, q.bytes = map[string]pendingInvalidation{}, 0
		q.clears, q.overflowPrefix = map[string]uint64{cachePrefix: q.sequence}, cachePrefix
	})
}

func (q *retryQueue) addClear(prefix string) {
	q.update(func() {
		q.sequence++
		q.clears[prefix] = q.sequence
	})
}

func (q *retryQueue) update(fn func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	fn()
	q.size.Store(int64(len(q.keys) + len(q.clears)))
	q.added.Send()
}

// run flushes the queue until ctx is done.
func (q *retryQueue) run(ctx context.Context, invalidator invalidator) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-q.added:
		}
		for q.len() > 0 && ctx.Err() == nil {
			if !q.flushOnce(ctx, invalidator) {
				_ = wait.Sleep(ctx, retryInterval) // the loop checks ctx
			}
		}
	}
}

// flushOnce retries one chunk of keys and every clear. Map iteration starts at a random
// key, so one failed node does not block the keys of the others.
func (q *retryQueue) flushOnce(ctx context.Context, invalidator invalidator) (madeProgress bool) {
	q.mu.RLock()
	sequence, clears := q.sequence, maps.Clone(q.clears)
	var targets []target
	for key, pending := range q.keys {
		targets = append(targets, target{key: key, token: pending.token})
		if len(targets) == chunkSize {
			break
		}
	}
	q.mu.RUnlock()

	failed := map[string]bool{}
	for _, t := range invalidator.retryInvalidations(ctx, targets) {
		failed[t.key] = true
	}
	maps.DeleteFunc(clears, func(prefix string, _ uint64) bool { return invalidator.retryClear(ctx, prefix) != nil })
	// An item with a higher sequence was added again for a later write, so it stays.
	q.update(func() {
		for _, t := range targets {
			if pending, ok := q.keys[t.key]; ok && !failed[t.key] && pending.sequence <= sequence {
				delete(q.keys, t.key)
				q.bytes -= len(t.key)
			}
		}
		for prefix := range clears {
			if q.clears[prefix] <= sequence {
				delete(q.clears, prefix)
			}
		}
		if q.clears[q.overflowPrefix] == 0 {
			q.overflowPrefix = ""
		}
		if len(q.keys) == 0 {
			q.keys = map[string]pendingInvalidation{} // a map never shrinks
		}
	})
	return len(failed) < len(targets) || len(clears) > 0
}
