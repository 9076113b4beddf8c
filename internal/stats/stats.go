// Package stats holds the counters behind a cache's Stats.
package stats

import (
	"sync/atomic"
	"unsafe"
)

// Counters is shared by the components of one cache. levee.Stats documents each metric.
type Counters struct {
	LocalHits, NotFoundReads Striped

	LocalMisses, RedisHits, RedisMisses, StaleServes atomic.Uint64
	Loads, LoadedKeys, LoadErrors, LoadNanos         atomic.Uint64
	Refreshes, LockWaits, LockTimeouts               atomic.Uint64
	Oversized, Unencodable, Corrupt, RedisErrors     atomic.Uint64
	Audits, AuditMismatches                          atomic.Uint64

	RejectedByValidate, RejectedByBloom, RejectedBySingleflight   atomic.Uint64
	RejectedByBreaker, RejectedByRateLimit, RejectedByConcurrency atomic.Uint64
}

const stripeBits = 6

// Striped is a counter for the local hit path, where contention for one cache line
// would cost more than the hit.
type Striped struct {
	stripes [1 << stripeBits]struct {
		n atomic.Uint64
		_ [56]byte
	}
}

// Inc adds one.
func (s *Striped) Inc() {
	// Hashing a stack address maps each goroutine to one stripe at no cost.
	var onStack byte
	page := uint64(uintptr(unsafe.Pointer(&onStack))) >> 11
	s.stripes[page*0x9E3779B97F4A7C15>>(64-stripeBits)].n.Add(1)
}

// Load returns the count.
func (s *Striped) Load() (n uint64) {
	for i := range s.stripes {
		n += s.stripes[i].n.Load()
	}
	return n
}
