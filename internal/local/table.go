package local

import (
	"math/rand/v2"
	"sync/atomic"

	"github.com/maypok86/otter/v2"
)

// sampleRate is the number of directMapped hits for each one that otter counts, and about the
// number of hits that promote an item to directMapped. Otter's frequency counters
// saturate at 15, so sampling costs it little accuracy.
const sampleRate = 16

// A table holds items by the hash of their keys, and evicts them.
type table struct {
	all evicter
	// directMapped finds a hot item with one memory access, where otter needs several.
	directMapped []atomic.Pointer[header]
}

// An evicter is an interface because Go instantiates all of otter again in each package
// that can see its types, which adds seconds to every user's build.
type evicter interface {
	GetIfPresent(hash uint64) (*header, bool)
	Set(hash uint64, item *header) (*header, bool)
	EstimatedSize() int
	InvalidateAll()
}

//go:noinline
func newTable(limits Limits) *table {
	t := &table{directMapped: make([]atomic.Pointer[header], limits.bucketCount())}
	options := otter.Options[uint64, *header]{MaximumSize: limits.MaxEntries}
	if limits.MaxBytes > 0 {
		options = otter.Options[uint64, *header]{
			MaximumWeight: limits.MaxWeight(),
			Weigher:       func(_ uint64, h *header) uint32 { return h.weight },
		}
	}
	options.OnAtomicDeletion = func(e otter.DeletionEvent[uint64, *header]) {
		e.Value.removed.Store(true)
		t.bucket(e.Key).CompareAndSwap(e.Value, nil)
	}
	t.all = otter.Must(&options)
	return t
}

func (t *table) bucket(hash uint64) *atomic.Pointer[header] {
	return &t.directMapped[hash&uint64(len(t.directMapped)-1)]
}

// lookupDirect returns the item with hash, an item with a colliding hash, or nil.
func (t *table) lookupDirect(hash uint64) *header {
	if rand.Uint32()%sampleRate == 0 {
		return nil
	}
	return t.bucket(hash).Load()
}

// get returns the item with hash, or nil.
func (t *table) get(hash uint64) *header {
	h, _ := t.all.GetIfPresent(hash)
	if bucket := t.bucket(hash); h != nil && bucket.Load() != h && rand.Uint32()%sampleRate == 0 {
		bucket.Store(h)
		if h.removed.Load() { // evicted since GetIfPresent
			bucket.CompareAndSwap(h, nil)
		}
	}
	return h
}
