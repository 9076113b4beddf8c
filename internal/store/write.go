package store

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/errs"
)

// A WriteKind determines whether a write needs a double delete, and whether its [Tx]
// reports a pending invalidation.
type WriteKind int

// The kinds of write.
const (
	// Direct is a Save, Destroy or Create. It may be part of a database transaction that
	// levee does not know of, so it needs a double delete.
	Direct WriteKind = iota
	// Invalidation is like Direct, but the caller changes the database itself. It reports a
	// pending invalidation even without StrictWrites.
	Invalidation
	// InTx is part of a levee.Tx, which has committed by the time it ends.
	InTx
	// Queued goes to the write-behind queue.
	Queued
)

// A Write is one store's part of a database change, from before the change starts until
// Commit or Abort. It is safe for concurrent use.
type Write struct {
	store *Store
	kind  WriteKind

	mu           sync.Mutex
	markedKeys   map[string]struct{} // of entries and tags
	unmarkedKeys []string
	scopes       []string // to clear
	outcomes     map[string]Outcome
	ended        bool
}

// Begin starts a write with no keys. Closing the cache waits for it.
func (s *Store) Begin(kind WriteKind) *Write {
	s.activeWrites.Add(1)
	return &Write{store: s, kind: kind}
}

// Mark marks entries and tags until the write ends. It returns the marker's head for each
// entry that the write had not marked yet, unless ctx is done first.
func (w *Write) Mark(ctx context.Context, keys ...string) (heads []conn.Value) {
	targets, ttl := w.addMarkedKeys(keys)
	for chunk := range slices.Chunk(targets, chunkSize) {
		heads = append(heads, w.store.mark(ctx, chunk, ttl)...)
		if ctx.Err() != nil {
			break // the first renewal marks the rest
		}
	}
	return heads
}

func (w *Write) addMarkedKeys(keys []string) ([]target, time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.markedKeys == nil {
		w.markedKeys = map[string]struct{}{}
	}
	added := make([]string, 0, len(keys))
	add := func(key string) {
		if _, marked := w.markedKeys[key]; !marked {
			w.markedKeys[key], added = struct{}{}, append(added, key)
		}
	}
	for _, key := range keys {
		if w.store.cfg.Keys.IsTagKey(key) {
			add(w.store.cfg.Keys.TagWriters)
		}
		add(key)
	}
	return w.store.acquireMarkers(added, w.kind)
}

// Invalidate invalidates entries and tags when the write ends. An InTx write also marks
// them now, because its database transaction has yet to commit.
func (w *Write) Invalidate(ctx context.Context, keys ...string) {
	if w.kind == InTx {
		w.Mark(ctx, keys...)
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unmarkedKeys = append(w.unmarkedKeys, keys...)
}

// Clear clears scope, as [Store.Clear] does, when the write ends. An InTx write also clears
// it now, in case this process crashes after the commit.
func (w *Write) Clear(ctx context.Context, scope string) {
	w.mu.Lock()
	if !slices.Contains(w.scopes, scope) {
		w.scopes = append(w.scopes, scope)
	}
	w.mu.Unlock()
	if w.kind == InTx {
		_ = w.store.clearOnce(ctx, scope) // the second clear reports a failure
	}
}

// An Outcome is the result of the database change for one marked entry.
type Outcome struct {
	// Value is cached if it is storable and no other write or invalidation has changed the
	// key since Mark. Otherwise the order of the commits is unknown.
	Value      Value
	MarkerHead conn.Value       // from Mark
	TagVersion entry.TagVersion // from before the change
	// InDoubt is true if this key's change failed but may still be applied.
	InDoubt bool
}

// SetOutcome replaces the default outcome of key, which is to be invalidated.
func (w *Write) SetOutcome(key string, outcome Outcome) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.outcomes == nil {
		w.outcomes = map[string]Outcome{}
	}
	w.outcomes[key] = outcome
}

// affects reports whether the write may change the record of key.
func (w *Write) affects(key string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, marked := w.markedKeys[key]
	_, hasTags := w.markedKeys[w.store.cfg.Keys.TagWriters]
	return marked || hasTags || len(w.scopes) > 0
}

// filterPendingError returns err if the write's caller must see it, and otherwise nil.
func (w *Write) filterPendingError(err error) error {
	if w.kind == Invalidation || w.store.cfg.StrictWrites {
		return err
	}
	return nil
}

// Commit ends a write that succeeded. Its error matches [errs.ErrPending].
func (w *Write) Commit(ctx context.Context) error {
	if w.kind == InTx || w.kind == Queued {
		return w.finish(ctx, 0)
	}
	return w.finish(ctx, w.store.cfg.DoubleDelete)
}

// Abort ends a write that failed, and does nothing after Commit. The change may still be
// applied, so it always gets a double delete.
func (w *Write) Abort(ctx context.Context) {
	_ = w.commitInDoubt(ctx) // the caller reports the database's error
}

func (w *Write) commitInDoubt(ctx context.Context) error {
	return w.finish(ctx, w.store.getInDoubtDelay())
}

// invalidateMarked has the effect of Commit, but leaves the write open and its markers in place.
func (w *Write) invalidateMarked(ctx context.Context) error {
	w.mu.Lock()
	targets, scopes := newTargets(slices.Collect(maps.Keys(w.markedKeys))), w.scopes
	w.mu.Unlock()
	err := w.store.invalidateTargets(ctx, targets, "", 0)
	for _, scope := range scopes {
		err = errors.Join(err, w.store.clearOnce(ctx, scope))
	}
	return err
}

// finish ends the write, once. Unless delay is 0, it schedules a double delete.
func (w *Write) finish(ctx context.Context, delay time.Duration) error {
	w.mu.Lock()
	alreadyEnded := w.ended
	w.ended = true
	w.mu.Unlock()
	if alreadyEnded {
		return nil
	}
	s := w.store
	defer s.activeWrites.Add(-1)

	invalidated, writersToken := slices.Grow(newTargets(w.unmarkedKeys), len(w.markedKeys)), ""
	var inDoubt []target
	var written []writtenValue
	for key := range w.markedKeys {
		t, uncontended := s.markers.release(key)
		if key == s.cfg.Keys.TagWriters {
			writersToken = t.token
		}
		switch outcome := w.outcomes[key]; {
		case outcome.InDoubt:
			inDoubt = append(inDoubt, t)
		case uncontended && outcome.MarkerHead.Raw != "" && outcome.Value.IsStorable():
			pending := s.newPendingSlot(&outcome.Value, outcome.TagVersion, outcome.MarkerHead.Skew.Now())
			written = append(written, writtenValue{t, outcome.MarkerHead.Raw, &pending})
		default:
			invalidated = append(invalidated, t)
		}
	}
	invalidated = append(invalidated, s.storeWritten(ctx, written, delay)...)
	_ = s.invalidateTargets(ctx, inDoubt, "", s.getInDoubtDelay()) // their callers already get an error
	err := s.invalidateTargets(ctx, invalidated, writersToken, delay)

	clearScope := s.clearOnce
	if delay > 0 {
		clearScope = s.Clear
	}
	for _, scope := range w.scopes {
		err = errors.Join(err, clearScope(ctx, scope))
	}
	return err
}

// A writtenValue is a value that replaces its writer's marker.
type writtenValue struct {
	target
	markerHead string
	pending    *pendingSlot
}

// storeWritten returns the targets whose values it did not store.
func (s *Store) storeWritten(ctx context.Context, values []writtenValue, delay time.Duration) (unstored []target) {
	targets, slots := make([]target, len(values)), make([]*pendingSlot, len(values))
	for i, value := range values {
		targets[i], slots[i] = value.target, value.pending
	}
	if len(values) == 0 || errs.First(s.addToFilter(ctx, targets)) != nil {
		return targets
	}
	s.ensureTags(ctx, slots...)
	var swaps []Swap
	var swapped []target
	for _, value := range values {
		if value.pending.storable {
			swaps, swapped = append(swaps, s.newWriteSwap(value.pending, value.key, value.markerHead, delay)), append(swapped, value.target)
		} else {
			unstored = append(unstored, value.target)
		}
	}
	s.journalWrites(func() (applied []journalItem) {
		for i, result := range s.swap(ctx, swaps...) {
			if result.applied {
				s.InvalidateLocal(swapped[i].key)
				applied = append(applied, journalItem{key: swapped[i].key})
			} else {
				unstored = append(unstored, swapped[i])
			}
		}
		return applied
	})
	return unstored
}

// newWriteSwap returns the swap that stores a written value. Unless delay is 0, the first
// read after the delay refreshes the value in the background.
func (s *Store) newWriteSwap(p *pendingSlot, key, expected string, delay time.Duration) Swap {
	next := entry.NewWritten(&p.slot, p.now, s.cfg.ReplicaLag)
	if delay > 0 {
		next.DoubleDeleteAt = entry.After(p.now, s.cfg.ReplicaLag+delay)
		next.Slot.RefreshAt = min(next.Slot.RefreshAt, next.DoubleDeleteAt)
	}
	swap := newSwap(&next, key, expected, p.now)
	swap.isWrite = true
	return swap
}
