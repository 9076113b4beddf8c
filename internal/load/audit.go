package load

import (
	"time"

	"github.com/levee-cache/levee/internal/store"
	"github.com/levee-cache/levee/internal/wait"
)

// auditGracePeriod is how long a difference must last without an invalidation, since an
// Invalidate that follows its commit may be in flight.
const auditGracePeriod = 500 * time.Millisecond

// audit compares the loaded value with the cached one. If they differ and the lease is
// still valid after the grace period, the write was never followed by an invalidation.
func (c *call) audit() store.LoadOutcome {
	l, item, lease := c.loader, &c.loads[0].item, c.loads[0].flight.snapshot
	cached, ok := l.decodeSnapshot(&lease)
	if item.Err != nil || !ok {
		return store.Loaded
	}
	l.cfg.Counters.Audits.Add(1)
	fields := []string{"(whether the record exists)"}
	if cached.Absent == item.Absent {
		fields = l.cfg.Records.diff(cached.Value, item.Value)
	}
	if len(fields) == 0 {
		return store.Unchanged
	}
	if wait.Sleep(c, min(auditGracePeriod, l.cfg.Timeout/4)) != nil {
		return store.Loaded
	}
	current := store.Snapshot{Key: lease.Key}
	l.cfg.Store.Get(c, &current)
	if current.VersionPrefix != lease.VersionPrefix || !current.IsServable() {
		return store.Loaded
	}
	l.cfg.Counters.AuditMismatches.Add(1)
	l.cfg.Logger.Warn("levee: an audit found a stale value, so a write has not been followed by Invalidate", "key", lease.Key, "fields", fields)
	return store.Repaired
}
