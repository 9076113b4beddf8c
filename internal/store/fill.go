package store

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/pubsub"
	"github.com/levee-cache/levee/internal/wait"
)

// A Value is an encoded record or a negative entry, with its tags and lifetime.
type Value struct {
	Payload string
	Tags    []string
	entry.Lifetime
}

// IsStorable reports whether the value has a positive TTL.
func (v *Value) IsStorable() bool { return v.TTL > 0 }

// A LoadOutcome determines what a fill does with the entry's current value.
type LoadOutcome int

// The outcomes of a load.
const (
	// Loaded replaces the value, or removes it if the new one is not storable.
	Loaded LoadOutcome = iota
	// Repaired is Loaded, and also invalidates the key in local tiers.
	Repaired
	// Unchanged keeps the value.
	Unchanged
	// Failed keeps the value, and defers its next refresh.
	Failed
)

// A Load is the result of a load that was made under a lease.
type Load struct {
	Lease   *Snapshot
	Outcome LoadOutcome
	Value   Value
	// TagVersion is the result of [Store.ReadTagVersion] before the load.
	TagVersion entry.TagVersion
}

// A Fill is the cache write that releases a lease.
type Fill struct {
	// FreshFor is how long after the lease's AsOf the value needs no refresh, or 0 if the
	// value is not stored.
	FreshFor time.Duration
	// DoubleDeleteIn is the time until a double delete removes the value, or 0 if none will.
	DoubleDeleteIn time.Duration
	// TagsAsOf is when the value's tags were last known to be valid.
	TagsAsOf clock.Timestamp

	swap Swap
}

// A pendingSlot is a value that is about to be stored.
type pendingSlot struct {
	slot     entry.Slot
	storable bool
	now      int64
	// Set by ensureTags.
	doubleDeleteAt int64
	tagErr         error
}

func (s *Store) newPendingSlot(value *Value, version entry.TagVersion, now int64) pendingSlot {
	p := pendingSlot{storable: value.IsStorable(), now: now}
	if p.storable {
		p.slot = entry.Slot{Type: s.cfg.Type, Payload: value.Payload, Tags: value.Tags, TagVersion: version}
		p.slot.SetLifetime(value.Lifetime, now)
	}
	return p
}

// PrepareFills sets fills[i] to the fill for loads[i]. It waits for Redis only if a value has tags.
func (s *Store) PrepareFills(ctx context.Context, loads []Load, fills []Fill) {
	now := clock.Now()
	if !s.cfg.Tagged {
		for i := range loads {
			pending := s.newPendingSlot(&loads[i].Value, loads[i].TagVersion, loads[i].Lease.Skew.At(now))
			fills[i] = s.newFill(&loads[i], &pending)
		}
		return
	}
	pending := make([]*pendingSlot, len(loads))
	for i := range loads {
		pending[i] = new(s.newPendingSlot(&loads[i].Value, loads[i].TagVersion, loads[i].Lease.Skew.At(now)))
	}
	asOf := clock.NewTimestamp()
	s.ensureTags(ctx, pending...)
	for i := range loads {
		fills[i] = s.newFill(&loads[i], pending[i])
		fills[i].TagsAsOf = asOf
	}
}

func (s *Store) newFill(load *Load, p *pendingSlot) (fill Fill) {
	lease := load.Lease
	startedAt := lease.Skew.At(lease.AsOf.Time)
	// A load that started before the double-delete deadline may have read a row whose
	// change was not yet committed.
	if deadline := max(p.doubleDeleteAt, s.DoubleDeleteDeadline(lease)); startedAt < deadline {
		p.slot.CapDeadlines(deadline)
		fill.DoubleDeleteIn = time.Duration(max(deadline-p.now, 1)) * time.Millisecond
	}
	var next entry.Entry
	switch {
	case load.Outcome == Failed:
		next = lease.WithBackoff(p.now)
	case load.Outcome == Unchanged:
		next = lease.WithoutLock()
	case p.storable && p.now < p.slot.End():
		next = lease.WithValue(&p.slot)
		fill.FreshFor = p.slot.FreshFor(startedAt)
	default:
		next = lease.WithValue(nil)
	}
	fill.swap = newSwap(&next, lease.Key, lease.VersionPrefix, p.now)
	fill.swap.isWrite = load.Outcome == Repaired
	return fill
}

// DoubleDeleteDeadline returns the latest double-delete deadline of a snapshot's key.
func (s *Store) DoubleDeleteDeadline(snapshot *Snapshot) int64 {
	return max(snapshot.DoubleDeleteAt, s.findClearDeadline(snapshot.Key))
}

// A FillListener is notified whether the lease was still valid when its fill arrived. OnFill
// must not block.
type FillListener interface{ OnFill(accepted bool) }

// FillAsync adds fill to the next batch, and does not wait for it.
func (s *Store) FillAsync(fill *Fill, listener FillListener) {
	key, lease := fill.swap.Key, fill.swap.Expected
	if s.retryQueue.contains(key) {
		listener.OnFill(false)
		return
	}
	byKey, byLease := getFillCounter(key), getFillCounter(entry.Revision(lease))
	byLease.Add(1)
	byKey.Add(1)
	s.backend.swapAsync(fill.swap, func(result swapResult) {
		byKey.Add(-1)
		byLease.Add(-1)
		switch {
		case result.Err == nil && !result.applied:
			// A write revoked the lease, and its message may not have arrived yet. The local
			// tier must not serve the loaded value, which may be older than one already read.
			s.InvalidateLocal(key)
		case result.Err != nil && !errors.Is(result.Err, errs.ErrUnavailable) && !errors.Is(result.Err, errs.ErrClosed):
			// Out of memory, Redis rejects the value but can still delete the lease.
			s.releaseAsync(Swap{Key: key, Expected: lease})
		}
		listener.OnFill(result.applied)
	})
}

// fillsInFlight counts this process's unacknowledged fills, by the hash of their keys and
// of their leases' revisions. A miss returns before its fill is applied, and the next read
// must still hit.
var fillsInFlight [1 << 14]atomic.Int32

func getFillCounter(keyOrRevision string) *atomic.Int32 {
	return &fillsInFlight[pubsub.Hash(keyOrRevision)%uint64(len(fillsInFlight))]
}

func hasFillInFlight(keyOrRevision string) bool { return getFillCounter(keyOrRevision).Load() > 0 }

// waitForFill reports whether to read the key again: the snapshot had only another
// reader's lease, and this process has no fill in flight for that lease any more. It does
// not wait by key, because a fill of the same key may be blocked on another Redis.
func (s *Snapshot) waitForFill(ctx context.Context) bool {
	if s.Err != nil || s.Leased || s.IsServable() || s.LockAt(s.Now) != entry.Leased {
		return false
	}
	revision := entry.Revision(s.VersionPrefix)
	return wait.Until(ctx, func() bool { return !hasFillInFlight(revision) }) == nil
}
