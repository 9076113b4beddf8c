package guard

import (
	"cmp"
	"math"
	"time"

	"github.com/levee-cache/levee/internal/policy"
)

// Concurrency allows n concurrent calls to the loader. Another waits for up to half of
// the cache's LoadTimeout, and is then rejected with levee.ErrOverloaded. The default
// is 128 for each cache, and [Off] removes the limit.
//
// A call holds its permit until the loader returns, even past LoadTimeout. Loads
// nested in it can borrow that permit, one at a time, so it cannot block them.
func Concurrency(n int) Guard {
	if n == Off {
		return newSetter(func(p *policy.Policy) { p.Concurrency = nil })
	}
	if n <= 0 {
		return newInvalidGuard("guard.Concurrency(%d): n must be positive, or guard.Off", n)
	}
	limit := policy.NewConcurrency(n)
	return newSetter(func(p *policy.Policy) { p.Concurrency = limit })
}

// RateLimit allows perSecond calls to the loader in this process, in bursts of up to
// burst. A call that would have to wait more than 250 ms is rejected
// immediately with levee.ErrOverloaded. A batch counts as one call.
func RateLimit(perSecond float64, burst int) Guard {
	if !(perSecond > 0) || burst <= 0 {
		return newInvalidGuard("guard.RateLimit(%v, %d): perSecond and burst must be positive", perSecond, burst)
	}
	limit := policy.NewRateLimit(perSecond, burst)
	return newSetter(func(p *policy.Policy) { p.RateLimit = limit })
}

// BreakerConfig configures a [Breaker]. The zero value is valid.
type BreakerConfig struct {
	// Failures is the number of consecutive failed loads that opens the breaker. Default 5.
	Failures int
	// OpenFor is how long it then rejects loads before it allows one trial. Default 5 s.
	OpenFor time.Duration
}

// Breaker is a circuit breaker. It stops calling a loader that keeps failing or timing
// out, and returns levee.ErrOverloaded instead. Missing records, cancellations and
// rejections by other guards are not failures.
func Breaker(cfg BreakerConfig) Guard {
	if cfg.Failures < 0 || cfg.Failures > math.MaxInt32 || cfg.OpenFor < 0 {
		return newInvalidGuard("guard.Breaker(%+v): Failures and OpenFor must be positive, or 0 for their defaults", cfg)
	}
	breaker := policy.NewBreaker(cmp.Or(cfg.Failures, 5), cmp.Or(cfg.OpenFor, 5*time.Second))
	return newSetter(func(p *policy.Policy) { p.Breaker = breaker })
}
