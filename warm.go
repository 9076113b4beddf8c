package levee

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/load"
	"github.com/levee-cache/levee/internal/wait"
)

// WarmConfig configures [Cache.Warm]. The zero value is valid.
type WarmConfig struct {
	// BatchSize is the number of keys that are read and loaded together. Default 500.
	BatchSize int
	// PerSecond is the maximum number of keys per second. Default no limit.
	PerSecond float64
	// Progress, if set, is called after each batch with the running totals.
	Progress func(WarmProgress)
}

// WarmProgress counts the keys that a warm-up has processed.
type WarmProgress struct {
	Keys   int // the total
	Loaded int // those that were not already cached
	Failed int
}

const (
	// warmRetryTimeout is how long a warm-up retries keys that the guards reject.
	warmRetryTimeout  = 30 * time.Second
	warmRetryInterval = 50 * time.Millisecond
	// warmMaxSecondDelay bounds the wait for keys that are deferred a second time.
	warmMaxSecondDelay = time.Second
)

// Warm loads the keys that are not cached, one batch at a time. Each is loaded like a
// miss: through the guards, with a jittered TTL, and never over a newer write. When a
// limiter rejects loads, Warm slows down. A key that was just invalidated is loaded last,
// after its guard.DoubleDelete delay.
//
// It stops at an error from keys, or when Redis is unavailable. It continues past keys
// that fail to load, and returns their errors at the end.
func (c *Cache[K, V]) Warm(ctx context.Context, keys iter.Seq2[K, error], cfg WarmConfig) (err error) {
	switch {
	case c.closed.Load():
		return ErrClosed
	case c.cfg.Read == nil:
		return errors.New("levee: Config.Read is nil: set it to use Warm")
	case optionsFromContext(ctx).isDirect():
		return errors.New("levee: nothing is stored under Tx or Bypass: call Warm outside them")
	case cfg.BatchSize < 0 || !(cfg.PerSecond >= 0):
		return fmt.Errorf("levee: WarmConfig.BatchSize (%d) and PerSecond (%v) must be positive, or 0 for their defaults", cfg.BatchSize, cfg.PerSecond)
	}
	defer errs.Recover(&err)
	batchSize, limiter := cmp.Or(cfg.BatchSize, 500), rate.NewLimiter(rate.Inf, 0)
	if cfg.PerSecond > 0 {
		batchSize = int(min(float64(batchSize), max(cfg.PerSecond, 1))) // at most one second's keys
		limiter = rate.NewLimiter(rate.Limit(cfg.PerSecond), batchSize)
	}
	scope, err := c.resolveScope(ctx)
	if err != nil {
		return err
	}
	w := &warmup[K, V]{cache: c, scope: scope}
	for batch, err := range chunkKeys(keys, batchSize, c.records.Keys.Clone) {
		if err == nil {
			err = wait.Sleep(ctx, limiter.ReserveN(time.Now(), len(batch)).Delay())
		}
		if err == nil {
			err = w.loadBatch(ctx, batch, load.Warm)
		}
		if err == nil && len(w.deferredKeys) >= batchSize {
			err = w.loadDeferred(ctx)
		}
		if err != nil {
			return errors.Join(err, w.failures.Err())
		}
		w.reportProgress(len(batch), cfg.Progress)
	}
	if len(w.deferredKeys) > 0 {
		err = w.loadDeferred(ctx)
		w.reportProgress(0, cfg.Progress)
	}
	return errors.Join(err, w.failures.Err())
}

// A warmup is the state of one call to Warm.
type warmup[K comparable, V any] struct {
	cache    *Cache[K, V]
	scope    string
	failures errs.Collector
	progress WarmProgress
	// deferredKeys have pending double deletes, the last of which is at deferredUntil.
	deferredKeys  []K
	deferredUntil time.Duration
}

func (w *warmup[K, V]) reportProgress(keyCount int, callback func(WarmProgress)) {
	w.progress.Keys += keyCount
	w.progress.Failed = w.failures.Count()
	if callback != nil {
		callback(w.progress)
	}
}

// loadDeferred allows the keys to be deferred once more, because a Clear's message can
// extend its double-delete deadline slightly.
func (w *warmup[K, V]) loadDeferred(ctx context.Context) error {
	if err := w.retryDeferred(ctx, clock.MaxDuration, load.Warm); err != nil || len(w.deferredKeys) == 0 {
		return err
	}
	return w.retryDeferred(ctx, warmMaxSecondDelay, load.Get)
}

func (w *warmup[K, V]) retryDeferred(ctx context.Context, maxDelay time.Duration, purpose load.Purpose) error {
	keys := w.deferredKeys
	w.deferredKeys = nil
	if err := wait.Sleep(ctx, min(w.deferredUntil-clock.Now(), maxDelay)); err != nil {
		return err
	}
	return w.loadBatch(ctx, keys, purpose)
}

// loadBatch loads the keys that are not cached. Its error ends the warm-up.
func (w *warmup[K, V]) loadBatch(ctx context.Context, keys []K, purpose load.Purpose) error {
	for lastProgressAt := clock.Now(); ; {
		loadedBefore := w.progress.Loaded
		var rejected []K
		for window := range slices.Chunk(keys, w.cache.loader.WindowSize()) {
			rejectedInWindow, err := w.loadWindow(ctx, window, purpose)
			if err != nil {
				return err
			}
			rejected = append(rejected, rejectedInWindow...)
		}
		if w.progress.Loaded > loadedBefore {
			lastProgressAt = clock.Now()
		}
		if len(rejected) == 0 {
			return nil
		}
		if clock.Now()-lastProgressAt >= warmRetryTimeout {
			return fmt.Errorf("%w: the guards have rejected Warm's loads for %v", ErrOverloaded, warmRetryTimeout)
		}
		if err := wait.Sleep(ctx, warmRetryInterval); err != nil {
			return err
		}
		keys = rejected
	}
}

func (w *warmup[K, V]) loadWindow(ctx context.Context, keys []K, purpose load.Purpose) (rejected []K, err error) {
	misses, err := w.findMisses(ctx, keys)
	if len(misses) > 0 {
		w.cache.loader.Resolve(ctx, &load.Read{Purpose: purpose, Scope: w.scope}, misses...)
	}
	for _, miss := range misses {
		switch loadErr := miss.Result.Err; {
		case loadErr == nil:
			w.progress.Loaded++
		case errors.Is(loadErr, load.ErrRetry):
			w.deferredKeys = append(w.deferredKeys, miss.Key.(K))
			w.deferredUntil = max(w.deferredUntil, clock.Now()+miss.Result.RetryAfter+time.Millisecond)
		case errors.Is(loadErr, ErrOverloaded):
			rejected = append(rejected, miss.Key.(K))
		case errors.Is(loadErr, ErrClosed), ctx.Err() != nil:
			err = loadErr
		default:
			w.failures.Add(loadErr)
		}
	}
	return rejected, err
}

// findMisses returns the keys that the store lacks, and the first error of reading it. It
// ignores the local tier, and decodes no value.
func (w *warmup[K, V]) findMisses(ctx context.Context, keys []K) (misses []*load.Miss, err error) {
	c := w.cache
	var list snapshotList[K]
	for _, key := range keys {
		k := entryKey[K]{key: key, scope: w.scope}
		if err := cmp.Or(c.formatRedisKey(&k), ctx.Err()); err != nil {
			w.failures.Add(err)
		} else {
			list.add(k, len(keys))
		}
	}
	readSnapshots := c.store.GetMany
	if c.shouldAcquireOnRead() {
		readSnapshots = c.store.GetOrAcquireMany
	}
	for i, snapshot := range list.read(ctx, readSnapshots) {
		err = cmp.Or(err, snapshot.Err)
		if snapshot.Err == nil && !snapshot.IsServable() {
			misses = append(misses, &load.Miss{Key: list.keys[i], Snapshot: *snapshot})
		}
	}
	return misses, cmp.Or(err, ctx.Err())
}

// chunkKeys yields slices of up to size keys. Each is valid until the next is yielded.
func chunkKeys[K any](keys iter.Seq2[K, error], size int, clone func(K) K) iter.Seq2[[]K, error] {
	return func(yield func([]K, error) bool) {
		var batch []K
		for key, err := range keys {
			if err != nil {
				if len(batch) == 0 || yield(batch, nil) {
					yield(nil, err)
				}
				return
			}
			batch = append(batch, clone(key)) // the iterator may reuse the key's memory
			if len(batch) == size {
				if !yield(batch, nil) {
					return
				}
				batch = batch[:0]
			}
		}
		if len(batch) > 0 {
			yield(batch, nil)
		}
	}
}
