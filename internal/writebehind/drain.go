package writebehind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/wait"
)

// drainErrorTimeout is how long a drain tolerates Redis errors, and Close database errors.
const drainErrorTimeout = 3 * time.Second

var errNoProgress = errors.New("flush made no progress")

// Drain flushes until every change accepted so far, by any process, is written or
// dead-lettered. It reports a data loss that no earlier Drain has reported.
func (w *Writer) Drain(ctx context.Context) error {
	f := w.flusher
	reportedCount := f.reportedLossCount.Load()
	if err := f.drain(ctx, func(int) bool { return false }); err != nil {
		return err
	}
	if lossCount := f.queue.lossCount.Load(); lossCount > reportedCount {
		f.reportedLossCount.Store(lossCount)
		return errDataLoss
	}
	return nil
}

// close drains while that makes progress, and then stops the flusher. It reports any data
// loss since the flusher started.
func (f *flusher) close(ctx context.Context) (err error) {
	defer f.goroutines.Wait()
	defer f.stop()
	close(f.closing)
	q := f.queue
	// A Redis error is ignored if no change is known to be waiting.
	if stats, readErr := q.ReadStats(ctx); readErr == nil || !stats.IsDrained {
		err = f.drain(ctx, f.newStallDetector())
	}
	if q.Stats().IsDrained {
		err = nil
	}
	if q.lossCount.Load() > 0 {
		return errors.Join(err, errDataLoss)
	}
	return err
}

// newStallDetector returns a function that reports whether a drain has stopped making progress.
func (f *flusher) newStallDetector() func(remainingCount int) bool {
	var (
		progressAt, firstErrorAt time.Duration
		lastRemainingCount       int
		flushedCount, errorCount uint64
	)
	return func(remainingCount int) bool {
		if progressAt == 0 || remainingCount < lastRemainingCount || f.flushedCount.Load() > flushedCount {
			progressAt, firstErrorAt, lastRemainingCount = clock.Now(), 0, remainingCount
			flushedCount, errorCount = f.flushedCount.Load(), f.writeErrorCount.Load()
		}
		if f.writeErrorCount.Load() > errorCount {
			firstErrorAt = cmp.Or(firstErrorAt, clock.Now())
			return clock.Now()-firstErrorAt > drainErrorTimeout
		}
		// Allow for a crashed process's lease to expire, and for one slow Write.
		return clock.Now()-progressAt-leaseTTL > f.cfg.Timeout
	}
}

func (f *flusher) drain(ctx context.Context, isStalled func(remainingCount int) bool) error {
	q, failedRetryCycles := f.queue, f.failedRetryCycles.Load()
	remainingCount := q.Stats().Waiting
	if err := ctx.Err(); err != nil {
		return newPendingError(remainingCount, err)
	}
	f.activeDrains.Add(1)
	defer f.activeDrains.Add(-1)
	f.wakeup.Send()

	b := barrier{positions: q.lastPositions()}
	pollBackoff := wait.Backoff{Min: time.Millisecond, Max: 50 * time.Millisecond}
	for lastReplyAt := clock.Now(); ; {
		count, err := q.countWaitingBefore(ctx, &b)
		switch {
		case f.lifecycleCtx.Err() != nil:
			return errs.ErrClosed
		case err != nil:
			if clock.Now()-lastReplyAt > drainErrorTimeout {
				return newPendingError(remainingCount, err)
			}
		case count == 0:
			f.waitForRetries(ctx, failedRetryCycles)
			return nil
		case isStalled(count):
			return newPendingError(count, errNoProgress)
		default:
			remainingCount, lastReplyAt = count, clock.Now()
		}
		if err := wait.Sleep(ctx, pollBackoff.Next()); err != nil {
			return newPendingError(remainingCount, err)
		}
	}
}

func newPendingError(remainingCount int, cause error) error {
	return fmt.Errorf("%w: %d write-behind changes are still queued: %w", errs.ErrPending, remainingCount, cause)
}

// waitForRetries lets this process retry the failed changes that are due, such as those that
// another application version could not decode. It returns once none is due, or
// f.failedRetryCycles exceeds initialFailedCycles. It also updates Stats.
func (f *flusher) waitForRetries(ctx context.Context, initialFailedCycles int64) {
	for deadline := clock.Now() + drainErrorTimeout; clock.Now() < deadline; f.wakeup.Send() {
		statuses, _ := f.queue.readStatuses(ctx)
		isRetryDue := slices.ContainsFunc(statuses, func(s partitionStatus) bool { return s.retryableCount > 0 })
		if !isRetryDue || f.failedRetryCycles.Load() > initialFailedCycles {
			return
		}
		if wait.Sleep(ctx, contendedPollInterval) != nil {
			return
		}
	}
}

// A barrier separates the changes accepted before a drain from later ones.
type barrier struct {
	versions  [partitionCount]string           // the last ones issued; set on first use
	positions [partitionCount][]streamPosition // of this process's last batches
}

// countWaitingBefore counts the keys with a waiting change from before b. The queue may be
// empty because of a data loss, so it returns 0 only once b.positions are acknowledged.
func (q *Queue) countWaitingBefore(ctx context.Context, b *barrier) (keyCount int, err error) {
	replies := q.runOnEachPartition(ctx, func(i int, p *partition) conn.Call {
		return conn.Call{Script: barrierScript, Keys: []string{p.indexKey, p.clockKey}, Args: []any{b.versions[i]}}
	})
	for i, reply := range replies {
		err = cmp.Or(err, reply.Err)
		if fields, ok := reply.Value.([]any); ok {
			b.versions[i] = fields[0].(string)
			keyCount += int(fields[1].(int64))
		}
	}
	if err != nil || keyCount > 0 {
		return keyCount, err
	}
	stats, err := q.ReadStats(ctx)
	if err != nil {
		return 0, err
	}
	for i := range q.partitions {
		if !q.partitions[i].journal.isAcknowledged(b.positions[i]) {
			keyCount = max(stats.Waiting, 1)
		}
	}
	return keyCount, q.recoverLostChanges(ctx)
}
