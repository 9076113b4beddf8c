package store

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
)

// A Tx is one database change that affects any number of stores, with a [Write] for each.
// It is either a levee.Tx, or private to one call such as Save. It ends when its last
// reference is released. It is safe for concurrent use, and a nil Tx has ended.
type Tx struct {
	kind  WriteKind
	ended atomic.Bool

	mu       sync.Mutex
	writes   []*Write
	refCount int
	failed   bool // the change is in doubt
}

// A TxRef keeps a Tx open. The first belongs to the Tx's owner. The others belong to nested
// transactions and writes, which another goroutine can continue after the owner's release.
type TxRef struct {
	tx       *Tx
	isOwner  bool
	released bool // guarded by tx.mu
}

// BeginTx starts a Tx whose writes have the given kind, and returns the owner's reference.
func BeginTx(kind WriteKind) *TxRef { return &TxRef{tx: &Tx{kind: kind, refCount: 1}, isOwner: true} }

// Acquire returns a new reference, or nil if tx has ended.
func (tx *Tx) Acquire() *TxRef {
	if tx == nil {
		return nil
	}
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.ended.Load() {
		return nil
	}
	tx.refCount++
	return &TxRef{tx: tx}
}

// IsOpen reports whether tx has yet to end.
func (tx *Tx) IsOpen() bool { return tx != nil && !tx.ended.Load() }

// Affects reports whether tx may have changed the record of key in s.
func (tx *Tx) Affects(s *Store, key string) bool {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	w := tx.findWriteLocked(s)
	return w != nil && w.affects(key)
}

func (tx *Tx) findWriteLocked(s *Store) *Write {
	if i := slices.IndexFunc(tx.writes, func(w *Write) bool { return w.store == s }); i >= 0 {
		return tx.writes[i]
	}
	return nil
}

// Tx returns the transaction that r refers to.
func (r *TxRef) Tx() *Tx { return r.tx }

// Kind returns the kind of the transaction's writes.
func (r *TxRef) Kind() WriteKind { return r.tx.kind }

// Join returns the transaction's write to s, and begins it if necessary. The write may be
// used until r is released.
func (r *TxRef) Join(s *Store) *Write {
	tx := r.tx
	tx.mu.Lock()
	defer tx.mu.Unlock()
	w := tx.findWriteLocked(s)
	if w == nil {
		w = s.Begin(tx.kind)
		tx.writes = append(tx.writes, w)
	}
	return w
}

// Release releases r, whose part of the database change returned changeErr. The last
// release ends the Tx. If the owner's is not the last, it invalidates the keys marked so
// far. Only the first call on r has an effect. The error matches [errs.ErrPending].
func (r *TxRef) Release(ctx context.Context, changeErr error) error {
	tx := r.tx
	tx.mu.Lock()
	if r.released {
		tx.mu.Unlock()
		return nil
	}
	r.released = true
	tx.refCount--
	tx.failed = tx.failed || changeErr != nil
	isLast, failed, writes := tx.refCount == 0, tx.failed, tx.writes
	if isLast {
		tx.ended.Store(true)
		tx.writes = nil
	}
	tx.mu.Unlock()

	switch {
	case isLast && failed:
		return finishWrites(ctx, writes, (*Write).commitInDoubt)
	case isLast:
		return finishWrites(ctx, writes, (*Write).Commit)
	case r.isOwner:
		return finishWrites(ctx, writes, (*Write).invalidateMarked)
	}
	return nil
}

// finishWrites runs finish concurrently, so that an outage costs one timeout in total.
func finishWrites(ctx context.Context, writes []*Write, finish func(*Write, context.Context) error) error {
	switch len(writes) {
	case 0:
		return nil
	case 1:
		return writes[0].filterPendingError(finish(writes[0], ctx))
	}
	results := make([]error, len(writes))
	var group sync.WaitGroup
	for i, w := range writes {
		group.Go(func() { results[i] = w.filterPendingError(finish(w, ctx)) })
	}
	group.Wait()
	return errors.Join(results...)
}
