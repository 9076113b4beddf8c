package guard

import (
	"time"

	"github.com/levee-cache/levee/internal/policy"
)

// Null is negative caching: it caches for ttl that a record does not exist, so that
// repeated reads do not reach the database. A write to the key invalidates that. The default is two
// minutes, or the cache's TTL if that is shorter. With [Off], there are no negative entries.
func Null(ttl time.Duration) Guard {
	if ttl <= 0 && ttl != Off {
		return newInvalidGuard("guard.Null(%v): ttl must be positive, or guard.Off", ttl)
	}
	return newSetter(func(p *policy.Policy) { p.Null = ttl })
}

// Jitter lengthens each TTL by a random fraction of itself, up to fraction, so that
// entries written together do not expire together. A TTL from Config.TTLFor is an
// upper bound, and is shortened instead. The default is 0.1. With [Off], TTLs are exact.
func Jitter(fraction float64) Guard {
	if !(fraction > 0 && fraction <= 1) && fraction != Off {
		return newInvalidGuard("guard.Jitter(%v): fraction must be above 0 and at most 1, such as 0.1, or guard.Off", fraction)
	}
	return newSetter(func(p *policy.Policy) { p.Jitter = fraction })
}

// LogicalExpiry is stale-while-revalidate: it serves a value for stale past its TTL,
// while one process refreshes it in the background, so that readers of a hot key never
// wait. With levee.NoExpiry the entry has no Redis TTL at all.
//
// A write or invalidation still removes the value immediately. Negative entries are not served
// past their TTL.
func LogicalExpiry(stale time.Duration) Guard {
	if stale <= 0 {
		return newInvalidGuard("guard.LogicalExpiry(%v): stale must be positive, or levee.NoExpiry", stale)
	}
	return newSetter(func(p *policy.Policy) { p.Stale = stale })
}

// StaleIfError keeps a value for stale past its TTL. A read in that time loads as
// usual, and gets the old value only if the load fails or a guard rejects it. A value
// that was overwritten or invalidated is never served.
func StaleIfError(stale time.Duration) Guard {
	if stale <= 0 {
		return newInvalidGuard("guard.StaleIfError(%v): stale must be positive, or levee.NoExpiry", stale)
	}
	return newSetter(func(p *policy.Policy) { p.OnError = stale })
}
