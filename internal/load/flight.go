package load

// A flight is an in-flight load of one key, whose result the callers in one process share.
// The caller that starts it is its leader. Sharing must not return a value from before a write:
//
//	caller A   misses, and its load reads the old row
//	a writer   commits, invalidates, returns
//	caller B   misses, and joins A's flight
//
// A result is therefore returned only to callers whose Read.startedAt precedes Result.AsOf,
// the time at which the query was sent. B joins the next flight, with all other late callers.

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/store"
)

// maxFlights bounds the keys being loaded at once. The number of callers does not, because
// a load continues after its callers are canceled.
const maxFlights = 1 << 16

var errTooManyFlights = fmt.Errorf("%w: more than %d keys are being loaded", errs.ErrOverloaded, maxFlights)

// A FlightTable holds the flights that a miss can join. It is safe for concurrent use.
type FlightTable struct {
	mu    sync.Mutex
	byKey map[string]*flight // by Redis key
}

// NewFlightTable returns an empty table.
func NewFlightTable() *FlightTable { return &FlightTable{byKey: map[string]*flight{}} }

// Remove makes the next miss of redisKey start a new flight. It is for an invalidation
// that a read from Redis would not show yet.
func (t *FlightTable) Remove(redisKey string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byKey, redisKey)
}

type flight struct {
	loader *Loader
	read   *Read // the leader's
	key    any

	flightProgress
	shared flightSharing

	// The leader may get result before the fill completes, and other waiters only afterwards.
	leaderDone chan struct{}
	result     Result          // readable once either channel is closed
	validAsOf  clock.Timestamp // readable once waitersDone is closed; if not zero, a later AsOf for result
}

// flightProgress is owned by the goroutine that advances the flight, and is read-only once
// the flight is loading.
type flightProgress struct {
	snapshot          store.Snapshot
	maxWait           time.Duration // for another process's load
	unstoredLoadCount int
	acquireAttempts   int
	awaitedLease      string // the version prefix of the lease that it last waited for
	hasWaited         bool
}

// flightSharing is guarded by FlightTable.mu.
type flightSharing struct {
	waiterCount int
	waitersDone chan struct{} // created for the first waiter other than the leader
	replaced    bool          // by a flight that holds the lease
	// loadingSince is 0 until the load starts, over the entry with loadedVersion.
	loadingSince  clock.Sequence
	loadedVersion string
}

func (f *flight) isLoadingLocked() bool { return f.shared.loadingSince != 0 }

func (f *flight) markLoadingLocked() {
	f.shared.loadingSince, f.shared.loadedVersion = clock.NextSequence(), f.snapshot.VersionPrefix
}

// isStaleForLocked reports whether snapshot shows that the entry has changed since the
// flight's load started. That load may hang, and could not serve the snapshot's reader anyway.
func (f *flight) isStaleForLocked(snapshot *store.Snapshot) bool {
	return f.isLoadingLocked() && snapshot.Err == nil &&
		snapshot.AsOf.Sequence > f.shared.loadingSince && snapshot.VersionPrefix != f.shared.loadedVersion
}

// joinFlights assigns each miss a flight, or rejects it. It returns the new flights.
func (l *Loader) joinFlights(read *Read, misses []*Miss, nested *nestedRead) (created []*flight) {
	created = make([]*flight, 0, len(misses))
	for _, miss := range misses {
		if err := l.joinFlight(read, miss, nested); err != nil {
			l.cfg.Counters.RejectedBySingleflight.Add(1)
			l.rejectMisses([]*Miss{miss}, err)
		}
		if miss.IsLeader {
			created = append(created, miss.flight)
		}
	}
	return created
}

func (l *Loader) joinFlight(read *Read, miss *Miss, nested *nestedRead) error {
	redisKey, table := miss.Snapshot.Key, l.cfg.Flights
	miss.flight, miss.IsLeader = nil, false
	table.mu.Lock()
	defer table.mu.Unlock()
	existing, unshared := table.byKey[redisKey], nested.mustLoadUnshared(redisKey)
	switch {
	case existing == nil && !unshared && len(table.byKey) >= maxFlights:
		return errTooManyFlights
	case existing == nil || unshared || miss.Snapshot.Leased || existing.isStaleForLocked(&miss.Snapshot):
		f := l.newFlightLocked(read, miss, nested)
		if unshared {
			f.maxWait = 0
		} else {
			table.byKey[redisKey] = f
		}
		if existing != nil && !existing.isLoadingLocked() && !unshared {
			// existing may be blocked on the lease that miss holds. Wake it, so that its
			// waiters join the new flight.
			existing.shared.replaced = true
			l.cfg.Store.Wake(redisKey)
		}
		l.activeFlights.Add(1)
		miss.flight, miss.done, miss.IsLeader = f, f.leaderDone, true
	case read.isBackground():
	case existing.shared.waiterCount >= l.cfg.Policy.MaxWaiters:
		return fmt.Errorf("%w: more than %d callers wait for one key (guard.Singleflight)", errs.ErrOverloaded, l.cfg.Policy.MaxWaiters)
	default:
		existing.shared.waiterCount++
		miss.flight, miss.done = existing, existing.getOrCreateDoneChannelLocked()
	}
	return nil
}

func (l *Loader) newFlightLocked(read *Read, miss *Miss, nested *nestedRead) *flight {
	f := &flight{
		loader: l, read: read, key: miss.Key, leaderDone: make(chan struct{}),
		snapshot: miss.Snapshot, maxWait: l.cfg.Policy.LockWait, unstoredLoadCount: miss.unstoredLoadCount,
	}
	if nested != nil {
		f.maxWait = min(f.maxWait, maxNestedWait)
	}
	if !read.isBackground() {
		f.shared.waiterCount = 1
	}
	if f.snapshot.Leased {
		f.markLoadingLocked()
	}
	return f
}

// getOrCreateDoneChannelLocked returns a channel that is closed when f completes. f must not have
// completed yet.
func (f *flight) getOrCreateDoneChannelLocked() <-chan struct{} {
	if f.shared.waitersDone == nil {
		f.shared.waitersDone = make(chan struct{})
	}
	return f.shared.waitersDone
}

// withLock calls fn with the flight table locked.
func (f *flight) withLock(fn func()) {
	mu := &f.loader.cfg.Flights.mu
	mu.Lock()
	defer mu.Unlock()
	fn()
}

// releaseWaiters removes a flight that has its result from the table, and wakes every
// waiter except the leader.
func (f *flight) releaseWaiters(validAsOf clock.Timestamp) {
	f.validAsOf = validAsOf
	f.withLock(func() {
		if byKey := f.loader.cfg.Flights.byKey; byKey[f.snapshot.Key] == f {
			delete(byKey, f.snapshot.Key)
		}
	})
	if f.shared.waitersDone != nil { // which cannot change any more
		close(f.shared.waitersDone)
	}
	f.loader.activeFlights.Add(-1)
}

// complete wakes the leader last, so that its next miss does not find f in the table.
func (f *flight) complete(result Result, validAsOf clock.Timestamp) {
	f.result = result
	f.releaseWaiters(validAsOf)
	close(f.leaderDone)
}

// isAbandoned reports whether f has no reason to keep waiting.
func (f *flight) isAbandoned() (abandoned bool) {
	f.withLock(func() { abandoned = f.shared.waiterCount == 0 || f.shared.replaced })
	return abandoned
}

// waitForResults sets the Result of each miss, and returns those that need another flight.
func (l *Loader) waitForResults(ctx context.Context, read *Read, misses []*Miss, nested *nestedRead) (retries []*Miss) {
	timeout := nested.startTimeout()
	for _, miss := range misses {
		switch f := miss.flight; {
		case f == nil: // it was rejected
			continue
		case !miss.waitForResult(ctx, timeout):
			f.withLock(func() { f.shared.waiterCount-- })
			nested.markUnshared(miss.Snapshot.Key)
		case miss.acceptResult(read):
			continue
		}
		miss.Snapshot = store.Snapshot{Key: miss.Snapshot.Key} // the old one is out of date
		retries = append(retries, miss)
	}
	if len(retries) > 0 && ctx.Err() != nil {
		l.rejectMisses(retries, ctx.Err())
		return nil
	}
	return retries
}

// waitForResult reports whether the flight has a result. That takes precedence over a
// simultaneous cancellation. timeout does not apply to the leader.
func (m *Miss) waitForResult(ctx context.Context, timeout <-chan struct{}) bool {
	if m.IsLeader {
		timeout = nil
	}
	select {
	case <-m.done:
		return true
	case <-ctx.Done():
	case <-timeout:
	}
	select {
	case <-m.done:
		return true
	default:
		return false
	}
}

// acceptResult copies the flight's result if that is valid for read. An error cannot be
// stale, so it is valid for every caller.
func (m *Miss) acceptResult(read *Read) bool {
	f := m.flight
	result := &f.result
	var valid bool
	switch {
	case m.IsLeader:
		valid = result.Err != nil || result.AsOf.Sequence > 0
	case result.Err != nil:
		valid = !errors.Is(result.Err, ErrRetry)
	default:
		valid = !result.Uncopyable && max(result.AsOf.Sequence, f.validAsOf.Sequence) > read.startedAt
	}
	if valid {
		m.Result = *result
	} else if f.shared.loadingSince != 0 { // which cannot change any more
		m.unstoredLoadCount++
	}
	return valid
}
