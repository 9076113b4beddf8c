// Package entry defines the stored format of one key, and the pure transitions between
// its states.
//
// An entry is a single Redis string of one of four kinds:
//
//	values     the values of up to two application versions, and a load lock
//	lease      no value, and a load is in progress
//	marker     no value, and a database write is in progress
//	tombstone  no value, and a double delete is pending
//
// Every change that must prevent a load from being stored replaces or deletes the
// string, and a load is stored only over the exact string that its lease created.
package entry

import (
	"math"
	"time"

	"github.com/levee-cache/levee/internal/clock"
)

const (
	// LeaseTTL is how long a lease or a write marker lasts unless it is renewed.
	LeaseTTL = 3 * time.Second
	// RenewInterval allows one renewal to fail.
	RenewInterval = LeaseTTL / 3
	// NoDeadline is the deadline of what never expires. All deadlines in this package are
	// Unix milliseconds on the clock of the server that holds the entry.
	NoDeadline = int64(math.MaxInt64)

	minBackoff = 100 * time.Millisecond
	maxBackoff = 30 * time.Second
)

// After returns deadline + d, or NoDeadline if either is unlimited.
func After(deadline int64, d time.Duration) int64 {
	if deadline == NoDeadline || d == clock.MaxDuration {
		return NoDeadline
	}
	return deadline + clock.Millis(d)
}

// Remaining returns the milliseconds from now to deadline: at least 1, or NoDeadline.
func Remaining(deadline, now int64) int64 {
	if deadline == NoDeadline {
		return NoDeadline
	}
	return max(deadline-now, 1)
}

// A Kind is the type of an entry.
type Kind byte

// The kinds. The values of Values, Lease and Marker are stored.
const (
	Empty     Kind = 0
	Corrupt   Kind = 1
	Tombstone Kind = 2
	Values    Kind = 'v'
	Lease     Kind = 'l'
	Marker    Kind = 'm'
)

// A LockReason is why an entry's lease cannot be acquired.
type LockReason byte

// The lock reasons. Their values are stored.
const (
	Unlocked   LockReason = iota
	Leased                // a load is in progress
	Backoff               // the last refresh failed; misses may still load
	ReplicaLag            // a load could read an old row, so none may be stored
)

// A LoadLock prevents the acquisition of a lease on an entry of kind Values.
type LoadLock struct {
	Reason   LockReason
	Until    int64
	Failures uint8 // consecutive failed refreshes
}

// A TagVersion is a value of a cache's tag counter.
type TagVersion struct{ Epoch, Count uint64 }

// A Type determines which application versions may read a value.
type Type struct {
	Fingerprint uint64 // of the value's encoding
	Identity    uint64 // of the key and value types; 0 in a slot without metadata
}

// A Slot is the value of one application version.
type Slot struct {
	Type
	Payload string // empty in a negative entry

	RefreshAt         int64 // after this, a read starts a refresh
	Expires           int64 // the end of the TTL
	ServeUntil        int64 // the end of the stale-while-revalidate window
	StaleIfErrorUntil int64 // the end of the stale-if-error window

	StoredAt int64 // 0 in a slot without metadata
	FromSet  bool  // the value came from Set, so no database has it

	Tags       []string
	TagVersion TagVersion // read before the value was loaded
}

// End returns the deadline after which the slot can never be served.
func (s *Slot) End() int64 { return max(s.ServeUntil, s.StaleIfErrorUntil) }

// An Entry is a parsed Redis string. Its strings point into that string.
type Entry struct {
	Kind Kind
	// VersionPrefix is a prefix of the string that no other state of the key has. A
	// compare-and-swap that finds it knows that the entry has not changed.
	VersionPrefix string
	LoadLock      LoadLock
	// Slot is this application version's value, if HasSlot.
	Slot    Slot
	HasSlot bool
	// MarkedAt is when a marker with writers was created. In a tombstone it is the time
	// of the invalidation plus the replica lag.
	MarkedAt int64
	// DoubleDeleteAt is the last write's double-delete deadline. A load that started
	// before it must not be served after it.
	DoubleDeleteAt int64

	// otherSlot is the most recent slot of another application version, still encoded.
	otherSlot      string
	otherSlotEnd   int64
	otherSlotSetAt int64
}

// SetAt returns when Set stored a value of any application version in the entry, or 0.
func (e *Entry) SetAt() int64 {
	if e.HasSlot && e.Slot.FromSet {
		return e.Slot.StoredAt
	}
	return e.otherSlotSetAt
}

// LockAt returns why the entry's lease cannot be acquired at now, or Unlocked.
func (e *Entry) LockAt(now int64) LockReason {
	switch {
	case e.Kind == Lease:
		return Leased
	case e.Kind == Marker, e.Kind == Tombstone && now < e.MarkedAt:
		return ReplicaLag
	case now < e.LoadLock.Until:
		return e.LoadLock.Reason
	}
	return Unlocked
}

// WithLease returns the entry with a lease that starts at now.
func (e Entry) WithLease(now int64) Entry {
	e.LoadLock.Reason, e.LoadLock.Until = Leased, After(now, LeaseTTL)
	return e
}

// WithoutLock returns the entry with its lease released and its values unchanged.
func (e Entry) WithoutLock() Entry {
	e.LoadLock = LoadLock{}
	return e
}

// WithValue returns the entry with its lease released and slot as this application
// version's value. A nil slot removes the value.
func (e Entry) WithValue(slot *Slot) Entry {
	e.LoadLock, e.HasSlot = LoadLock{}, slot != nil
	if e.HasSlot {
		e.Slot = *slot
	}
	return e
}

// WithBackoff returns the entry with its lease released and refreshes deferred. The
// value keeps its deadlines.
func (e Entry) WithBackoff(now int64) Entry {
	delay := min(minBackoff<<min(e.LoadLock.Failures, 16), maxBackoff)
	e.LoadLock = LoadLock{Backoff, After(now, delay), min(e.LoadLock.Failures, math.MaxUint8-1) + 1}
	return e
}

// NewWritten returns the entry that a writer stores: only slot, locked against loads for
// replicaLag.
func NewWritten(slot *Slot, now int64, replicaLag time.Duration) Entry {
	e := Entry{}.WithValue(slot)
	if replicaLag > 0 {
		e.LoadLock = LoadLock{Reason: ReplicaLag, Until: After(now, replicaLag)}
	}
	return e
}
