package main

import "context"

// cacheHits reads random cached records, singly or in batches.
func cacheHits[K comparable, V any](kt keyType[K], vt valueType[V]) workload {
	return newMemoryWorkload(kt, vt, func(f *memoryFixture[V]) iteration {
		if f.audited {
			return auditedHits(f)
		}
		f.verifyAll(f.keyCount)
		f.verifyAll(0)
		if f.readCall == callIndex {
			f.readAll(f.newReadOp)
		}
		g := loadGenerator{keySequences: uniformKeys(f.callerCount, f.keyCount), newOp: f.newReadOp, duration: f.duration, sampleInterval: latencySampleInterval}
		size := 1
		if f.batchSize > 0 {
			size = min(f.batchSize, f.keyCount)
			g.newOp, g.sampleInterval = f.newBatchReadOp(size), 1
		}
		if f.local {
			g.sampleInterval = 0 // reading the clock costs as much as the hit
		}
		return func(m *meter) sample {
			f.expectCounts("hits", 0, 0, func() { m.measureLoad(f.ctx, g, size) })
			return m.buildSample()
		}
	})
}

const auditsPerSecond = 10

// auditedHits allows for the loads of guard.Audit.
func auditedHits[V any](f *memoryFixture[V]) iteration {
	f.readAll(f.newReadOp)
	g := loadGenerator{keySequences: uniformKeys(f.callerCount, f.keyCount), newOp: f.newReadOp, duration: f.duration, sampleInterval: latencySampleInterval}
	return func(m *meter) sample {
		loads, _ := f.countSourceOps(func() { m.measureLoad(f.ctx, g, 1) })
		if maxLoads := auditsPerSecond*m.elapsed.Seconds() + 2; float64(loads) > maxLoads {
			f.Fatalf("hits made %d loads, expected at most %.0f", loads, maxLoads)
		}
		return m.buildSample()
	}
}

// randomTouches restarts the TTLs of random cached records.
func randomTouches(f *memoryFixture[user]) iteration {
	f.verifyAll(f.keyCount)
	f.verifyAll(0)
	touch := func(ctx context.Context, i int) error { return f.write(ctx, i, user{}) }
	g := loadGenerator{keySequences: uniformKeys(f.callerCount, f.keyCount), newOp: statelessOp(touch), duration: f.duration, sampleInterval: latencySampleInterval}
	return func(m *meter) sample {
		f.expectCounts("touches", 0, 0, func() { m.measureLoad(f.ctx, g, 1) })
		return m.buildSample()
	}
}

// notFoundReads reads nonexistent records. Each was requested before, so it has a
// negative entry unless a Bloom filter rejected it.
func notFoundReads(f *memoryFixture[user]) iteration {
	missingCount := f.keyCount - f.recordCount()
	// A filter admits a few keys: its false positives, and the rejections that levee
	// samples for verification.
	expectLoads := func(label string, loads int, fn func()) {
		if !f.bloom {
			f.expectCounts(label, loads, 0, fn)
		} else if actual, _ := f.countSourceOps(fn); actual > missingCount/20+10 {
			f.Fatalf("%s: the filter admitted %d of %d nonexistent keys", label, actual, missingCount)
		}
	}
	expectLoads("first reads", missingCount, func() {
		loadGenerator{keySequences: shuffledKeys(f.callerCount, missingCount), newOp: f.newNotFoundOp}.run(f.ctx)
	})
	f.verifyAll(f.recordCount())
	g := loadGenerator{keySequences: uniformKeys(f.callerCount, missingCount), newOp: f.newNotFoundOp, duration: f.duration, sampleInterval: latencySampleInterval}
	return func(m *meter) sample {
		expectLoads("later reads", 0, func() { m.measureLoad(f.ctx, g, 1) })
		return m.buildSample()
	}
}

// memoryFootprint fills an empty Redis and measures its memory usage.
func memoryFootprint(f *memoryFixture[user]) iteration {
	return func(*meter) sample {
		f.redis.flush(f.ctx)
		f.verifyAll(f.keyCount)
		return sample{entryBytes: float64(f.redis.measureMemory(f.ctx)) / float64(f.keyCount)}
	}
}
