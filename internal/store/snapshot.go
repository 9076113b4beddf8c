package store

import (
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/entry"
)

// A Snapshot is the result of reading a key. HasSlot is false if the slot's tags are invalid.
type Snapshot struct {
	Key string
	entry.Entry
	Skew clock.Skew
	Now  int64 // the server's time when the reply arrived
	AsOf clock.Timestamp
	Err  error
	// Leased is true if the reader holds the key's lease, which VersionPrefix identifies.
	// A lease is the right to store one value, and any write to the key revokes it.
	Leased bool
}

// IsServable reports whether the snapshot holds a value that a read may return.
func (s *Snapshot) IsServable() bool { return s.HasSlot && s.Now < s.Slot.ServeUntil }

// IsRefreshDue reports whether a read of a servable value should start a refresh.
func (s *Snapshot) IsRefreshDue() bool {
	return s.Now >= s.Slot.RefreshAt && s.LockAt(s.Now) == entry.Unlocked
}

// FreshFor returns how long after AsOf the value needs no refresh.
func (s *Snapshot) FreshFor() time.Duration { return s.Slot.FreshFor(s.Skew.At(s.AsOf.Time)) }

// DiscardSlot turns the snapshot into a miss, so that an undecodable value is reloaded and replaced.
func (s *Snapshot) DiscardSlot() { s.HasSlot = false }

// State returns the snapshot's levee.EntryInfo.State.
func (s *Snapshot) State() string {
	switch {
	case s.IsServable() && s.Slot.Payload == "":
		return "absent"
	case s.HasSlot && s.Now < s.Slot.Expires:
		return "fresh"
	case s.IsServable():
		return "stale"
	case s.HasSlot:
		return "expired"
	case s.LockAt(s.Now) == entry.Leased:
		return "loading"
	case s.Kind == entry.Marker:
		return "writing"
	case s.Kind == entry.Tombstone, s.Slot.Fingerprint != 0:
		return "invalidated"
	case s.Kind == entry.Values:
		return "other type"
	case s.Kind == entry.Corrupt:
		return "corrupt"
	}
	return "missing"
}

func listKeys(snapshots []*Snapshot) []string {
	keys := make([]string, len(snapshots))
	for i, snapshot := range snapshots {
		keys[i] = snapshot.Key
	}
	return keys
}
