package metrics

import (
	"sync"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/contrib/follow"
)

// A Set contains the caches and followers that one observer exports. Those with the
// same name are aggregated. The zero value is empty, and a Set is safe for
// concurrent use.
type Set struct {
	mu     sync.Mutex
	groups map[groupKey]*group
}

type groupKey struct {
	source *Source
	name   string
}

type group struct {
	members map[*func() any]struct{}
	// detachedTotals contains the final counter values of detached members, so that
	// counters stay monotonic.
	detachedTotals map[*Series]float64
}

// AttachCache adds a cache. detach removes it, and reports whether it was the last
// cache with that name. detach must be called at most once.
func (s *Set) AttachCache(name string, read func() levee.Stats) (detach func() (last bool)) {
	return s.attach(groupKey{Cache, name}, func() any { return new(read()) })
}

// AttachFollower adds a follower. detach removes it, and must be called at most once.
func (s *Set) AttachFollower(name string, read func() follow.Stats) (detach func()) {
	remove := s.attach(groupKey{Follower, name}, func() any { return new(read()) })
	return func() { remove() }
}

func (s *Set) attach(key groupKey, read func() any) func() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.groups == nil {
		s.groups = map[groupKey]*group{}
	}
	g := s.groups[key]
	if g == nil {
		g = &group{members: map[*func() any]struct{}{}, detachedTotals: map[*Series]float64{}}
		s.groups[key] = g
	}
	g.members[&read] = struct{}{}

	return func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		final := read()
		for metric, series := range key.source.allSeries {
			if metric.Kind == Counter {
				g.detachedTotals[series] += series.read(final)
			}
		}
		delete(g.members, &read)
		if len(g.members) == 0 {
			delete(s.groups, key)
		}
		return len(g.members) == 0
	}
}

// A Sample is the current value of one series of one cache or follower.
type Sample struct {
	*Metric
	Source     *Source
	Owner      string // the name of the cache or follower
	LabelValue string
	Value      float64
}

// Read returns a sample for every series of every cache and follower in the set.
func (s *Set) Read() (samples []Sample) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, g := range s.groups {
		var snapshots []any
		for read := range g.members {
			snapshots = append(snapshots, (*read)())
		}
		for metric, series := range key.source.allSeries {
			value := g.detachedTotals[series]
			for _, snapshot := range snapshots {
				memberValue := series.read(snapshot)
				if metric.Kind == Gauge {
					value = max(value, memberValue)
				} else {
					value += memberValue
				}
			}
			samples = append(samples, Sample{metric, key.source, key.name, series.LabelValue, value})
		}
	}
	return samples
}

func (s *Source) allSeries(yield func(*Metric, *Series) bool) {
	for _, metric := range s.Metrics {
		for i := range metric.Series {
			if !yield(metric, &metric.Series[i]) {
				return
			}
		}
	}
}
