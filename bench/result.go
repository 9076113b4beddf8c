package main

import (
	"cmp"
	"maps"
	"slices"
)

// A metric is a measured quantity. Higher is better only for rate. An "op" is a call,
// or one key of a batch call.
type metric int

const (
	rate metric = iota
	lastCallerLatency
	entryBytes
	p99
	allocs
	redisLookups
	redisCPU
	processCPU
	statements
	staleReads
	loadCount
	waiterLag
	drainTime
	peakMemory
)

func (m metric) String() string {
	return [...]string{
		rate: "ops/s", lastCallerLatency: "ms to last caller", entryBytes: "bytes/entry", p99: "p99 ms", allocs: "allocs/op",
		redisLookups: "Redis lookups/op", redisCPU: "Redis CPU µs/op", processCPU: "Go CPU µs/op",
		statements: "statements/1k ops", staleReads: "stale reads/1k ops",
		loadCount: "loads", waiterLag: "ms first to last", drainTime: "seconds", peakMemory: "peak MB",
	}[m]
}

// improvementRatio returns the factor by which a is better than b.
func (m metric) improvementRatio(a, b float64) float64 {
	if m == rate {
		return a / b
	}
	return b / a
}

// A sample is the measurements of one iteration.
type sample map[metric]float64

// A series is one implementation's samples in one case.
type series struct {
	implementation
	values map[metric][]float64
}

func (s *series) addSample(measured sample) {
	if s.values == nil {
		s.values = map[metric][]float64{}
	}
	for m, value := range measured {
		s.values[m] = append(s.values[m], value)
	}
}

func (s series) hasMetric(m metric) bool { return len(s.values[m]) > 0 }

func (s series) median(m metric) float64 {
	sorted := slices.Sorted(slices.Values(s.values[m]))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// spread is half the range of the samples, as a fraction of their median.
func (s series) spread(m metric) float64 {
	return (slices.Max(s.values[m]) - slices.Min(s.values[m])) / 2 / s.median(m)
}

// quantile sorts values in place, and returns their q-quantile.
func quantile[T cmp.Ordered](values []T, q float64) T {
	slices.Sort(values)
	return values[int(q*float64(len(values)))]
}

type result struct {
	benchmarkCase
	series []series
}

// listMetrics returns the measured metrics, starting with the primary one.
func (r result) listMetrics() []metric {
	others := map[metric][]float64{}
	for _, s := range r.series {
		maps.Copy(others, s.values)
	}
	delete(others, r.primaryMetric)
	return append([]metric{r.primaryMetric}, slices.Sorted(maps.Keys(others))...)
}

// findBest returns the series with the best median of m among the implementations in roles.
func (r result) findBest(m metric, roles role) (best series, ok bool) {
	for _, s := range r.series {
		if s.role&roles != 0 && s.hasMetric(m) && (!ok || m.improvementRatio(s.median(m), best.median(m)) > 1) {
			best, ok = s, true
		}
	}
	return best, ok
}

// computeRatio returns the factor by which levee is better than the best implementation
// in roles.
func (r result) computeRatio(m metric, roles role) (ratio float64, ok bool) {
	leveeSeries, haveLevee := r.findBest(m, underTest)
	peer, havePeer := r.findBest(m, roles)
	if !haveLevee || !havePeer {
		return 0, false
	}
	return m.improvementRatio(leveeSeries.median(m), peer.median(m)), true
}
