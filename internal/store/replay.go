package store

// A failover or a restart can lose Redis's last writes. Each process therefore replays its
// journal on the new server:
//
//	old master   ... replicated | invalidate k, Set s      (lost)
//	new master   still has k, and an old s ........ replay: invalidate k, store s
//
// A replay compares timestamps, so it never undoes a later Set or invalidation. If the
// journal does not cover the loss, all loaded entries are dropped instead.

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/levee-cache/levee/internal/batch"
	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/keyspace"
	"github.com/levee-cache/levee/internal/wait"
)

const (
	// A Set may be replayed for replayWindow after a server change. Tombstones last until
	// then, so that the replay cannot undo an invalidation.
	replayWindow = 30 * time.Second
	// tagCounterIncrement moves the tag counter past every version that the old server issued.
	tagCounterIncrement = 1 << 32
)

func (s *Store) replayAsync(items ...journalItem) {
	s.activeWrites.Add(1)
	go func() {
		defer s.activeWrites.Add(-1)
		defer s.Reset()
		s.replayItems(items, func(string) bool { return true })
	}()
}

// extendForReplay lengthens a double-delete delay while a Set of key may still be replayed.
func (s *Store) extendForReplay(key string, delay time.Duration) time.Duration {
	if s.cfg.Conn == nil || s.cfg.HasDatabase {
		return delay
	}
	return max(delay, replayWindow-s.cfg.Conn.TimeSinceServerChange(key))
}

// replayJournal repeats the writes that change may have lost, until Redis has applied them.
func (s *Store) replayJournal(change conn.ServerChange) {
	s.activeWrites.Add(1)
	defer s.activeWrites.Add(-1)
	defer s.Reset()
	items, complete := s.journal.startReplay(change.LostSince)
	if !complete {
		s.cfg.Logger.Warn("levee: replay journal does not cover the data loss; dropping loaded entries")
		s.retryUntilSuccess(func() bool { return s.cfg.Conn.DropLoadedEntries(s.lifecycleCtx, change) == nil })
	}
	if s.cfg.Tagged && change.HoldsKey(s.cfg.Keys.TagCounter) {
		s.retryUntilSuccess(func() bool { return s.backend.readCounter(s.lifecycleCtx, tagCounterIncrement).err == nil })
	}
	s.replayItems(items, change.HoldsKey)
}

// replayItems takes items newest first, and skips the keys for which isAffected is false.
func (s *Store) replayItems(items []journalItem, isAffected func(key string) bool) {
	var entries, clears []journalItem
	var tags []target
	for _, item := range items {
		coversItem := func(laterClear journalItem) bool { return strings.HasPrefix(item.key, laterClear.key) }
		switch {
		case item.isClear:
			clears = append(clears, item)
		case !isAffected(item.key):
		case s.cfg.Keys.IsTagKey(item.key):
			tags = append(tags, target{key: item.key})
		case !slices.ContainsFunc(clears, coversItem):
			entries = append(entries, item)
		}
	}
	_ = s.invalidateTargets(s.lifecycleCtx, tags, "", s.cfg.DoubleDelete) // failures go to the retry queue
	s.replayEntries(entries)
	for _, item := range clears { // last, because a scan can be slow
		s.replayClear(item)
	}
}

// retryUntilSuccess calls attempt until it returns true or the store is closed.
func (s *Store) retryUntilSuccess(attempt func() bool) {
	for !attempt() && wait.Sleep(s.lifecycleCtx, retryInterval) == nil { //nolint:revive // the condition does the work
	}
}

// replayClear invalidates each key as of the Clear's time, which preserves later Sets.
func (s *Store) replayClear(cleared journalItem) {
	replayPage := func(keys []string) error {
		items := make([]journalItem, len(keys))
		for i, key := range keys {
			items[i] = journalItem{key: key, writtenAt: cleared.writtenAt}
		}
		s.replayEntries(items)
		return s.lifecycleCtx.Err()
	}
	s.retryUntilSuccess(func() bool {
		return s.cfg.Conn.Scan(s.lifecycleCtx, keyspace.ScanPattern(cleared.key), replayPage) == nil
	})
}

// replayEntries attempts every item before it retries any, so that none blocks the others.
func (s *Store) replayEntries(items []journalItem) {
	s.retryUntilSuccess(func() bool {
		var retries []journalItem
		size := min(chunkSize, batch.MaxBytes/max(s.cfg.Conn.ValueSize(), 1))
		for chunk := range slices.Chunk(items, max(size, 1)) {
			retries = append(retries, s.replayChunk(chunk)...)
		}
		items = retries
		return len(items) == 0
	})
}

func (s *Store) replayChunk(items []journalItem) (retries []journalItem) {
	var toInvalidate, all []target
	var swapped []journalItem
	var swaps []Swap
	for i, value := range s.readDuringRecovery(items) {
		item := items[i]
		all = append(all, target{key: item.key})
		var current entry.Entry
		current.Parse(value.Raw, s.cfg.Type)
		writtenAt, now := value.Skew.At(item.writtenAt), value.Skew.Now()
		if item.setValue != nil {
			writtenAt = item.setValue.StoredAt
		}
		mayReplaySet := !s.cfg.HasDatabase && s.cfg.Conn.TimeSinceServerChange(item.key) < replayWindow
		switch {
		case value.Err != nil:
			retries = append(retries, item)
		case current.SetAt() >= writtenAt:
		case current.Kind == entry.Tombstone && current.MarkedAt-clock.Millis(s.cfg.ReplicaLag) > writtenAt:
		case current.Kind == entry.Marker, current.Kind == entry.Lease && item.setValue == nil:
			toInvalidate = append(toInvalidate, target{key: item.key})
		case current.Kind == entry.Lease && mayReplaySet: // the lease may belong to a later Set
			retries = append(retries, item)
		case item.setValue != nil && mayReplaySet && now < item.setValue.End():
			swap := s.newWriteSwap(&pendingSlot{slot: *item.setValue, now: now}, item.key, current.VersionPrefix, 0)
			swaps, swapped = append(swaps, swap), append(swapped, item)
		default:
			swaps, swapped = append(swaps, s.newTombstoneSwap(item.key, current.VersionPrefix, writtenAt)), append(swapped, item)
		}
	}
	for i, result := range s.backend.swap(s.lifecycleCtx, swaps) {
		switch {
		case result.applied:
		case result.Err == nil, errors.Is(result.Err, errs.ErrUnavailable):
			retries = append(retries, swapped[i])
		default: // out of memory, Redis rejects a swap but accepts an invalidation
			toInvalidate = append(toInvalidate, target{key: swapped[i].key})
		}
	}
	s.addToFilter(s.lifecycleCtx, all)
	_ = s.invalidateTargets(s.lifecycleCtx, toInvalidate, "", s.cfg.DoubleDelete) // failures go to the retry queue
	return retries
}

// newTombstoneSwap returns the swap that stores a tombstone dated invalidatedAt.
func (s *Store) newTombstoneSwap(key, expected string, invalidatedAt int64) Swap {
	raw := entry.MarkerPrefix + entry.DoubleDeletePending + entry.FormatTimestamp(entry.After(invalidatedAt, s.cfg.ReplicaLag)*1000)
	ttl := clock.Millis(s.cfg.ReplicaLag + s.extendForReplay(key, s.getInDoubtDelay()))
	return Swap{Key: key, Expected: expected, Raw: raw, TTL: ttl, isWrite: true}
}

// readDuringRecovery reads entries with a swap that never matches. Ordinary reads fail
// during the recovery delay, whose purpose is to let replays finish.
func (s *Store) readDuringRecovery(items []journalItem) []conn.Value {
	swaps := make([]Swap, len(items))
	for i, item := range items {
		swaps[i] = Swap{Key: item.key, Expected: entry.Magic + entry.NewToken()}
	}
	values := make([]conn.Value, len(items))
	for i, result := range s.backend.swap(s.lifecycleCtx, swaps) {
		values[i] = result.Value
	}
	return values
}
