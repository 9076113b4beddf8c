package policy

import (
	"math"
	"time"
)

// The limits of a Bloom filter's configuration.
const (
	// MinBloomRate is the false-positive rate at which adding a key takes 30 commands.
	MinBloomRate = 1e-9
	// MaxBloomRate is the highest rate for which the sizing formula holds.
	MaxBloomRate = 0.5
	// MaxBloomBytes is Redis's longest string, less the filter's 80-byte header.
	MaxBloomBytes = 512<<20 - 80
)

// Bloom configures a Bloom filter.
type Bloom struct {
	Capacity        int
	Rate            float64
	RebuildInterval time.Duration
	Keys            any // a func(context.Context) iter.Seq2[K, error]
}

// MaxBloomCapacity returns the number of keys that the largest filter holds at rate.
func MaxBloomCapacity(rate float64) int64 {
	return int64(MaxBloomBytes * 8 * math.Ln2 * math.Ln2 / -math.Log(rate))
}
