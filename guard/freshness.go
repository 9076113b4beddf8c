package guard

import (
	"time"

	"github.com/levee-cache/levee/internal/policy"
)

// DoubleDelete invalidates a key a second time, delay after Save, Destroy, Create or
// an invalidation. It repairs the most common mistake: a call inside a database
// transaction, with a read before the commit, which caches the old row. A row that
// WriteThrough cached stays a hit, and the first read after delay revalidates it.
//
// The deadline is stored in Redis, so it survives a crash of the writer. It costs
// one more load of a key that is read both during the delay and after it. levee.Tx is
// exact, and needs no double delete. The default is 3 s, and [Off] turns it off.
func DoubleDelete(delay time.Duration) Guard {
	if (delay < time.Millisecond || delay > 24*time.Hour) && delay != Off {
		return newInvalidGuard("guard.DoubleDelete(%v): the delay must be between 1ms and 24h, or guard.Off", delay)
	}
	return newSetter(func(p *policy.Policy) { p.DoubleDelete = max(delay, 0) })
}

// Audit measures real staleness. In each process it reloads up to perSecond of the
// hits in the background, under the other guards, and compares. A difference means
// that a write was not followed by an invalidation. If no invalidation follows within
// half a second, it is repaired, counted in levee.Stats.AuditMismatches, and logged with
// the key and the names of the fields.
func Audit(perSecond float64) Guard {
	if !(perSecond >= 1e-6) {
		return newInvalidGuard("guard.Audit(%v): perSecond must be positive, such as 1", perSecond)
	}
	return newSetter(func(p *policy.Policy) { p.AuditsPerSecond = perSecond })
}
