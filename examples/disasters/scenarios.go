package main

import (
	"math/rand/v2"
	"time"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/loader"
)

// A scenario is one failure mode: the traffic, and levee's configuration for it.
type scenario struct {
	title, description string

	duration          time.Duration
	requestsPerSecond int
	nextID            func(*rand.Rand) int64 // the id of the next request
	cachedCount       int                    // products 1 to cachedCount are cached at the start
	ttl               time.Duration
	queryDuration     time.Duration
	// Redis is unresponsive from downAt until upAt.
	downAt, upAt time.Duration
	// Product 1 is updated externally at updateAt, unless updateAt is zero.
	updateAt time.Duration

	bloom       *guard.BloomConfig[int64]
	extraGuards []guard.Guard
	local       levee.Local
}

func uniformKeys(n int64) func(*rand.Rand) int64 {
	return func(r *rand.Rand) int64 { return 1 + r.Int64N(n) }
}

func newScenarios(db *database) []scenario {
	return []scenario{{
		title: "Penetration",
		description: "Requests for random nonexistent ids. No id repeats, so negative caching\n" +
			"cannot help. levee has guard.Bloom.",
		duration: time.Second, requestsPerSecond: 1000, ttl: time.Minute, queryDuration: 10 * time.Millisecond,
		nextID: func(r *rand.Rand) int64 { return productCount + 1 + r.Int64N(1<<60) },
		bloom:  &guard.BloomConfig[int64]{Capacity: productCount, Keys: loader.Column[int64](db.pool, `SELECT id FROM products`)},
	}, {
		title: "Breakdown",
		description: "A hot key expires: every request reads one product, whose query takes 50 ms.\n" +
			"levee uses its defaults.",
		duration: 1250 * time.Millisecond, requestsPerSecond: 1000, ttl: 700 * time.Millisecond, queryDuration: 50 * time.Millisecond,
		nextID: uniformKeys(1), cachedCount: 1,
	}, {
		title: "Avalanche",
		description: "Mass expiry: 300 products that were cached together expire together. levee has\n" +
			"guard.Jitter(0.8), since the default 10% of a 1 s TTL is too short to see.",
		duration: 2 * time.Second, requestsPerSecond: 2000, ttl: time.Second, queryDuration: 10 * time.Millisecond,
		nextID: uniformKeys(300), cachedCount: 300,
		extraGuards: []guard.Guard{guard.Jitter(0.8)},
	}, {
		title: "Redis outage",
		description: "Redis is unresponsive from 0.3 s to 1.5 s, while requests read 20 products.\n" +
			"levee has Config.Local, whose entries then expire within a second. It resumes\n" +
			"Redis reads 1 s late, so that every instance can deliver its invalidations first.",
		duration: 3000 * time.Millisecond, requestsPerSecond: 1000, ttl: time.Minute, queryDuration: 10 * time.Millisecond,
		nextID: uniformKeys(20), cachedCount: 20,
		downAt: 300 * time.Millisecond, upAt: 1500 * time.Millisecond,
		local: levee.Local{MaxEntries: 1000},
	}, {
		title: "External update",
		description: "At 0.2 s an external UPDATE changes one of 3 hot products, with no invalidation.\n" +
			"levee has guard.Audit(10), so each instance checks 10 hits per second. It repairs\n" +
			"a mismatch after 0.5 s, in case an invalidation is in flight.",
		duration: 2 * time.Second, requestsPerSecond: 1000, ttl: time.Minute, queryDuration: 10 * time.Millisecond,
		nextID: uniformKeys(3), cachedCount: 3,
		updateAt:    200 * time.Millisecond,
		extraGuards: []guard.Guard{guard.Audit(10)},
	}}
}
