package guard

import (
	"time"

	"github.com/levee-cache/levee/internal/policy"
)

// Singleflight makes the callers in one process who miss the same key share one
// load. Above maxWaiters for a key, they get levee.ErrOverloaded. It is always on, by
// default with 100,000.
func Singleflight(maxWaiters int) Guard {
	if maxWaiters <= 0 {
		return newInvalidGuard("guard.Singleflight(%d): maxWaiters must be positive; the guard cannot be turned off", maxWaiters)
	}
	return newSetter(func(p *policy.Policy) { p.MaxWaiters = maxWaiters })
}

// Lock sets how long a miss waits while another process loads the same key. After
// that, or after two loads that stored nothing, it loads the key itself and stores
// nothing. The default is the cache's LoadTimeout. With [Off] no miss waits, so each
// process may load once.
//
// The lock is a lease in the entry itself. Its holder renews it while the loader
// runs, and it expires 3 s after a holder crashes.
func Lock(wait time.Duration) Guard {
	if wait <= 0 && wait != Off {
		return newInvalidGuard("guard.Lock(%v): wait must be positive, or guard.Off", wait)
	}
	return newSetter(func(p *policy.Policy) { p.LockWait = wait })
}
