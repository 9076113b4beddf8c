package levee

// Write-behind is write-through to a queue in Redis, with a lookup in that queue before
// every load, and a flusher in every process.
//
//	Save ───── enqueue and cache            Get ─ miss ─ in the queue? ─ loader
//	                 │                                        │
//	                 └──── the latest change of each key ─────┘
//	                                     │
//	                    lease ─ fetch ─ write ─ acknowledge
//
// Durability: a change leaves the queue only after the database has it, so another flusher
// repeats the batch of one that crashes, and delivery is at least once. An acknowledgement
// names the version that was written, so a change made during the flush stays queued. The
// queue has no TTL, and New rejects a Redis that could evict it. If a failover or restart
// loses a change, the process that saved it replays it.
//
// Reads: a change is always in the queue, in the database or in both, and a load checks
// them in that order.
//
// Ordering: Redis issues a change's version before it is sent, and rejects one that is not
// above the key's last, so a delayed or duplicated command cannot undo a later Save.
// Versions follow the server's clock and never decrease. A lease prevents two flushers from
// writing one key concurrently.
//
// Failures: a failed batch is bisected only while some other change can be written, and a
// change is moved to the failed list only if it keeps failing between such successes. An
// outage therefore moves none. A failed change is still stored, read and retried.
//
// A lease cannot stop a write that is in flight when its flusher is suspended or killed,
// and that commits late. Comparing Change.Version in the database does.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee/internal/codec"
)

// WriteBehind makes Save and Destroy return once the change is queued in Redis,
// after which every process reads it. Changes to one key coalesce, and any process
// with this cache passes them to write in batches.
//
// write gets each key at most once in a batch, and may get a change again, so it
// must be idempotent. It should be one statement or transaction that skips rows
// whose stored version is not below Change.Version. Errors are retried
// indefinitely. A change that keeps failing while others succeed is moved to the
// failed list: see [Cache.Failed].
//
// Save and Destroy return [ErrOverloaded] if the queue is full, and
// [ErrUnavailable] if it cannot be reached, as do reads that miss. The cache owns
// its records: call [Cache.Drain] before changing them in any other way.
func WriteBehind[K comparable, V any](write func(context.Context, []Change[K, V]) error, cfg WriteBehindConfig) WriteStrategy[K, V] {
	cfg.Interval = cmp.Or(cfg.Interval, 100*time.Millisecond)
	cfg.BatchSize = cmp.Or(cfg.BatchSize, 500)
	cfg.MaxPending = cmp.Or(cfg.MaxPending, 1_000_000)
	cfg.Timeout = cmp.Or(cfg.Timeout, 10*time.Second)
	return writeBehind[K, V]{write, cfg}
}

// WriteBehindConfig configures [WriteBehind]. The zero value is valid.
type WriteBehindConfig struct {
	// Interval is how long a change waits for its batch to fill. Default 100 ms.
	Interval time.Duration
	// BatchSize is the maximum number of changes in one call. A full batch is written
	// without waiting. A batch is also limited to about 16 MiB. Default 500.
	BatchSize int
	// MaxPending is how many keys may be waiting or failed before changes to other
	// keys are rejected. Concurrent Saves can exceed it slightly. Default 1,000,000.
	MaxPending int
	// Timeout bounds each call to the writer. One that hangs while other changes
	// wait, as on a locked row, is canceled sooner. Default 10 s.
	Timeout time.Duration
	// Queue is the Redis that holds the queue, and must be the same in every
	// process. The cache never closes it. Default Config.Redis.
	Queue redis.UniversalClient
	// AllowVolatile accepts a Redis that can evict the queue, or that has neither
	// AOF nor a replica. Accepted changes can then be lost.
	AllowVolatile bool
}

// Drain returns once every change accepted before the call, by any process, is
// in the database or listed by [Cache.Failed]. It waits through a database outage. If
// ctx is done, or Redis stays unreachable for three seconds, the error matches
// [ErrPending] and the cause. If Redis has lost changes of this process that could
// not be replayed, the next Drain returns an error. Without [WriteBehind] there
// is nothing to wait for.
func (c *Cache[K, V]) Drain(ctx context.Context) error {
	switch {
	case c.closed.Load():
		return ErrClosed
	case c.queue == nil:
		return nil
	}
	return c.queue.Drain(ctx)
}

// A writeBehind is only configuration, which any number of caches may share. New
// creates a queue from it.
type writeBehind[K comparable, V any] struct {
	write func(context.Context, []Change[K, V]) error
	WriteBehindConfig
}

var errWriteBehindInTx = errors.New("levee: a write-behind change cannot be rolled back, so it is rejected inside Tx: make it after Tx returns")

var errWriteBehindWrapped = errors.New("WriteBehind works only as Config.Write itself: wrap its function instead of the strategy")

func (writeBehind[K, V]) Write(context.Context, Change[K, V]) (saved V, cache bool, err error) {
	return saved, false, fmt.Errorf("levee: %w", errWriteBehindWrapped)
}

func (s writeBehind[K, V]) validate() error {
	switch {
	case s.write == nil:
		return errors.New("WriteBehind's function must not be nil")
	case s.Interval < time.Millisecond:
		return fmt.Errorf("WriteBehindConfig.Interval must be at least 1ms, or 0 for the default, got %v", s.Interval)
	case s.Timeout < time.Millisecond:
		return fmt.Errorf("WriteBehindConfig.Timeout must be at least 1ms, or 0 for the default, got %v", s.Timeout)
	case s.BatchSize < 0:
		return fmt.Errorf("WriteBehindConfig.BatchSize must be positive, or 0 for the default, got %d", s.BatchSize)
	case s.MaxPending < 0:
		return fmt.Errorf("WriteBehindConfig.MaxPending must be positive, or 0 for the default, got %d", s.MaxPending)
	case s.Queue != nil && codec.IsNil(s.Queue):
		return errors.New("WriteBehindConfig.Queue must not be a nil pointer: set a client, or leave the field unset")
	}
	return nil
}
