package levee

import (
	"context"
	"errors"
	"iter"
)

// ErrRejected is for the function passed to [WriteBehind] to wrap when a change in
// the batch is invalid, as with a constraint violation. That change is then moved to
// the failed list immediately, even if no other write shows that the database is healthy.
var ErrRejected = errRejected

// A FailedChange is a write-behind change in the failed (dead-letter) list. Reads
// still return it, and it is retried with a backoff of up to a minute, until
// it is written, discarded, or superseded by a newer change to its key.
type FailedChange[K comparable, V any] struct {
	// Change has no Value if this application version cannot decode all of it.
	Change[K, V]
	// Err has the text of the last error, which may come from another process.
	Err error

	cache *Cache[K, V]
	id    string
}

// Failed lists the write-behind changes that any process has moved to the failed list.
// It stops at the first error. Changes may be retried and discarded during the iteration.
func (c *Cache[K, V]) Failed(ctx context.Context) iter.Seq2[FailedChange[K, V], error] {
	return func(yield func(FailedChange[K, V], error) bool) {
		if c.closed.Load() {
			yield(FailedChange[K, V]{}, ErrClosed)
			return
		}
		if c.queue == nil {
			return
		}
		for stored, err := range c.queue.Failed(ctx) {
			var failed FailedChange[K, V]
			if err == nil {
				failed = FailedChange[K, V]{Err: errors.New(stored.Failure), cache: c, id: stored.ID}
				failed.Change, _ = c.queue.decodeChange(stored) // it returns what it can decode
			}
			if !yield(failed, err) {
				return
			}
		}
	}
}

// Retry queues the change again, and [Cache.Drain] waits for the result. It does
// nothing if the change is no longer in the failed list.
func (f FailedChange[K, V]) Retry(ctx context.Context) error {
	if err := f.checkOpen(); err != nil {
		return err
	}
	return f.cache.queue.Retry(ctx, f.id, f.Version)
}

// Discard deletes the change, together with any earlier ones that it superseded,
// so reads return the database's row. It does nothing if the change is no longer
// in the failed list.
func (f FailedChange[K, V]) Discard(ctx context.Context) error {
	if err := f.checkOpen(); err != nil {
		return err
	}
	return f.cache.queue.Discard(ctx, f.id, f.Version)
}

func (f FailedChange[K, V]) checkOpen() error {
	switch {
	case f.cache == nil:
		return errors.New("levee: this FailedChange did not come from Cache.Failed")
	case f.cache.closed.Load():
		return ErrClosed
	}
	return nil
}
