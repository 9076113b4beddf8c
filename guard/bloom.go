package guard

import (
	"cmp"
	"context"
	"iter"
	"time"

	"github.com/levee-cache/levee/internal/policy"
)

// BloomConfig configures a [Bloom] filter. Capacity and Keys are required.
type BloomConfig[K comparable] struct {
	// Capacity is the expected number of keys. At the default rate each takes
	// 1.2 bytes of Redis. A rebuild that finds more keys grows the filter.
	Capacity int
	// FalsePositiveRate is the fraction of nonexistent keys that still reach the loader
	// when the filter is at capacity, from 1e-9 to 0.5. Default 0.01.
	FalsePositiveRate float64
	// Keys lists every key that exists, in any order. It must yield an error if it
	// cannot finish, since a key that it omits is reported as not found. If it yields
	// nothing for Config.LoadTimeout, the scan is canceled and retried with the timeout
	// doubled.
	Keys func(context.Context) iter.Seq2[K, error]
	// RebuildEvery is the interval between rebuilds, which
	// remove the keys that were deleted. Default 1 h.
	RebuildEvery time.Duration
}

// Bloom returns levee.ErrNotFound for keys that cannot exist, with no load and
// no write to Redis. It stops a flood of distinct nonexistent keys, which [Null]
// cannot. K must be the cache's key type.
//
// All processes share one filter in Redis, which one of them builds in the
// background. Whenever it is not ready, misses are loaded as usual.
//
// Save, Create, Set and Invalidate add keys to the filter, so every process that writes
// needs this guard, and an externally inserted record needs Invalidate. To detect a
// missing call, one rejected key per second
// is loaded anyway. If it exists, the filter logs a warning and rejects
// nothing until its next rebuild.
func Bloom[K comparable](cfg BloomConfig[K]) Guard {
	rate := cmp.Or(cfg.FalsePositiveRate, 0.01)
	switch {
	case cfg.Keys == nil:
		return newInvalidGuard("guard.Bloom: Keys must not be nil: set a function that lists every key")
	case !(rate >= policy.MinBloomRate && rate <= policy.MaxBloomRate):
		return newInvalidGuard("guard.Bloom: FalsePositiveRate must be from %v to %v, or 0 for the default, got %v", policy.MinBloomRate, policy.MaxBloomRate, rate)
	case cfg.Capacity <= 0:
		return newInvalidGuard("guard.Bloom: Capacity must be the expected number of keys, got %d", cfg.Capacity)
	case int64(cfg.Capacity) > policy.MaxBloomCapacity(rate):
		return newInvalidGuard("guard.Bloom: Capacity is %d, and a Redis string of 512 MB holds %d keys at this rate: lower it, or raise FalsePositiveRate",
			cfg.Capacity, policy.MaxBloomCapacity(rate))
	case cfg.RebuildEvery < 0:
		return newInvalidGuard("guard.Bloom: RebuildEvery must be positive, or 0 for the default, got %v", cfg.RebuildEvery)
	}
	return setter(func(p *policy.Policy) error {
		p.Bloom = &policy.Bloom{Capacity: cfg.Capacity, Rate: rate, RebuildInterval: cmp.Or(cfg.RebuildEvery, time.Hour), Keys: cfg.Keys}
		return checkKeyType[K]("guard.Bloom", p)
	})
}
