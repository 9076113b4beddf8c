package codec

import (
	"math"
	"math/bits"
)

// encodeZigzag moves the sign to the lowest bit, so that small negative numbers have
// short varints.
func encodeZigzag(i int64) uint64 { return uint64(i<<1 ^ i>>63) }

func decodeZigzag(u uint64) int64 { return int64(u>>1) ^ -int64(u&1) }

// packFloat reverses the bytes, so that floats with trailing zero bits have short varints.
func packFloat(f float64) uint64 { return bits.ReverseBytes64(math.Float64bits(f)) }

func unpackFloat(u uint64) float64 { return math.Float64frombits(bits.ReverseBytes64(u)) }
