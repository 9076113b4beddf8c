package writebehind

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/wait"
)

const (
	// monitorInterval is how often a flusher checks for other processes' changes.
	monitorInterval = time.Second
	// contendedPollInterval is how often it retries an operation that could not proceed.
	contendedPollInterval = 20 * time.Millisecond
	// While other changes are waiting, a flusher spends at most 1/retryTimeDivisor of its
	// time on unsuccessful retries of failed changes.
	retryTimeDivisor = 20
)

// FlushConfig configures how changes are written to the database. Decoded changes are
// untyped, so that this package is not instantiated for each cache type.
type FlushConfig struct {
	Decode    func(Change) (any, error)
	Write     func(context.Context, []any) error // calls the user's write function
	BatchSize int
	Interval  time.Duration
	Timeout   time.Duration // of one Write
}

// A flusher writes a queue's changes to the database. Every process runs one, and leases
// give each exclusive partitions. It is safe for concurrent use.
type flusher struct {
	cfg           FlushConfig
	queue         *Queue
	lifecycleCtx  context.Context
	stop          context.CancelFunc
	goroutines    sync.WaitGroup
	closing       chan struct{}
	wakeup        wait.Signal // triggers a status read, except during a backoff
	serverChanged wait.Signal

	enqueuedCount, wakeupThreshold atomic.Int64 // wakeup is sent when they become equal
	flushedCount                   atomic.Uint64
	writeErrorCount                atomic.Uint64
	activeDrains, activeWrites     atomic.Int64
	failedRetryCycles              atomic.Int64 // that wrote nothing
	reportedLossCount              atomic.Int64 // by Drain

	// These are owned by the goroutine of run.
	backoff            wait.Backoff // counts consecutive cycles that wrote nothing
	nextRetryAt        time.Duration
	retryFailedTime    time.Duration // failedDuration of the last retry cycle
	waitingSince       time.Duration // when the waiting changes were first observed, or 0
	stats              writeStats
	canaryCursor       canaryCursor
	deadLetterLogLimit rate.Sometimes
}

func startFlusher(q *Queue, cfg FlushConfig) *flusher {
	f := &flusher{
		cfg: cfg, queue: q, closing: make(chan struct{}), wakeup: wait.NewSignal(), serverChanged: wait.NewSignal(),
		backoff:            wait.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second},
		deadLetterLogLimit: rate.Sometimes{Interval: time.Minute},
	}
	f.lifecycleCtx, f.stop = context.WithCancel(context.Background())
	q.cfg.Conn.OnServerChange(func(conn.ServerChange) { f.serverChanged.Send() })
	f.goroutines.Go(f.run)
	f.goroutines.Go(f.monitorQueue)
	return f
}

func (f *flusher) notifyEnqueued() {
	if f.enqueuedCount.Add(1) == f.wakeupThreshold.Load() {
		f.wakeup.Send()
	}
}

// monitorQueue detects other processes' changes and data loss, sweeps the queue and updates
// its Stats, even while a Write is blocked. It ignores errors, because Conn reports outages.
func (f *flusher) monitorQueue() {
	q, ctx := f.queue, f.lifecycleCtx
	ticker := time.NewTicker(monitorInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-q.recoveryNeeded:
			_ = q.recoverLostChanges(ctx)
			continue
		case <-f.serverChanged:
		case <-ticker.C:
		}
		statuses, _ := q.readStatuses(ctx)
		if slices.ContainsFunc(statuses, func(s partitionStatus) bool { return s.waitingCount+s.retryableCount > 0 }) {
			f.wakeup.Send()
		}
		_ = q.recoverLostChanges(ctx) // before the sweep, which could delete log records that it needs
		q.sweepExpired(ctx, statuses)
	}
}

// An idleWait is the wait between two calls to runDueCycles.
type idleWait struct {
	timeout time.Duration
	// changeCount is the number of new changes that end the wait early. If it is 0, the
	// wakeup signal is ignored too.
	changeCount int64
}

func (f *flusher) run() {
	for closing := f.closing; f.lifecycleCtx.Err() == nil; {
		enqueuedCount := f.enqueuedCount.Load()
		idle := f.runDueCycles()
		var wakeup wait.Signal
		if idle.changeCount > 0 {
			wakeup = f.wakeup
			f.wakeupThreshold.Store(enqueuedCount + idle.changeCount)
			if f.enqueuedCount.Load() >= enqueuedCount+idle.changeCount {
				continue
			}
		}
		select {
		case <-time.After(idle.timeout):
		case <-wakeup:
		case <-closing: // Close may time out before a long backoff ends
			closing = nil
			f.backoff.Reset()
		case <-f.lifecycleCtx.Done():
		}
	}
}

func (f *flusher) runDueCycles() idleWait {
	statuses, err := f.queue.readStatuses(f.lifecycleCtx)
	var waitingCount, retryableCount int
	var oldestAge time.Duration
	pollDelay := clock.MaxDuration
	if err != nil {
		pollDelay = f.backoff.Min
	}
	for _, s := range statuses {
		switch {
		case !s.isBusy:
			waitingCount += s.waitingCount
			retryableCount += s.retryableCount
			oldestAge = max(oldestAge, s.oldestAge)
		case s.waitingCount > 0:
			pollDelay = min(pollDelay, max(f.flushInterval(), contendedPollInterval))
		}
	}
	// If the server's clock is set back, the ages that it reports stay at 0.
	if waitingCount == 0 {
		f.waitingSince = 0
	} else {
		f.waitingSince = cmp.Or(f.waitingSince, clock.Now())
		oldestAge = max(oldestAge, clock.Now()-f.waitingSince)
	}
	isFlushDue := waitingCount >= f.cfg.BatchSize || waitingCount > 0 && oldestAge >= f.flushInterval()
	retryAt := f.nextRetryAt
	if isFlushDue {
		retryAt += retryTimeDivisor * f.retryFailedTime
	}
	switch {
	case retryableCount > 0 && clock.Now() >= retryAt:
		f.flushRetryable(statuses)
		if !isFlushDue {
			return idleWait{}
		}
		statuses, _ = f.queue.readStatuses(f.lifecycleCtx)
		return f.flushWaiting(statuses) // otherwise consecutive retry cycles would starve them
	case isFlushDue:
		return f.flushWaiting(statuses)
	case waitingCount > 0:
		return idleWait{min(pollDelay, f.flushInterval()-oldestAge), f.remainingBatchCapacity(waitingCount)}
	case pollDelay == clock.MaxDuration:
		f.backoff.Reset()
		return idleWait{pollDelay, 1}
	}
	// The partitions with changes are busy or unreachable, so do not poll for each new change.
	return idleWait{pollDelay, f.remainingBatchCapacity(0)}
}

// remainingBatchCapacity is capped, so that adding it to enqueuedCount cannot overflow.
func (f *flusher) remainingBatchCapacity(waitingCount int) int64 {
	return int64(min(f.cfg.BatchSize-waitingCount, math.MaxInt32))
}

func (f *flusher) flushInterval() time.Duration {
	if f.activeDrains.Load() > 0 {
		return 0
	}
	return f.cfg.Interval
}

// flushWaiting writes one batch of waiting changes.
func (f *flusher) flushWaiting(statuses []partitionStatus) idleWait {
	f.waitingSince = 0
	c := f.runCycle(rangeWaiting, statuses)
	switch {
	case c.writtenCount > 0:
		if f.backoff.Failures() > 0 {
			f.queue.cfg.Logger.Info("levee: write-behind flush recovered")
		}
		f.backoff.Reset()
	case len(c.acks) > 0:
	case c.lastErr == nil || f.lifecycleCtx.Err() != nil:
		return idleWait{timeout: contendedPollInterval}
	default:
		if f.backoff.Failures() == 0 {
			f.queue.cfg.Logger.Warn("levee: write-behind flush failed; retrying", "error", c.lastErr)
		}
		return idleWait{timeout: f.backoff.Next()}
	}
	return idleWait{}
}

// flushRetryable retries one batch of failed changes. If it writes none, it delays the next.
func (f *flusher) flushRetryable(statuses []partitionStatus) {
	c := f.runCycle(rangeRetryable, statuses)
	f.nextRetryAt, f.retryFailedTime = clock.Now(), c.failedDuration
	if c.writtenCount == 0 {
		f.failedRetryCycles.Add(1)
		f.nextRetryAt += monitorInterval / 2
	}
}
