package local

import (
	"sync/atomic"

	"github.com/levee-cache/levee/internal/clock"
)

// An InvalidationTable records, in fixed memory, the sequence number of each key hash's
// last invalidation. Hashes share buckets, so it has false positives but no false negatives.
type InvalidationTable struct {
	all atomic.Uint64
	// coarse fits in a CPU cache, and lets most hits skip the lookup in fine.
	coarse [1 << 10]atomic.Uint64
	fine   []atomic.Uint64
}

// NewInvalidationTable returns a table sized for a tier with the given limits.
func NewInvalidationTable(limits Limits) *InvalidationTable {
	return &InvalidationTable{fine: make([]atomic.Uint64, limits.bucketCount())}
}

func (t *InvalidationTable) coarseBucket(hash uint64) *atomic.Uint64 {
	return &t.coarse[hash%uint64(len(t.coarse))]
}

func (t *InvalidationTable) fineBucket(hash uint64) *atomic.Uint64 {
	return &t.fine[hash&uint64(len(t.fine)-1)]
}

// Invalidate records an invalidation of hash. It updates fine first, so that a reader
// who sees it in coarse also sees it there.
func (t *InvalidationTable) Invalidate(hash uint64) {
	advanceSequence(t.fineBucket(hash))
	advanceSequence(t.coarseBucket(hash))
}

// InvalidateAll records an invalidation of every hash.
func (t *InvalidationTable) InvalidateAll() { advanceSequence(&t.all) }

// changedSince reports whether hash may have been invalidated after sequence.
func (t *InvalidationTable) changedSince(sequence clock.Sequence, hash uint64) bool {
	return t.coarseBucket(hash).Load() > uint64(sequence) && t.fineBucket(hash).Load() > uint64(sequence)
}

func advanceSequence(bucket *atomic.Uint64) {
	for sequence := uint64(clock.NextSequence()); ; {
		if last := bucket.Load(); last > sequence || bucket.CompareAndSwap(last, sequence) {
			return
		}
	}
}
