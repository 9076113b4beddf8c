package load

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/store"
)

func TestNextAction(t *testing.T) {
	const now = 1_000_000
	newValue := func(refreshAt, serveUntil int64) entry.Entry {
		return entry.Entry{Kind: entry.Values, HasSlot: true, Slot: entry.Slot{RefreshAt: refreshAt, ServeUntil: serveUntil}}
	}
	withLock := func(e entry.Entry, reason entry.LockReason) entry.Entry {
		e.LoadLock = entry.LoadLock{Reason: reason, Until: now + 1}
		return e
	}
	newMarker := func(markedAt int64) entry.Entry { return entry.Entry{Kind: entry.Marker, MarkedAt: markedAt} }
	fresh, stale, expired := newValue(now+1, now+2), newValue(now, now+1), newValue(now-1, now)
	fromSet, doubleDeletePending := fresh, fresh
	fromSet.Slot.FromSet, doubleDeletePending.DoubleDeleteAt = true, now+1
	lease := entry.Entry{Kind: entry.Lease}

	for name, tc := range map[string]struct {
		entry           entry.Entry
		state           flightState
		leased          bool
		err             error
		expected        action
		expectedMaxWait time.Duration
	}{
		"no entry":                   {expected: actionAcquire},
		"lease acquired":             {entry: lease, leased: true, expected: actionLoad},
		"value stored concurrently":  {entry: stale, expected: actionServe},
		"expired value":              {entry: expired, expected: actionAcquire},
		"expired value in backoff":   {entry: withLock(expired, entry.Backoff), expected: actionAcquire},
		"Redis unavailable":          {err: errs.ErrUnavailable, expected: actionLoad},
		"maxAcquireAttempts reached": {state: flightState{acquireAttempts: maxAcquireAttempts}, expected: actionLoad},
		"sample":                     {state: flightState{purpose: Sample}, expected: actionLoad},

		"other reader's lease":             {entry: lease, state: flightState{remainingWait: time.Second, unstoredLoadCount: 1}, expected: actionWait, expectedMaxWait: time.Second},
		"lease, no remainingWait":          {entry: lease, expected: actionLockTimeout},
		"lease, maxUnstoredLoads reached":  {entry: lease, state: flightState{remainingWait: time.Second, unstoredLoadCount: maxUnstoredLoads}, expected: actionLockTimeout},
		"marker, 20 ms old":                {entry: newMarker(now - 20), state: flightState{remainingWait: time.Second}, expected: actionWait, expectedMaxWait: 30 * time.Millisecond},
		"marker, canJoinBatch":             {entry: newMarker(now), state: flightState{remainingWait: time.Second, canJoinBatch: true}, expected: actionLoad},
		"marker, 50 ms old":                {entry: newMarker(now - 50), state: flightState{remainingWait: time.Second}, expected: actionLoad},
		"marker, maxMarkerWait elapsed":    {entry: newMarker(now), state: flightState{remainingWait: time.Second, elapsed: maxMarkerWait}, expected: actionLoad},
		"tombstone":                        {entry: entry.Entry{Kind: entry.Tombstone, MarkedAt: now}, expected: actionAcquire},
		"tombstone within the replica lag": {entry: entry.Entry{Kind: entry.Tombstone, MarkedAt: now + 1}, state: flightState{remainingWait: time.Second}, expected: actionLoad},

		"refresh of a stale value":     {entry: stale, state: flightState{purpose: Refresh}, expected: actionAcquire},
		"refresh of a fresh value":     {entry: fresh, state: flightState{purpose: Refresh}, expected: actionServe},
		"refresh in progress":          {entry: withLock(stale, entry.Leased), state: flightState{purpose: Refresh}, expected: actionSkip},
		"refresh in backoff":           {entry: withLock(stale, entry.Backoff), state: flightState{purpose: Refresh}, expected: actionSkip},
		"audit of a fresh value":       {entry: fresh, state: flightState{purpose: Audit}, expected: actionAcquire},
		"audit of a stale value":       {entry: stale, state: flightState{purpose: Audit}, expected: actionSkip},
		"audit of a value from Set":    {entry: fromSet, state: flightState{purpose: Audit}, expected: actionSkip},
		"audit, double delete pending": {entry: doubleDeletePending, state: flightState{purpose: Audit}, expected: actionSkip},
	} {
		tc.state.snapshot = &store.Snapshot{Entry: tc.entry, Now: now, Leased: tc.leased, Err: tc.err}
		actual, maxWait := planNextAction(tc.state)
		assert.Equal(t, tc.expected, actual, name)
		assert.Equal(t, tc.expectedMaxWait, maxWait, name)
	}
}
