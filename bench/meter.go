package main

import (
	"context"
	"runtime"
	"time"
)

// latencySampleInterval is the sampleInterval for calls that use the network. It is
// odd, so that sampling does not align with batch boundaries.
const latencySampleInterval = 7

// A usage is Redis's key lookup count, which shows the tier that served the reads, and
// the CPU seconds of Redis and of this process.
type usage struct{ lookups, redisCPU, processCPU float64 }

// A meter accumulates the timed sections of one iteration.
type meter struct {
	profiler  *profiler
	readUsage func() usage
	used      usage
	elapsed   time.Duration
	units     int // calls or keys
	mallocs   uint64
	latencies []time.Duration
}

// measure times fn, which returns the number of units of work that it did.
func (m *meter) measure(fn func() int) {
	var before, after runtime.MemStats
	runtime.GC() // excludes the previous implementation's garbage from this measurement
	defer m.profiler.start()()
	used := m.readUsage()
	runtime.ReadMemStats(&before)
	start := time.Now()
	m.units += fn()
	m.elapsed += time.Since(start)
	runtime.ReadMemStats(&after)
	m.mallocs += after.Mallocs - before.Mallocs
	now := m.readUsage()
	m.used.lookups += now.lookups - used.lookups
	m.used.redisCPU += now.redisCPU - used.redisCPU
	m.used.processCPU += now.processCPU - used.processCPU
}

// measureLoad times generator, counting each call as unitsPerCall units of work.
func (m *meter) measureLoad(ctx context.Context, generator loadGenerator, unitsPerCall int) {
	m.measure(func() int {
		calls, latencies := generator.run(ctx)
		m.latencies = append(m.latencies, latencies...)
		return calls * unitsPerCall
	})
}

func (m *meter) buildSample() sample {
	s := sample{rate: float64(m.units) / m.elapsed.Seconds(), allocs: m.perUnit(float64(m.mallocs))}
	s[redisLookups], s[redisCPU], s[processCPU] = m.perUnit(m.used.lookups), m.perUnit(m.used.redisCPU*1e6), m.perUnit(m.used.processCPU*1e6)
	if len(m.latencies) >= 100 {
		s[p99] = toMilliseconds(quantile(m.latencies, 0.99))
	}
	return s
}

// perUnit divides total by the units of work.
func (m *meter) perUnit(total float64) float64 { return total / float64(m.units) }

func toMilliseconds(d time.Duration) float64 { return d.Seconds() * 1e3 }
