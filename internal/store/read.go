package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/errs"
)

var errInvalidationPending = fmt.Errorf("%w: an invalidation of this entry is pending", errs.ErrUnavailable)

// Get reads snapshot.Key into snapshot.
func (s *Store) Get(ctx context.Context, snapshot *Snapshot) {
	s.readOne(ctx, snapshot, func(b backend, ctx context.Context, key string) leaseResult {
		return leaseResult{Value: b.get(ctx, key)}
	})
}

// GetOrAcquire is Get, and acquires the lease of a missing entry in the same round trip.
// The caller must fill or release that lease.
func (s *Store) GetOrAcquire(ctx context.Context, snapshot *Snapshot) {
	s.readOne(ctx, snapshot, backend.getOrAcquire)
}

func (s *Store) readOne(ctx context.Context, snapshot *Snapshot, read func(backend, context.Context, string) leaseResult) {
	for mayRetry := hasFillInFlight(snapshot.Key); ; mayRetry = false {
		// The timestamp is taken first. A write that returned before it has either reached
		// Redis by the time of the read, or is in the retry queue.
		asOf, result := clock.NewTimestamp(), leaseResult{Err: errInvalidationPending}
		if !s.retryQueue.contains(snapshot.Key) {
			result = read(s.backend, ctx, snapshot.Key)
		}
		s.applyLeaseResult(snapshot, &result, asOf, clock.Now())
		if !mayRetry || !snapshot.waitForFill(ctx) {
			break
		}
	}
	if len(snapshot.Slot.Tags) > 0 {
		tagged := *snapshot // so that an untagged snapshot does not escape to the heap
		s.validateTags(ctx, []*Snapshot{&tagged})
		*snapshot = tagged
	}
	s.updateAcquireBudget(snapshot)
}

// GetMany is Get for any number of snapshots.
func (s *Store) GetMany(ctx context.Context, snapshots []*Snapshot) {
	if len(snapshots) == 1 {
		s.Get(ctx, snapshots[0])
		return
	}
	s.readMany(ctx, snapshots, func() { s.fetchSnapshots(ctx, snapshots) })
}

// GetOrAcquireMany is GetOrAcquire for any number of snapshots.
func (s *Store) GetOrAcquireMany(ctx context.Context, snapshots []*Snapshot) {
	s.readMany(ctx, snapshots, func() { s.acquireMissing(ctx, snapshots, backend.getOrAcquireMany) })
}

func (s *Store) readMany(ctx context.Context, snapshots []*Snapshot, readAll func()) {
	var retries []*Snapshot
	for _, snapshot := range snapshots {
		if hasFillInFlight(snapshot.Key) {
			retries = append(retries, snapshot)
		}
	}
	readAll()
	s.fetchSnapshots(ctx, slices.DeleteFunc(retries, func(snapshot *Snapshot) bool { return !snapshot.waitForFill(ctx) }))
	s.validateTags(ctx, snapshots)
	for _, snapshot := range snapshots {
		s.updateAcquireBudget(snapshot)
	}
}

func (s *Store) fetchSnapshots(ctx context.Context, snapshots []*Snapshot) {
	if len(snapshots) == 0 {
		return
	}
	asOf := clock.NewTimestamp()
	values := queryNonPendingKeys(s, listKeys(snapshots), conn.Value{Err: errInvalidationPending},
		func(keys []string) []conn.Value { return s.backend.getMany(ctx, keys) })
	now := clock.Now()
	for i, value := range values {
		s.parseSnapshot(snapshots[i], value, asOf, now)
	}
}

// parseSnapshot sets snapshot from a reply. receivedAt is a value of clock.Now.
func (s *Store) parseSnapshot(snapshot *Snapshot, value conn.Value, asOf clock.Timestamp, receivedAt time.Duration) {
	snapshot.Parse(value.Raw, s.cfg.Type)
	snapshot.Skew, snapshot.Now, snapshot.AsOf = value.Skew, value.Skew.At(receivedAt), asOf
	snapshot.Err, snapshot.Leased = value.Err, false
	if snapshot.HasSlot && (!s.cfg.Tagged && snapshot.Slot.Tags != nil || s.predatesDataLoss(&snapshot.Slot, value.ValidFrom)) {
		snapshot.HasSlot, snapshot.Slot.Tags = false, nil
	}
	if snapshot.Kind == entry.Corrupt {
		s.cfg.Counters.Corrupt.Add(1)
	}
}

// predatesDataLoss reports whether slot was stored before its server lost writes, and can
// be reloaded. A slot without metadata does not record whether it came from Set.
func (s *Store) predatesDataLoss(slot *entry.Slot, validFrom int64) bool {
	return slot.StoredAt < validFrom && !slot.FromSet && (slot.Identity != 0 || s.cfg.HasDatabase)
}

// GetOrAcquire costs Redis more than Get, but saves a miss one round trip. Reads therefore
// use it until hitsPerMiss consecutive hits, or hitsPerMissHighRTT on a slow network.
const (
	hitsPerMiss        = 32
	hitsPerMissHighRTT = 1024
	highRTT            = 300 * time.Microsecond
)

// ShouldAcquireOnRead reports whether reads should use GetOrAcquire instead of Get.
func (s *Store) ShouldAcquireOnRead() bool {
	return s.acquireBudget.Load() > 0 && s.cfg.Conn != nil && !s.cfg.Conn.HasLargeValues()
}

func (s *Store) updateAcquireBudget(snapshot *Snapshot) {
	remaining := s.acquireBudget.Load()
	switch {
	case snapshot.HasSlot && remaining > 0:
		s.acquireBudget.Add(-1)
	case snapshot.Leased || snapshot.Kind == entry.Tombstone || snapshot.Kind == entry.Empty && snapshot.Err == nil:
		budget := int64(hitsPerMiss)
		if s.cfg.Conn != nil && s.cfg.Conn.RTT() >= highRTT {
			budget = hitsPerMissHighRTT
		}
		if remaining != budget {
			s.acquireBudget.Store(budget)
		}
	}
}

// queryNonPending calls query with the inputs whose keys are not in the retry queue. The
// output of each other input is pendingOutput.
func queryNonPending[In, Out any](s *Store, inputs []In, keyOf func(In) string, pendingOutput Out, query func([]In) []Out) []Out {
	if s.retryQueue.len() == 0 {
		return query(inputs)
	}
	var queried []In
	var indexes []int
	outputs := make([]Out, len(inputs))
	for i, input := range inputs {
		outputs[i] = pendingOutput
		if !s.retryQueue.contains(keyOf(input)) {
			queried, indexes = append(queried, input), append(indexes, i)
		}
	}
	for i, output := range query(queried) {
		outputs[indexes[i]] = output
	}
	return outputs
}

func queryNonPendingKeys[Out any](s *Store, keys []string, pendingOutput Out, query func([]string) []Out) []Out {
	return queryNonPending(s, keys, func(key string) string { return key }, pendingOutput, query)
}

func (s *Store) swap(ctx context.Context, swaps ...Swap) []swapResult {
	return queryNonPending(s, swaps, func(swap Swap) string { return swap.Key }, swapResult{Err: errInvalidationPending},
		func(swaps []Swap) []swapResult { return s.backend.swap(ctx, swaps) })
}
