// Package metrics contains what the metrics exporters share: the name and
// description of each field of levee.Stats and follow.Stats, and the set of observed
// caches and followers.
package metrics

import (
	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/contrib/follow"
)

// A Kind is a metric's type, which also determines how caches with the same name are aggregated.
type Kind int

// The metric kinds.
const (
	Counter       Kind = iota // monotonic; aggregated by sum
	UpDownCounter             // not monotonic; aggregated by sum
	Gauge                     // a flag or shared state; aggregated by maximum
)

// A Metric is one series, or several that differ in the value of Label.
type Metric struct {
	Name   string // words joined by dots, without prefix or unit
	Unit   string // in UCUM: "s", "By", "1" for a ratio, "{thing}" for a count, "" for a flag
	Kind   Kind
	Help   string
	Label  string // empty if there is one series
	Series []Series
}

// A Series is one field of Stats.
type Series struct {
	LabelValue string
	read       func(stats any) float64 // takes a pointer to the Stats of its Source
}

type stats = levee.Stats

func singleSeries[S any, N uint64 | int | float64](read func(*S) N) []Series {
	return []Series{labeledSeries("", read)}
}

func labeledSeries[S any, N uint64 | int | float64](labelValue string, read func(*S) N) Series {
	return Series{labelValue, func(s any) float64 { return float64(read(s.(*S))) }}
}

func boolToInt(value bool) int {
	if value {
		return 1
	}
	return 0
}

// LoadHelp describes the load duration histogram.
const LoadHelp = "Duration of calls to the loader."

// LoadBuckets are in seconds, and range from a primary key query to the default LoadTimeout.
var LoadBuckets = []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10}

// A Source is a type of object that has metrics.
type Source struct {
	Label   string // the label whose value is the object's name
	Metrics []*Metric
}

// The metric sources.
var (
	Cache    = &Source{"cache", cacheMetrics}
	Follower = &Source{"follower", followerMetrics}
	Sources  = []*Source{Cache, Follower}
)

// followerMetrics covers every field of follow.Stats.
var followerMetrics = []*Metric{
	{"follower.leading", "", Gauge, "1 in the process that reads the database's changes.", "", singleSeries(func(s *follow.Stats) int { return boolToInt(s.Leading) })},
	{"follower.position", "By", Gauge, "Position in the database's log up to which every invalidation has been applied to Redis.", "", singleSeries(func(s *follow.Stats) uint64 { return s.Position })},
	{"follower.lag", "s", Gauge, "Time since the database's log advanced past the confirmed position.", "", singleSeries(func(s *follow.Stats) float64 { return s.Lag.Seconds() })},
	{"follower.backlog", "By", Gauge, "Size of the database's log after the confirmed position.", "", singleSeries(func(s *follow.Stats) uint64 { return s.LagBytes })},
	{"follower.unfollowed_tables", "{table}", Gauge, "Tables that cannot be followed because they were altered.", "", singleSeries(func(s *follow.Stats) int { return s.UnfollowedTables })},
	{"follower.rows", "{row}", Counter, "Rows that this process invalidated.", "", singleSeries(func(s *follow.Stats) uint64 { return s.Rows })},
	{"follower.clears", "{clear}", Counter, "Times that this process cleared a whole cache.", "", singleSeries(func(s *follow.Stats) uint64 { return s.Clears })},
	{"follower.errors", "{error}", Counter, "Failed attempts to follow the database.", "", singleSeries(func(s *follow.Stats) uint64 { return s.Errors })},
}

// cacheMetrics covers every field of levee.Stats.
var cacheMetrics = []*Metric{
	{"hits", "{key}", Counter, "Reads served by a tier, including negative entries.", "tier", []Series{
		labeledSeries("local", func(s *stats) uint64 { return s.LocalHits }),
		labeledSeries("redis", func(s *stats) uint64 { return s.RedisHits }),
	}},
	{"misses", "{key}", Counter, "Reads that missed in a tier.", "tier", []Series{
		labeledSeries("local", func(s *stats) uint64 { return s.LocalMisses }),
		labeledSeries("redis", func(s *stats) uint64 { return s.RedisMisses }),
	}},
	{"absences", "{key}", Counter, "Reads of records that do not exist.", "", singleSeries(func(s *stats) uint64 { return s.Absences })},
	{"stale_serves", "{key}", Counter, "Values served past their TTL.", "", singleSeries(func(s *stats) uint64 { return s.StaleServes })},
	{"local.entries", "{entry}", UpDownCounter, "Entries in the local tier.", "", singleSeries(func(s *stats) int { return s.LocalEntries })},

	{"loads", "{call}", Counter, "Calls to the loader.", "", singleSeries(func(s *stats) uint64 { return s.Loads })},
	{"loaded_keys", "{key}", Counter, "Keys requested from the loader.", "", singleSeries(func(s *stats) uint64 { return s.LoadedKeys })},
	{"load.errors", "{call}", Counter, "Calls to the loader that failed.", "", singleSeries(func(s *stats) uint64 { return s.LoadErrors })},
	{"load.time", "s", Counter, "Time spent in the loader.", "", singleSeries(func(s *stats) float64 { return s.LoadTime.Seconds() })},
	{"refreshes", "{key}", Counter, "Keys reloaded in the background.", "", singleSeries(func(s *stats) uint64 { return s.Refreshes })},
	{"lock.waits", "{key}", Counter, "Misses that waited for another process's load or for a write.", "", singleSeries(func(s *stats) uint64 { return s.LockWaits })},
	{"lock.timeouts", "{key}", Counter, "Misses that timed out waiting for another process's load.", "", singleSeries(func(s *stats) uint64 { return s.LockTimeouts })},
	{"refusals", "{refusal}", Counter, "Keys and loader calls that a guard rejected.", "guard", []Series{
		labeledSeries("validate", func(s *stats) uint64 { return s.Refusals.Validate }),
		labeledSeries("bloom", func(s *stats) uint64 { return s.Refusals.Bloom }),
		labeledSeries("singleflight", func(s *stats) uint64 { return s.Refusals.Singleflight }),
		labeledSeries("breaker", func(s *stats) uint64 { return s.Refusals.Breaker }),
		labeledSeries("rate_limit", func(s *stats) uint64 { return s.Refusals.RateLimit }),
		labeledSeries("concurrency", func(s *stats) uint64 { return s.Refusals.Concurrency }),
	}},
	{"breaker.open", "", Gauge, "1 while the loader's breaker rejects loads.", "", singleSeries(func(s *stats) int { return boolToInt(s.BreakerOpen) })},

	{"audits", "{key}", Counter, "Hits that guard.Audit compared with the database.", "", singleSeries(func(s *stats) uint64 { return s.Audits })},
	{"audit.mismatches", "{key}", Counter, "Audited hits that were stale.", "", singleSeries(func(s *stats) uint64 { return s.AuditMismatches })},

	{"uncached_values", "{value}", Counter, "Values that were returned but could not be cached.", "reason", []Series{
		labeledSeries("oversized", func(s *stats) uint64 { return s.Oversized }),
		labeledSeries("unencodable", func(s *stats) uint64 { return s.Unencodable }),
	}},
	{"corrupt_reads", "{key}", Counter, "Reads that found a corrupt entry in Redis.", "", singleSeries(func(s *stats) uint64 { return s.Corrupt })},

	{"redis.errors", "{error}", Counter, "Redis commands that failed or timed out.", "", singleSeries(func(s *stats) uint64 { return s.RedisErrors })},
	{"redis.down", "", Gauge, "1 while reads bypass Redis or one of its nodes.", "", singleSeries(func(s *stats) int { return boolToInt(s.RedisDown) })},
	{"pending_invalidations", "{invalidation}", UpDownCounter, "Invalidations that have not been applied to Redis.", "", singleSeries(func(s *stats) int { return s.PendingInvalidations })},

	{"bloom.ready", "", Gauge, "1 while the Bloom filter rejects keys.", "", singleSeries(func(s *stats) int { return boolToInt(s.Bloom.Ready) })},
	{"bloom.fill", "1", Gauge, "Fraction of the Bloom filter's bits that are set.", "", singleSeries(func(s *stats) float64 { return s.Bloom.Fill })},
	{"bloom.rejections", "{key}", Counter, "Keys that the Bloom filter rejected.", "", singleSeries(func(s *stats) uint64 { return s.Bloom.Rejections })},

	{"queue.depth", "{key}", Gauge, "Keys in the write-behind queue, across all processes.", "", singleSeries(func(s *stats) int { return s.Queue.Depth })},
	{"queue.oldest_age", "s", Gauge, "Age of the oldest queued change.", "", singleSeries(func(s *stats) float64 { return s.Queue.OldestAge.Seconds() })},
	{"queue.failed", "{key}", Gauge, "Changes in the failed list, across all processes.", "", singleSeries(func(s *stats) int { return s.Queue.Failed })},
	{"queue.flushed", "{change}", Counter, "Queued changes that this process wrote.", "", singleSeries(func(s *stats) uint64 { return s.Queue.Flushed })},
	{"queue.flush_errors", "{call}", Counter, "Calls to the write-behind writer that failed.", "", singleSeries(func(s *stats) uint64 { return s.Queue.FlushErrors })},
	{"queue.refused", "{change}", Counter, "Changes rejected because the queue was full.", "", singleSeries(func(s *stats) uint64 { return s.Queue.Refused })},
}
