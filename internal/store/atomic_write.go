package store

import (
	"context"

	"github.com/levee-cache/levee/internal/errs"
)

// An atomic write is one script that changes both the source of truth and the entries, as
// write-behind's enqueue does on a single server. It needs no markers, however late it runs.

// PrepareAtomicSwap returns the swap with which such a script stores value over any entry,
// or deletes the entry if value is not storable.
func (s *Store) PrepareAtomicSwap(ctx context.Context, key string, value *Value) Swap {
	if !value.IsStorable() {
		return Swap{Key: key}
	}
	pending := s.newPendingSlot(value, s.ReadTagVersion(ctx), s.getServerTime(key))
	s.ensureTags(ctx, &pending)
	if !pending.storable {
		return Swap{Key: key}
	}
	return s.newWriteSwap(&pending, key, "", 0)
}

// RunAtomicWrite calls runScript, which must replace the entries of keys. Its error
// matches [errs.ErrPending].
func (s *Store) RunAtomicWrite(ctx context.Context, keys []string, runScript func()) error {
	s.activeWrites.Add(1)
	defer s.activeWrites.Add(-1)
	targets := newTargets(keys)
	s.addToFilter(ctx, targets)
	s.journalWrites(func() []journalItem {
		runScript()
		items := make([]journalItem, len(keys))
		for i, key := range keys {
			items[i].key = key
		}
		return items
	})
	if errs.First(s.addToFilter(ctx, targets)) != nil {
		return s.invalidateTargets(ctx, targets, "", 0)
	}
	for _, key := range keys {
		s.InvalidateLocal(key)
	}
	return nil
}
