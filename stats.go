package levee

import "time"

// Stats is a snapshot of one [Cache] in this process. Counters start at [New], and
// reads count once for each key.
type Stats struct {
	// Reads by tier. A read that misses the local tier continues to Redis, and one
	// that misses there continues to the guards. A negative entry is a hit.
	LocalHits, LocalMisses uint64
	RedisHits, RedisMisses uint64
	// Absences counts reads of records that do not exist.
	Absences uint64
	// StaleServes counts values served past their TTL, by guard.LogicalExpiry or
	// guard.StaleIfError.
	StaleServes uint64
	// LocalEntries is the approximate number of entries in the local tier.
	LocalEntries int

	// Loads counts calls to the loader, LoadedKeys the keys that they requested,
	// and LoadErrors the calls that failed. LoadTime is their total duration.
	Loads, LoadedKeys, LoadErrors uint64
	LoadTime                      time.Duration
	// Refreshes counts keys reloaded in the background.
	Refreshes uint64
	// LockWaits counts misses that waited for another process's load or for a
	// write, and LockTimeouts those that stopped waiting for a load and ran their own.
	LockWaits, LockTimeouts uint64
	// Refusals counts each guard's rejections.
	Refusals Refusals
	// BreakerOpen reports whether guard.Breaker is rejecting loads.
	BreakerOpen bool

	// Audits counts the hits that guard.Audit compared with the database, and
	// AuditMismatches those that were stale.
	Audits, AuditMismatches uint64

	// Oversized and Unencodable count values that were returned but not cached.
	// Corrupt counts reads that found undecodable data in Redis.
	Oversized, Unencodable, Corrupt uint64

	// RedisErrors counts failed commands and timeouts.
	RedisErrors uint64
	// RedisDown reports whether reads are bypassing Redis, or one of its nodes.
	RedisDown bool
	// PendingInvalidations counts those that have not reached Redis and are being retried.
	PendingInvalidations int

	// Bloom is zero without guard.Bloom.
	Bloom BloomStats
	// Queue is zero without WriteBehind.
	Queue QueueStats
}

// Refusals counts rejections by guard. Validate, Bloom and Singleflight count
// keys. The others count calls to the loader.
type Refusals struct {
	Validate, Bloom, Singleflight, Breaker, RateLimit, Concurrency uint64
}

// BloomStats describes the filter that all processes share, as last observed.
type BloomStats struct {
	// Ready reports whether the filter is rejecting keys.
	Ready bool
	// Fill is the fraction of its bits that are set. It is about 0.5 at capacity.
	Fill float64
	// Rejections is the same count as Refusals.Bloom.
	Rejections uint64
}

// QueueStats describes the write-behind queue.
type QueueStats struct {
	// Depth is the number of keys waiting to be written, OldestAge the longest wait
	// among them, and Failed the size of the failed list. These cover all
	// processes, as last observed.
	Depth     int
	OldestAge time.Duration
	Failed    int
	// Flushed counts the changes that this process has written, FlushErrors its
	// calls to the writer that failed, and Refused the changes that it rejected
	// because the queue was full.
	Flushed, FlushErrors, Refused uint64
}

// Stats returns the cache's metrics, without waiting for Redis.
func (c *Cache[K, V]) Stats() Stats {
	n := c.counters
	s := Stats{
		LocalHits: n.LocalHits.Load(), LocalMisses: n.LocalMisses.Load(),
		RedisHits: n.RedisHits.Load(), RedisMisses: n.RedisMisses.Load(),
		Absences: n.NotFoundReads.Load(), StaleServes: n.StaleServes.Load(),
		Loads: n.Loads.Load(), LoadedKeys: n.LoadedKeys.Load(), LoadErrors: n.LoadErrors.Load(),
		LoadTime: time.Duration(n.LoadNanos.Load()), Refreshes: n.Refreshes.Load(),
		LockWaits: n.LockWaits.Load(), LockTimeouts: n.LockTimeouts.Load(),
		Refusals: Refusals{
			Validate: n.RejectedByValidate.Load(), Bloom: n.RejectedByBloom.Load(), Singleflight: n.RejectedBySingleflight.Load(),
			Breaker: n.RejectedByBreaker.Load(), RateLimit: n.RejectedByRateLimit.Load(), Concurrency: n.RejectedByConcurrency.Load(),
		},
		BreakerOpen: c.policy.Breaker.IsOpen(),
		Audits:      n.Audits.Load(), AuditMismatches: n.AuditMismatches.Load(),
		Oversized: n.Oversized.Load(), Unencodable: n.Unencodable.Load(), Corrupt: n.Corrupt.Load(),
		RedisErrors: n.RedisErrors.Load(), RedisDown: c.conn != nil && !c.conn.Healthy(),
		LocalEntries: c.local.Len(),
	}
	for _, entries := range c.listStores() {
		s.PendingInvalidations += entries.PendingCount()
	}
	if c.filter != nil {
		s.Bloom.Ready, s.Bloom.Fill = c.filter.State()
		s.Bloom.Rejections = s.Refusals.Bloom
	}
	if c.queue != nil {
		s.Queue = c.queue.readStats()
	}
	return s
}
