// Package policy holds the settings of a cache's guards, and the limiters
// that protect the database.
package policy

import (
	"math/rand/v2"
	"reflect"
	"time"

	"github.com/levee-cache/levee/internal/clock"
)

// A Policy has a field for each kind of guard, so a later guard replaces an earlier
// one. A setting that is not positive is off, and so is a nil limiter.
type Policy struct {
	KeyType reflect.Type // is set before the guards are applied

	Validators []any // each a func(K) error
	Bloom      *Bloom
	MaxWaiters int
	LockWait   time.Duration

	Breaker     *Breaker
	RateLimit   *RateLimit
	Concurrency *Concurrency

	Null, Stale, OnError time.Duration
	Jitter               float64

	DoubleDelete    time.Duration
	AuditsPerSecond float64
}

// A Setter is the implementation of every guard except guard.Func.
type Setter interface {
	Set(*Policy) error
}

// AddJitter adds a random fraction of ttl to it.
func (p *Policy) AddJitter(ttl time.Duration) time.Duration {
	return ttl + min(p.computeJitter(ttl), max(clock.MaxDuration-1-ttl, 0))
}

// SubtractJitter is AddJitter for a ttl that is an upper bound.
func (p *Policy) SubtractJitter(ttl time.Duration) time.Duration {
	return ttl - time.Duration(float64(p.computeJitter(ttl))/(1+max(p.Jitter, 0)))
}

func (p *Policy) computeJitter(ttl time.Duration) time.Duration {
	if p.Jitter <= 0 || ttl <= 0 || ttl == clock.MaxDuration {
		return 0
	}
	return time.Duration(float64(ttl) * p.Jitter * rand.Float64())
}
