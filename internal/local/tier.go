// Package local is the in-process tier: decoded values, which are valid while this
// process is known to receive every invalidation message.
//
// An entry has the timestamp from before its read or fill was sent, and a hit compares
// that with the last invalidation of its key and tags. An invalidation that races with a
// fill therefore wins in either order, and emptying the tier or invalidating a tag takes
// constant time.
package local

import (
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/pubsub"
)

// maxAge bounds the staleness after a change that publishes no message, such as FLUSHALL.
const maxAge = time.Minute

// A Key identifies an entry. Qualifier is the scope. If equal keys of the cache can have
// different key strings or the reverse, Key is zero and Qualifier is the Redis key.
type Key[K comparable] struct {
	Key       K
	Qualifier string
}

// An Entry is immutable once it is in the tier.
type Entry[V any] struct {
	Absent  bool // it is a negative entry
	Value   V
	Payload string // the result of codec.Codec.TrimForCopy
}

type item[K comparable, V any] struct {
	header // first, so that a pointer to it is a pointer to the item
	key    Key[K]
	Entry[V]
}

// A header is small, so that a hit reads few cache lines.
type header struct {
	sequence      clock.Sequence
	hash          uint64 // of the Redis key
	expiresAt     time.Duration
	minValidUntil time.Duration // the item is valid until then even without heartbeats
	tagHashes     *[]uint64     // nil if it has no tags
	weight        uint32
	removed       atomic.Bool // from the table
}

// A Source describes the read or load that produced an entry.
type Source struct {
	RedisKey string
	TagKeys  []string
	AsOf     clock.Timestamp
	TTL      time.Duration // counted from AsOf
	Bytes    int
}

// A Tier is safe for concurrent use.
type Tier[K comparable, V any] struct {
	invalidations *InvalidationTable
	subscription  *pubsub.Subscription // nil without Redis
	limits        Limits
	seed          maphash.Seed
	items         *table
}

// New returns an empty tier.
func New[K comparable, V any](limits Limits, invalidations *InvalidationTable, subscription *pubsub.Subscription) *Tier[K, V] {
	return &Tier[K, V]{invalidations: invalidations, subscription: subscription, limits: limits, seed: maphash.MakeSeed(), items: newTable(limits)}
}

func (t *Tier[K, V]) hashKey(key Key[K]) uint64 {
	hash := maphash.Comparable(t.seed, key.Key)
	if key.Qualifier != "" {
		hash += 3 * maphash.String(t.seed, key.Qualifier) // not XOR, which cancels equal strings
	}
	return hash
}

// Get returns the valid entry of key, or nil.
func (t *Tier[K, V]) Get(key Key[K]) *Entry[V] {
	// The clock is read first, because reading it waits for all earlier memory accesses.
	now, hash := clock.Now(), t.hashKey(key)
	it := (*item[K, V])(unsafe.Pointer(t.items.lookupDirect(hash)))
	if it == nil || it.key != key {
		it = (*item[K, V])(unsafe.Pointer(t.items.get(hash)))
		if it == nil || it.key != key {
			return nil
		}
	}
	if !t.isValid(&it.header, now) {
		return nil
	}
	return &it.Entry
}

func (t *Tier[K, V]) isValid(h *header, now time.Duration) bool {
	// ValidUntil is read before the table, because it covers only the invalidations that
	// were recorded before it was set.
	if now >= h.expiresAt || t.subscription != nil && now >= t.subscription.ValidUntil() && now >= h.minValidUntil {
		return false
	}
	if t.invalidations.all.Load() > uint64(h.sequence) || t.invalidations.changedSince(h.sequence, h.hash) {
		return false
	}
	return h.tagHashes == nil || !slices.ContainsFunc(*h.tagHashes, func(hash uint64) bool { return t.invalidations.changedSince(h.sequence, hash) })
}

// Put stores entry, and returns the stored copy. The tier retains key.
func (t *Tier[K, V]) Put(key Key[K], entry Entry[V], source Source) *Entry[V] {
	it := &item[K, V]{key: key, Entry: entry}
	it.sequence, it.hash = source.AsOf.Sequence, pubsub.Hash(source.RedisKey)
	it.minValidUntil, it.expiresAt = source.AsOf.Time+pubsub.MaxStaleness, source.AsOf.Time+min(source.TTL, maxAge)
	it.weight = t.limits.Weigh(int(unsafe.Sizeof(it.Value)) + len(source.RedisKey) + source.Bytes)
	if len(source.TagKeys) > 0 {
		hashes := make([]uint64, len(source.TagKeys))
		for i, tagKey := range source.TagKeys {
			hashes[i] = pubsub.Hash(tagKey)
		}
		it.tagHashes = &hashes
	}
	t.items.all.Set(t.hashKey(key), &it.header)
	return &it.Entry
}

// Len returns the approximate number of entries, valid or not. A nil tier has none.
func (t *Tier[K, V]) Len() int {
	if t == nil {
		return 0
	}
	return t.items.all.EstimatedSize()
}

// Close frees the entries. It does nothing if t is nil.
func (t *Tier[K, V]) Close() {
	if t != nil {
		t.items.all.InvalidateAll()
	}
}
