package bloom

import (
	"github.com/bits-and-blooms/bloom/v3"

	"github.com/levee-cache/levee/internal/policy"
)

const (
	// minSize is large enough for a filter of a few keys to reach its false-positive rate.
	minSize = 128
	maxSize = policy.MaxBloomBytes

	// A key's bits come from the series x = (x*seriesMultiplier + step) % seriesModulus, which
	// is exact in Lua's floats. Without the multiplier, a key's bits would collide too often
	// for low false-positive rates.
	seriesModulus, seriesMultiplier = 1<<47 - 1, 29
)

// parameters are a bitmap's size in bytes, and the number of bits that each key sets.
type parameters struct{ size, hashCount int }

func computeParameters(capacity int64, rate float64) parameters {
	bitCount, hashCount := bloom.EstimateParameters(uint(capacity), rate)
	return parameters{size: min(max(int(bitCount/8+1), minSize), maxSize), hashCount: int(hashCount)}
}

// A keyHash determines a key's bits for any parameters. Scripts read those from the
// bitmap's header, so their callers need not know them.
type keyHash struct{ start, step uint64 }

func hashKey(key string) keyHash {
	hashes := bloom.Locations([]byte(key), 2)
	return keyHash{hashes[0] % seriesModulus, hashes[1] % seriesModulus}
}

// A bitmap is a build's in-memory bitmap, in Redis's bit order.
type bitmap struct {
	hashCount int
	bytes     []byte
}

func newBitmap(p parameters) bitmap { return bitmap{p.hashCount, make([]byte, p.size)} }

// add must set the same bits as forEachBit in lua/library.lua.
func (b bitmap) add(hash keyHash) {
	x := hash.start
	for range b.hashCount {
		bit := x % (uint64(len(b.bytes)) * 8)
		b.bytes[bit/8] |= 0x80 >> (bit % 8)
		x = (x*seriesMultiplier + hash.step) % seriesModulus
	}
}
