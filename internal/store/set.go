package store

import (
	"cmp"
	"context"

	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/errs"
)

// Set stores a value that no database has, unless a write to key is in progress.
//
// It acquires a lease first, as a load does. A single command could be retried or delayed,
// and restore the value after a later invalidation.
func (s *Store) Set(ctx context.Context, key string, value Value) error {
	s.activeWrites.Add(1)
	defer s.activeWrites.Add(-1)
	targets := []target{{key: key}}
	if !value.IsStorable() || errs.First(s.addToFilter(ctx, targets)) != nil {
		return s.invalidateTargets(ctx, targets, "", 0)
	}
	counter := s.readTagCounter(ctx)
	lease := s.forceLease(ctx, key)
	pending := s.newPendingSlot(&value, counter.version, lease.Skew.Now())
	pending.slot.FromSet = true
	if lease.Leased {
		s.ensureTags(ctx, &pending)
	}
	err := cmp.Or(lease.Err, counter.err, pending.tagErr)
	if lease.Leased && pending.storable {
		s.journalWrites(func() []journalItem {
			result := s.swap(ctx, s.newWriteSwap(&pending, key, lease.VersionPrefix, 0))[0]
			if err = result.Err; !result.applied {
				return nil
			}
			return []journalItem{{key: key, setValue: new(pending.slot)}}
		})
		if err == nil { // stored, or superseded by a later write that must not be invalidated
			s.InvalidateLocal(key)
			return nil
		}
	}
	return cmp.Or(s.invalidateTargets(ctx, targets, "", 0), err)
}

// Touch restarts the lifetime of the snapshot's value. If done is false, the entry has
// changed, and snapshot holds the new one.
func (s *Store) Touch(ctx context.Context, snapshot *Snapshot, lifetime entry.Lifetime) (done bool, err error) {
	old := snapshot.Slot
	pending := pendingSlot{slot: old, storable: true, now: snapshot.Skew.Now()}
	pending.slot.SetLifetime(lifetime, pending.now)
	// Neither a replay nor a double delete may mistake the value for a newer one.
	pending.slot.StoredAt = old.StoredAt
	s.ensureTags(ctx, &pending)
	if old.RefreshAt <= snapshot.DoubleDeleteAt { // a WriteThrough value that has yet to be revalidated
		if pending.now >= old.RefreshAt {
			return true, nil // the refresh restarts its lifetime
		}
		pending.slot.RefreshAt = min(pending.slot.RefreshAt, old.RefreshAt)
	}
	if !old.FromSet && old.End() <= max(s.DoubleDeleteDeadline(snapshot), pending.doubleDeleteAt) {
		return true, nil // it must still expire at the double-delete deadline
	}
	if !pending.storable {
		snapshot.DiscardSlot()
		return false, pending.tagErr
	}
	next := snapshot.Entry
	next.Slot = pending.slot
	if next.LoadLock.Reason == entry.Leased {
		next = next.WithoutLock() // the new revision revokes the lease
	}
	result := s.swap(ctx, newSwap(&next, snapshot.Key, snapshot.VersionPrefix, pending.now))[0]
	if result.Err != nil || result.applied {
		return result.applied, result.Err
	}
	s.Get(ctx, snapshot)
	// A later expiry was set after this call started, which is equivalent to this Touch.
	return snapshot.IsServable() && snapshot.Slot.Expires > old.Expires, snapshot.Err
}
