package load

import (
	"context"
	"slices"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/store"
)

// pollInterval covers lost wakeups, and leases that expire without one.
const pollInterval = 50 * time.Millisecond

// startFlights starts the new flights of one read, and does not wait. If they all hold
// their leases, they go directly to the loader.
func (l *Loader) startFlights(flights []*flight) {
	if slices.ContainsFunc(flights, func(f *flight) bool { return !f.snapshot.Leased }) {
		l.workers.run(func() { l.runFlights(flights) })
	} else {
		l.startLoads(flights)
	}
}

// runFlights advances the flights of one read until each is loading or has another
// process's value. A flight that can load never waits for one that cannot.
func (l *Loader) runFlights(flights []*flight) {
	start := clock.Now()
	if flights[0].read.Purpose == Audit {
		l.cfg.Store.GetMany(l.lifecycleCtx, listSnapshots(flights))
	}
	for len(flights) > 0 {
		groups := l.groupByAction(flights, clock.Now()-start)
		l.startLoads(groups.load)
		if len(groups.acquire) > 0 {
			l.acquireLeases(groups.acquire)
		} else if len(groups.wait) > 0 {
			l.waitForChange(groups.wait, groups.maxWait)
		}
		flights = slices.Concat(groups.acquire, groups.wait)
	}
}

type actionGroups struct {
	acquire, wait, load []*flight
	maxWait             time.Duration
}

// groupByAction completes the flights that need no further action, and groups the others.
func (l *Loader) groupByAction(flights []*flight, elapsed time.Duration) actionGroups {
	groups := actionGroups{maxWait: pollInterval}
	for _, f := range flights {
		if l.lifecycleCtx.Err() != nil {
			l.cfg.Store.Release(&f.snapshot)
			f.complete(Result{Err: errs.ErrClosed}, clock.Timestamp{})
			continue
		}
		if f.awaitedLease != "" && f.snapshot.VersionPrefix != f.awaitedLease {
			f.awaitedLease = ""
			f.unstoredLoadCount++ // matters only if the entry still has no value
		}
		action, maxWait := l.serveOrPlan(f, elapsed)
		switch {
		case action == actionServe:
		case action == actionSkip, action == actionWait && f.isAbandoned():
			f.complete(Result{}, clock.Timestamp{})
		case action == actionAcquire:
			groups.acquire = append(groups.acquire, f)
		case action == actionWait:
			groups.wait, groups.maxWait = append(groups.wait, f), min(groups.maxWait, maxWait)
		default:
			if action == actionLockTimeout {
				l.cfg.Counters.LockTimeouts.Add(1)
			}
			f.withLock(f.markLoadingLocked)
			groups.load = append(groups.load, f)
		}
	}
	return groups
}

// serveOrPlan returns f's next action. If that is actionServe, it has completed f.
func (l *Loader) serveOrPlan(f *flight, elapsed time.Duration) (action, time.Duration) {
	state := flightState{
		snapshot: &f.snapshot, purpose: f.read.Purpose, acquireAttempts: f.acquireAttempts, unstoredLoadCount: f.unstoredLoadCount,
		remainingWait: f.maxWait - elapsed, elapsed: elapsed,
		canJoinBatch: f.snapshot.Kind == entry.Marker && l.canJoinBatch(f.read),
	}
	next, maxWait := planNextAction(state)
	if next != actionServe {
		return next, maxWait
	}
	result, ok := l.decodeSnapshot(&f.snapshot)
	if !ok {
		return planNextAction(state)
	}
	result.LocalAsOf, result.LocalTTL = f.snapshot.AsOf, f.snapshot.FreshFor()
	f.complete(result, clock.Timestamp{})
	return actionServe, 0
}

// decodeSnapshot returns the snapshot's value as a Result. It discards a value that does
// not decode, so that the next fill replaces it.
func (l *Loader) decodeSnapshot(snapshot *store.Snapshot) (result Result, ok bool) {
	slot := &snapshot.Slot
	result = Result{Payload: slot.Payload, Absent: slot.Payload == "", Stale: snapshot.Now >= slot.Expires, AsOf: snapshot.AsOf, Tags: slot.Tags}
	if !result.Absent {
		var err error
		if result.Value, err = l.cfg.Records.decode(slot.Payload); err != nil {
			l.cfg.Counters.Corrupt.Add(1)
			snapshot.DiscardSlot()
		}
	}
	return result, snapshot.HasSlot
}

func (l *Loader) acquireLeases(flights []*flight) {
	for _, f := range flights {
		f.acquireAttempts++
	}
	l.cfg.Store.Acquire(context.Background(), listSnapshots(flights))
}

// waitForChange waits until the flights' entries may have changed, and reads them again.
func (l *Loader) waitForChange(flights []*flight, timeout time.Duration) {
	for _, f := range flights {
		if !f.hasWaited {
			l.cfg.Counters.LockWaits.Add(1)
		}
		f.hasWaited = true
		if f.snapshot.LockAt(f.snapshot.Now) == entry.Leased {
			f.awaitedLease = f.snapshot.VersionPrefix
		}
	}
	s, snapshots := l.cfg.Store, listSnapshots(flights)
	s.WaitForChange(l.lifecycleCtx, snapshots, timeout, func() bool { return slices.ContainsFunc(flights, (*flight).isAbandoned) })
	if s.ShouldAcquireOnRead() && l.lifecycleCtx.Err() == nil {
		s.GetOrAcquireMany(l.lifecycleCtx, snapshots)
	} else {
		s.GetMany(l.lifecycleCtx, snapshots)
	}
}

func listSnapshots(flights []*flight) []*store.Snapshot {
	snapshots := make([]*store.Snapshot, len(flights))
	for i, f := range flights {
		snapshots[i] = &f.snapshot
	}
	return snapshots
}

// startLoads passes the flights of one read to the loader, and does not wait.
func (l *Loader) startLoads(flights []*flight) {
	if len(flights) > 0 && flights[0].read.Purpose == Warm {
		flights = l.deferFlights(flights)
	}
	if len(flights) == 0 {
		return
	}
	read, batchSize := flights[0].read, l.maxBatch
	if read.Load != nil {
		batchSize = 1
	}
	for batch := range slices.Chunk(flights, batchSize) {
		if len(batch) < batchSize && l.isMergeable(read) {
			l.batcher.add(batch)
		} else {
			l.workers.run(l.newCall(batch).run)
		}
	}
}

// deferFlights completes with ErrRetry the flights whose double delete is pending, and
// returns the others.
func (l *Loader) deferFlights(flights []*flight) (remaining []*flight) {
	for _, f := range flights {
		delay := time.Duration(l.cfg.Store.DoubleDeleteDeadline(&f.snapshot)-f.snapshot.Now) * time.Millisecond
		if !f.snapshot.Leased || delay <= 0 {
			remaining = append(remaining, f)
			continue
		}
		l.cfg.Store.Release(&f.snapshot)
		f.complete(Result{Err: ErrRetry, RetryAfter: delay}, clock.Timestamp{})
	}
	return remaining
}
