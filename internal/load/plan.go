package load

import (
	"time"

	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/store"
)

const (
	// maxMarkerWait is the age of a write marker at which readers stop waiting for it.
	maxMarkerWait = 50 * time.Millisecond
	// maxAcquireAttempts ends the contention for a key that changes continuously.
	maxAcquireAttempts = 8
	// maxUnstoredLoads is how many loads that store nothing a miss waits for. Without it,
	// processes would load an unstorable key one after another.
	maxUnstoredLoads = 2
)

// An action is what a flight does next.
type action int

const (
	actionServe       action = iota // return the entry's value
	actionSkip                      // a refresh or an audit is unnecessary or impossible
	actionAcquire                   // try to acquire the lease
	actionWait                      // for another load or a write
	actionLoad                      // and store the value if the flight holds the lease
	actionLockTimeout               // is actionLoad, after the wait for another process has timed out
)

// A flightState is the input of planNextAction.
type flightState struct {
	snapshot               *store.Snapshot
	purpose                Purpose
	acquireAttempts        int
	unstoredLoadCount      int
	elapsed, remainingWait time.Duration
	// canJoinBatch is true if loading now would probably need no additional query.
	canJoinBatch bool
}

// planNextAction is a pure function. maxWait applies to actionWait.
func planNextAction(s flightState) (next action, maxWait time.Duration) {
	snapshot := s.snapshot
	lock, servable := snapshot.LockAt(snapshot.Now), snapshot.IsServable() && snapshot.Err == nil
	fresh := servable && snapshot.Now < snapshot.Slot.RefreshAt
	switch {
	case snapshot.Leased:
		return actionLoad, 0
	case s.purpose == Audit && (!fresh || snapshot.Slot.FromSet || snapshot.Now < snapshot.DoubleDeleteAt):
		return actionSkip, 0
	case s.purpose != Audit && (fresh || servable && s.purpose != Refresh):
		return actionServe, 0
	case s.purpose >= Refresh && (snapshot.Err != nil || lock != entry.Unlocked || s.acquireAttempts >= maxAcquireAttempts):
		return actionSkip, 0
	case snapshot.Err != nil || s.purpose == Sample || s.acquireAttempts >= maxAcquireAttempts:
		return actionLoad, 0
	case lock == entry.Leased && s.remainingWait > 0 && s.unstoredLoadCount < maxUnstoredLoads:
		return actionWait, s.remainingWait
	case lock == entry.Leased:
		return actionLockTimeout, 0
	case snapshot.Kind == entry.Marker && !s.canJoinBatch:
		age := time.Duration(min(max(snapshot.Now-snapshot.MarkedAt, 0), maxMarkerWait.Milliseconds())) * time.Millisecond
		if maxWait := min(s.remainingWait, maxMarkerWait-s.elapsed, maxMarkerWait-age); maxWait > 0 {
			return actionWait, maxWait
		}
		return actionLoad, 0
	case lock == entry.ReplicaLag:
		return actionLoad, 0
	}
	return actionAcquire, 0
}
