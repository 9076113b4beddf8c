package local

import (
	"math"
	"math/bits"
)

// Limits bounds an in-process cache. A zero field means no limit.
type Limits struct {
	MaxEntries int
	MaxBytes   int64
}

// entryOverhead approximates an entry's size in bytes, excluding its data.
const entryOverhead = 160

// MaxWeight returns the limit on the total weight of all entries.
func (l Limits) MaxWeight() uint64 {
	if l.MaxBytes > 0 {
		return uint64(l.MaxBytes)
	}
	return uint64(l.MaxEntries)
}

// bucketCount returns a power of two that is large enough for hash collisions to be rare.
func (l Limits) bucketCount() int {
	entries := int(min(l.MaxWeight()/uint64(l.Weigh(entryOverhead)), 1<<21))
	return 1 << bits.Len(uint(min(max(2*entries, 1<<12), 1<<21)))
}

// Weigh returns the weight of an entry whose data size is bytes. With both limits set, the
// minimum weight is about MaxBytes/MaxEntries, so that MaxWeight enforces both.
func (l Limits) Weigh(bytes int) uint32 {
	if l.MaxBytes == 0 {
		return 1
	}
	weight := int64(bytes + entryOverhead)
	if l.MaxEntries > 0 {
		weight = max(weight, l.MaxBytes/int64(l.MaxEntries+1)+1)
	}
	return uint32(min(weight, math.MaxUint32))
}
