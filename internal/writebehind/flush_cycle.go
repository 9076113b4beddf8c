package writebehind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/wait"
)

const (
	renewInterval = leaseTTL / 4
	// leaseSafetyTTL is how long after its last renewal a cycle is canceled, so that a
	// Write ends before its lease expires.
	leaseSafetyTTL = leaseTTL - renewInterval
	// cancelGracePeriod is how long a canceled Write has to return, and a canceled cycle
	// to send its acknowledgements.
	cancelGracePeriod = 250 * time.Millisecond
	// maxActiveWrites bounds the goroutines leaked by a Write that never returns.
	maxActiveWrites = 64
	maxBatchBytes   = 16 << 20
	maxFailureBytes = 1 << 10
)

// errSlowWrite wraps the error of a Write that timed out, as on a locked row.
var errSlowWrite = errors.New("levee: write-behind write function timed out")

// A job is a change that a cycle has fetched.
type job struct {
	Change
	decoded any   // nil once passed to Write, which may mutate it
	err     error // of the last failed Write that contained only this change
	done    bool  // it is written or dead-lettered
}

// A flushCycle writes one batch under one lease. It sends its acknowledgements at the end,
// so until then any of its changes can safely be written again.
type flushCycle struct {
	*flusher
	scoreRange scoreRange
	lease      *lease
	statuses   []partitionStatus
	ctx        context.Context // canceled before the lease can expire
	cancel     context.CancelFunc
	renewedAt  atomic.Int64 // when the last successful renewal was sent

	jobs              map[string]*job
	acks              []ack
	writtenCount      int
	lastErr           error         // of Write
	failedDuration    time.Duration // total of the calls to Write that failed
	blockingTimeout   time.Duration // how long a Write may block other changes, or 0 for the default
	hasAbandonedWrite bool          // that may still be running
}

// runCycle fetches a batch, writes what it can, and acknowledges the results.
func (f *flusher) runCycle(r scoreRange, statuses []partitionStatus) *flushCycle {
	c := &flushCycle{flusher: f, scoreRange: r, lease: f.queue.newLease(r), statuses: statuses}
	c.ctx, c.cancel = context.WithCancel(f.lifecycleCtx)
	defer c.cancel()
	c.renewedAt.Store(int64(clock.Now()))
	f.goroutines.Go(c.renewLease)
	c.writeBatch(c.fetchBatch())
	c.sendAcks()
	return c
}

func (c *flushCycle) remainingLeaseTime() time.Duration {
	return time.Duration(c.renewedAt.Load()) + leaseSafetyTTL - clock.Now()
}

func (c *flushCycle) renewLease() {
	defer c.cancel()
	for delay := renewInterval; wait.Sleep(c.ctx, delay) == nil && c.remainingLeaseTime() > 0; {
		sentAt := clock.Now()
		ctx, cancel := context.WithTimeout(c.ctx, c.remainingLeaseTime())
		delay = contendedPollInterval
		if c.lease.renew(ctx) {
			c.renewedAt.Store(int64(sentAt))
			delay = renewInterval
		}
		cancel()
	}
}

// isLeaseExpired reads the clock, because after a process is suspended it can run before
// the timers that cancel c.ctx.
func (c *flushCycle) isLeaseExpired() bool { return c.ctx.Err() != nil || c.remainingLeaseTime() <= 0 }

// sendAcks releases the lease. If it fails, a later cycle writes the changes again.
func (c *flushCycle) sendAcks() {
	if c.hasAbandonedWrite && c.ctx.Err() != nil {
		return // the Write can finish while the lease expires
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	stop := context.AfterFunc(c.ctx, func() { time.AfterFunc(cancelGracePeriod, cancel) })
	defer stop()
	for deadline := clock.Now() + leaseSafetyTTL; c.lease.acknowledge(ctx, c.acks) != nil; {
		if wait.Sleep(ctx, contendedPollInterval) != nil || clock.Now() > deadline {
			return
		}
	}
}

// fetchBatch leases as few partitions as possible, oldest first, so that other processes
// can flush the rest.
func (c *flushCycle) fetchBatch() (batch []*job) {
	oldestFirst := slices.SortedFunc(slices.Values(c.statuses), func(a, b partitionStatus) int { return cmp.Compare(b.oldestAge, a.oldestAge) })
	c.jobs = make(map[string]*job, min(c.cfg.BatchSize, maxChunkSize))
	changeCount, byteCount := 0, 0
	for _, status := range oldestFirst {
		available := status.waitingCount
		if c.scoreRange == rangeRetryable {
			available = status.retryableCount
		}
		for offset := 0; !status.isBusy && offset < available && changeCount < c.cfg.BatchSize && byteCount < maxBatchBytes; {
			changes, _ := c.lease.fetchChanges(c.ctx, &status, offset, c.cfg.BatchSize-changeCount) // Conn reports outages
			if len(changes) == 0 {
				break
			}
			offset += len(changes)
			changeCount += len(changes)
			for _, change := range changes {
				byteCount += len(change.Body)
				if c.jobs[change.ID] == nil {
					batch = append(batch, c.addJob(change))
				}
			}
		}
	}
	slices.SortFunc(batch, func(a, b *job) int { return cmp.Compare(a.Version, b.Version) })
	return batch
}

// addJob dead-letters a change that it cannot decode with no retry delay, so that another
// application version can write it.
func (c *flushCycle) addJob(change Change) *job {
	j := &job{Change: change}
	c.jobs[change.ID] = j
	j.decoded, j.err = c.cfg.Decode(change)
	if j.err != nil {
		c.markFailed(j, 0)
	}
	return j
}

func (c *flushCycle) markFailed(j *job, retryDelay time.Duration) {
	failure := cmp.Or(fmt.Sprint(j.err), "write function failed")
	if len(failure) > maxFailureBytes {
		failure = strings.ToValidUTF8(failure[:maxFailureBytes], "")
	}
	j.done = true
	c.acks = append(c.acks, ack{id: j.ID, version: j.Version, failure: failure, retryDelay: retryDelay})
	if j.Failure == "" {
		c.deadLetterLogLimit.Do(func() {
			c.queue.cfg.Logger.Error("levee: write-behind change moved to the failed list (see Cache.Failed)")
		})
	}
}

// writeJobs calls Write once, and reports whether it succeeded.
func (c *flushCycle) writeJobs(jobs ...*job) bool {
	if c.isLeaseExpired() {
		return false
	}
	start := clock.Now()
	if err := c.callWrite(jobs); err != nil {
		c.writeErrorCount.Add(1)
		c.lastErr = err
		c.failedDuration += clock.Now() - start
		if len(jobs) == 1 && !c.isLeaseExpired() {
			jobs[0].err = err
		}
		return false
	}
	c.stats.recordLatency(clock.Now() - start)
	previousCount := c.writtenCount
	for _, j := range jobs {
		if !j.done {
			j.done = true
			c.acks = append(c.acks, ack{id: j.ID, version: j.Version})
			c.writtenCount++
			delete(c.stats.lockedIDs, j.ID)
		}
	}
	c.flushedCount.Add(uint64(c.writtenCount - previousCount))
	return true
}

func (c *flushCycle) callWrite(jobs []*job) error {
	if c.activeWrites.Load() >= maxActiveWrites {
		return fmt.Errorf("levee: %d calls to the write-behind write function have not returned: it must return when its context is done", maxActiveWrites)
	}
	changes := make([]any, len(jobs))
	for i, j := range jobs {
		changes[i], j.decoded = j.decoded, nil
		if changes[i] == nil {
			var err error
			if changes[i], err = c.cfg.Decode(j.Change); err != nil {
				return err
			}
		}
	}
	start := clock.Now()
	ctx, cancel := context.WithTimeout(c.ctx, c.cfg.Timeout)
	defer cancel()
	// The default reserves the last quarter of Timeout for finding a locked row.
	blockingTimeout := cmp.Or(c.blockingTimeout, max(c.cfg.Timeout-c.cfg.Timeout/4, c.stats.shortTimeout()))
	go c.cancelIfBlocking(ctx, cancel, blockingTimeout, c.countOwnChanges(jobs))
	c.activeWrites.Add(1)
	err := c.waitForWrite(ctx, errs.Go(func() error {
		defer c.activeWrites.Add(-1)
		return c.cfg.Write(ctx, changes)
	}))
	// The database's lock timeout may expire before ctx does.
	elapsed := clock.Now() - start
	if err != nil && (ctx.Err() != nil || elapsed > c.stats.shortTimeout()) {
		return fmt.Errorf("%w (%v; WriteBehindConfig.Timeout is %v): %w", errSlowWrite, elapsed.Round(time.Millisecond), c.cfg.Timeout, err)
	}
	return err
}

// countOwnChanges returns how many waiting changes a Write of jobs does not count as blocked.
func (c *flushCycle) countOwnChanges(jobs []*job) int {
	switch {
	case c.scoreRange == rangeRetryable: // Stats.Waiting excludes failed changes
		return 0
	case c.blockingTimeout > 0 && jobs[0].Failure == "":
		// A locked row is likely, and would block the rest of jobs for the whole Timeout. Without
		// this, BenchmarkWriteBehindWithFailingRows/locked-10-of-5000 takes twice as long.
		return 1
	}
	return len(jobs)
}

// cancelIfBlocking cancels a Write once it has run for timeout and more than ownCount
// changes are waiting.
func (c *flushCycle) cancelIfBlocking(ctx context.Context, cancel func(), timeout time.Duration, ownCount int) {
	for delay := timeout; wait.Sleep(ctx, delay) == nil; delay = contendedPollInterval {
		if c.queue.Stats().Waiting > ownCount {
			cancel()
		}
	}
}

// waitForWrite abandons a Write that is still running cancelGracePeriod after ctx is done.
func (c *flushCycle) waitForWrite(ctx context.Context, done <-chan error) error {
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(cancelGracePeriod):
		c.hasAbandonedWrite = true
		return errors.New("write function did not return after context cancellation")
	}
}
