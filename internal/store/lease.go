package store

import (
	"context"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/entry"
)

// Acquire tries to acquire the lease of each snapshot's entry. If the entry has changed,
// the snapshot is updated instead.
func (s *Store) Acquire(ctx context.Context, snapshots []*Snapshot) {
	var missing, existing, lost []*Snapshot
	for _, snapshot := range snapshots {
		if snapshot.Kind == entry.Empty || snapshot.Kind == entry.Tombstone {
			missing = append(missing, snapshot)
		} else {
			existing = append(existing, snapshot)
		}
	}
	s.acquireMissing(ctx, missing, backend.acquire)
	s.acquireExisting(ctx, existing)
	for _, snapshot := range snapshots {
		if !snapshot.Leased && snapshot.Err == nil {
			lost = append(lost, snapshot)
		}
	}
	s.validateTags(ctx, lost)
}

func (s *Store) acquireMissing(ctx context.Context, snapshots []*Snapshot, acquire func(backend, context.Context, []string) []leaseResult) {
	if len(snapshots) == 0 {
		return
	}
	asOf := clock.NewTimestamp()
	results := queryNonPendingKeys(s, listKeys(snapshots), leaseResult{Err: errInvalidationPending},
		func(keys []string) []leaseResult { return acquire(s.backend, ctx, keys) })
	now := clock.Now()
	for i := range results {
		s.applyLeaseResult(snapshots[i], &results[i], asOf, now)
	}
}

func (s *Store) applyLeaseResult(snapshot *Snapshot, result *leaseResult, asOf clock.Timestamp, receivedAt time.Duration) {
	s.parseSnapshot(snapshot, result.Value, asOf, receivedAt)
	snapshot.Leased = result.acquired
	if result.doubleDeleteDelay > 0 {
		snapshot.DoubleDeleteAt = entry.After(snapshot.Now, result.doubleDeleteDelay)
	}
}

// releaseAbandonedAsync releases the leases that a canceled read goes on to acquire.
// waitForResult returns the result for keys[i].
func (s *Store) releaseAbandonedAsync(keys []string, waitForResult func(i int) leaseResult) {
	s.canceledReads.Add(1)
	go func() {
		defer s.canceledReads.Add(-1)
		for i, key := range keys {
			if result := waitForResult(i); result.acquired {
				snapshot := &Snapshot{Key: key}
				s.applyLeaseResult(snapshot, &result, clock.NewTimestamp(), clock.Now())
				s.Release(snapshot)
			}
		}
	}()
}

// acquireExisting acquires leases on entries that keep their values during the load.
func (s *Store) acquireExisting(ctx context.Context, snapshots []*Snapshot) {
	if len(snapshots) == 0 {
		return
	}
	swaps := make([]Swap, len(snapshots))
	for i, snapshot := range snapshots {
		swaps[i] = snapshot.newLeaseSwap(entry.NewToken())
	}
	asOf := clock.NewTimestamp()
	for i, result := range s.swap(ctx, swaps...) {
		snapshot := snapshots[i]
		switch {
		case result.Err != nil:
			snapshot.Err = result.Err // it keeps its value, for guard.StaleIfError
		case entry.Revision(result.Raw) == entry.Revision(swaps[i].Raw): // also true for a retried command
			snapshot.Leased, snapshot.VersionPrefix = true, entry.VersionPrefixOf(result.Raw)
			snapshot.Skew, snapshot.AsOf = result.Skew, asOf
		default:
			s.parseSnapshot(snapshot, result.Value, asOf, clock.Now())
		}
	}
}

// newLeaseSwap returns the swap that leases the snapshot's entry for entry.LeaseTTL from now.
func (s *Snapshot) newLeaseSwap(revision string) Swap {
	now := s.Skew.Now()
	leased := s.WithLease(now)
	// Encoding at s.Now keeps a value that has expired since from changing the entry's kind
	// and version prefix.
	raw, deadline := leased.Encode(revision, s.Now)
	return Swap{Key: s.Key, Expected: s.VersionPrefix, Raw: raw, TTL: entry.Remaining(deadline, now), isRead: true}
}

// Renew extends the snapshots' leases. If one was revoked, its fill is rejected later.
func (s *Store) Renew(ctx context.Context, leases []*Snapshot) {
	swaps := make([]Swap, len(leases))
	for i, lease := range leases {
		swaps[i] = lease.newLeaseSwap(entry.Revision(lease.VersionPrefix))
		if entry.IsLease(lease.VersionPrefix) {
			swaps[i].Raw = lease.VersionPrefix // which includes the server's timestamp
		}
	}
	s.swap(ctx, swaps...)
}

// Release releases the snapshot's lease, if it has one, without changing the entry's values.
func (s *Store) Release(snapshot *Snapshot) {
	if snapshot.Leased {
		snapshot.Leased = false
		released := snapshot.WithoutLock()
		s.releaseAsync(newSwap(&released, snapshot.Key, snapshot.VersionPrefix, snapshot.Skew.Now()))
	}
}

func (s *Store) releaseAsync(swap Swap) {
	s.activeWrites.Add(1)
	s.backend.swapAsync(swap, func(swapResult) { s.activeWrites.Add(-1) })
}

// forceLease replaces key's entry with a new lease, unless a writer has marked it.
func (s *Store) forceLease(ctx context.Context, key string) *Snapshot {
	snapshot := &Snapshot{Key: key, VersionPrefix: anyUnmarked}
	swap := snapshot.newLeaseSwap(entry.NewToken())
	swap.isRead, swap.isWrite = false, true
	result := s.swap(ctx, swap)[0]
	snapshot.Leased, snapshot.Skew, snapshot.Err = result.applied, result.Skew, result.Err
	if snapshot.Leased {
		snapshot.VersionPrefix = entry.VersionPrefixOf(result.Raw)
	}
	return snapshot
}
