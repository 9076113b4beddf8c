package writebehind

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/levee-cache/levee/internal/bisect"
	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/wait"
)

// An error alone does not distinguish an invalid change from a database outage. A change is
// therefore dead-lettered only if the write of another change, the canary, succeeds both
// before and after its failure. Otherwise all unwritten changes keep waiting.

// ErrRejected marks an error as caused by an invalid change.
var ErrRejected = errors.New("levee: the database rejected the change")

const (
	// maxConsecutiveFailures is how many calls may fail before the canary is written again.
	maxConsecutiveFailures = 8
	// A change that fails alone is retried confirmationRetries times, with a doubling delay.
	confirmationRetries    = 3
	firstConfirmationDelay = 25 * time.Millisecond
	// The retry delay of a dead-lettered change is its age, within these bounds, so a false
	// positive is only temporary.
	minRetryDelay, maxRetryDelay = 5 * time.Second, time.Minute
	// maxRetryFailures is how many such retries may fail in one cycle.
	maxRetryFailures = 16
)

// writeBatch writes the valid changes of batch, and dead-letters those proven invalid.
func (c *flushCycle) writeBatch(batch []*job) {
	newJobs, failedJobs := make([]*job, 0, len(batch)), []*job(nil)
	for _, j := range batch {
		switch {
		case j.done:
		case j.Failure != "" || c.stats.isLocked(j.ID):
			failedJobs = append(failedJobs, j)
		default:
			newJobs = append(newJobs, j)
		}
	}
	if len(newJobs) > 0 {
		c.writeNew(newJobs)
	}
	if failedJobs = slices.DeleteFunc(failedJobs, isDone); len(failedJobs) > 0 {
		c.retryFailed(failedJobs)
	}
}

func isDone(j *job) bool { return j.done }

// retryFailed needs no canary, because jobs have been dead-lettered before. How long they
// may block other changes is proportional to their retry delay.
func (c *flushCycle) retryFailed(jobs []*job) {
	c.blockingTimeout = c.stats.shortTimeout()
	if c.scoreRange == rangeRetryable {
		c.blockingTimeout = max(c.blockingTimeout, jobs[0].retryDelay()/retryTimeDivisor)
	}
	if len(jobs) > 1 && c.writeJobs(jobs...) {
		return
	}
	rand.Shuffle(len(jobs), func(a, b int) { jobs[a], jobs[b] = jobs[b], jobs[a] })
	failureCount := 0
	for i, j := range jobs {
		if c.writeJobs(j) {
			continue
		}
		if c.isLeaseExpired() {
			return
		}
		if errors.Is(j.err, errSlowWrite) { // each remaining job could take as long
			for _, remaining := range jobs[i:] {
				remaining.err = j.err
				c.deadLetter(remaining)
			}
			return
		}
		c.deadLetter(j)
		if failureCount++; failureCount == maxRetryFailures {
			return
		}
	}
}

func (j *job) retryDelay() time.Duration {
	return min(max(time.Since(time.UnixMicro(j.Version)), minRetryDelay), maxRetryDelay)
}

func (c *flushCycle) deadLetter(j *job) {
	if errors.Is(j.err, errSlowWrite) {
		c.stats.recordLock(j.ID)
	}
	c.markFailed(j, j.retryDelay())
}

// A bisector writes one batch of changes that have not failed before.
type bisector struct {
	*flushCycle
	batch               []*job
	canary              *job // from the last Write that succeeded
	consecutiveFailures int
	candidates          []*job // for dead-lettering: each has failed alone
}

func (c *flushCycle) writeNew(jobs []*job) {
	if c.stats.inLockWindow() && c.backoff.Failures() == 0 {
		c.blockingTimeout = c.stats.shortTimeout()
	}
	b := &bisector{flushCycle: c, batch: jobs}
	result := b.tryGroup(jobs)
	isAborted := result == bisect.Aborted || result == bisect.Failed && len(jobs) > 1 && len(bisect.Run(jobs, b.tryGroup)) > 0
	if isAborted || !b.confirmCandidates() {
		c.stats.confirmedUntil = 0
		return
	}
	for _, j := range b.candidates {
		c.deadLetter(j)
		c.stats.confirmedUntil = clock.Now() + confirmationWindow
	}
}

func (b *bisector) tryGroup(group []*job) bisect.Result {
	pending := slices.DeleteFunc(slices.Clone(group), isDone) // findCanary may have resolved some
	switch {
	case len(pending) == 0 || b.tryWrite(pending...):
		return bisect.Succeeded
	case !b.checkDatabaseHealth():
		return bisect.Aborted
	case len(group) > 1 || group[0].done:
	case errors.Is(group[0].err, ErrRejected):
		b.deadLetter(group[0])
	default:
		b.candidates = append(b.candidates, group[0])
	}
	return bisect.Failed
}

func (b *bisector) tryWrite(jobs ...*job) bool {
	if b.writeJobs(jobs...) {
		b.canary, b.consecutiveFailures = jobs[0], 0
		if b.blockingTimeout > 0 {
			b.blockingTimeout = b.stats.shortTimeout()
		}
		return true
	}
	if !errors.Is(b.lastErr, ErrRejected) {
		b.consecutiveFailures++
	}
	if errors.Is(b.lastErr, errSlowWrite) { // a locked row would block each call as long
		b.blockingTimeout = b.stats.shortTimeout()
	}
	return false
}

// checkDatabaseHealth reports, after a failed Write, whether the bisection should continue.
func (b *bisector) checkDatabaseHealth() bool {
	switch {
	case b.isLeaseExpired():
		return false
	case b.consecutiveFailures == 0:
		return true
	case b.canary == nil:
		return b.findCanary()
	}
	return b.consecutiveFailures < maxConsecutiveFailures || b.tryWrite(b.canary)
}

// A canaryCursor counts the calls to findCanary that have failed since the number of waiting
// changes last changed.
type canaryCursor struct{ waitingCount, offset int }

// findCanary writes single changes until one succeeds: the newest of each partition, because
// the whole batch may be invalid, and then the oldest of the batch. While the queue is
// unchanged, each call moves one change inward, so that every change is eventually tried.
// TestWriteBehindInvalidBatchesDoNotBlockQueue requires that, and
// TestWriteBehindInvalidNewestRowsDoNotBlockOlderRows the change from the batch.
func (b *bisector) findCanary() bool {
	if waitingCount := b.queue.Stats().Waiting; waitingCount != b.canaryCursor.waitingCount {
		b.canaryCursor = canaryCursor{waitingCount: waitingCount}
	}
	offset := b.canaryCursor.offset
	var timedOut *job
	tryJob := func(j *job) bool {
		switch {
		case j == nil || j.err != nil:
		case b.tryWrite(j):
			return true
		case errors.Is(j.err, ErrRejected):
			b.deadLetter(j)
		case errors.Is(j.err, errSlowWrite):
			timedOut = j
		}
		return false
	}
	if slices.ContainsFunc(b.statuses, func(s partitionStatus) bool { return tryJob(b.fetchFromEnd(&s, offset)) }) ||
		tryJob(b.batch[offset%len(b.batch)]) {
		return true
	}
	b.canaryCursor.offset++
	if timedOut == nil || b.stats.isLocked(timedOut.ID) {
		return false
	}
	// The whole database may have become slow, so one change gets the full Timeout.
	b.blockingTimeout = b.cfg.Timeout
	return b.tryWrite(timedOut)
}

// fetchFromEnd returns the waiting change at offset from a partition's newest, or nil.
func (b *bisector) fetchFromEnd(status *partitionStatus, offset int) *job {
	if status.isBusy || status.waitingCount == 0 {
		return nil
	}
	changes, _ := b.lease.fetchChanges(b.ctx, status, status.waitingCount-1-offset%status.waitingCount, 1)
	if len(changes) == 0 {
		return nil
	}
	if j := b.jobs[changes[0].ID]; j != nil {
		return j
	}
	return b.addJob(changes[0])
}

// confirmCandidates reports whether the candidates keep failing while the canary succeeds.
func (b *bisector) confirmCandidates() bool {
	if len(b.candidates) == 0 {
		return true
	}
	if clock.Now() < b.stats.confirmedUntil {
		return !b.tryWrite(b.candidates[0]) && b.tryWrite(b.canary)
	}
	for retry := range confirmationRetries {
		if wait.Sleep(b.ctx, firstConfirmationDelay<<retry) != nil {
			return false
		}
		for i, j := range b.candidates {
			if i > 0 && errors.Is(j.err, errSlowWrite) { // each would take a timeout
				continue
			}
			// If a candidate succeeds, the errors are intermittent.
			if b.tryWrite(j) || !b.checkDatabaseHealth() {
				return false
			}
		}
		// With one canary write per retry, a database that fails periodically could
		// confirm a valid change: see TestWriteBehindPeriodicErrorsDeadLetterNothing.
		for range retry + 1 {
			if !b.tryWrite(b.canary) {
				return false
			}
		}
	}
	return true
}
