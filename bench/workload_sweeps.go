package main

import "context"

// A sweep changes the state of every record once: it fills an empty cache, or empties a
// full one. Reading every record afterwards verifies the change.
type sweep struct {
	loadGenerator
	unitsPerCall int // records per call
	fills        bool
	loads, saves int // expected per pass
}

// newSweepIteration repeats passes for a quarter of -duration, since resetting and
// verifying take the rest.
func (f *memoryFixture[V]) newSweepIteration(s sweep) iteration {
	runPass := func(m *meter) {
		missing := f.keyCount
		if s.fills {
			f.redis.flush(f.ctx)
			missing = 0
		} else {
			f.readAll(f.newReadOp) // the previous pass's double delete may have expired the entries loaded just after it
		}
		f.expectCounts("the timed calls", s.loads, s.saves, func() { m.measureLoad(f.ctx, s.loadGenerator, s.unitsPerCall) })
		f.verifyAll(missing)
	}
	f.verifyAll(f.keyCount) // also opens connections and loads scripts
	return func(m *meter) sample {
		for runPass(m); m.elapsed < f.duration/4; {
			runPass(m)
		}
		return m.buildSample()
	}
}

// cacheMisses reads each record through an empty cache.
func cacheMisses[K comparable, V any](kt keyType[K], vt valueType[V]) workload {
	return newMemoryWorkload(kt, vt, coldReads)
}

func coldReads[V any](f *memoryFixture[V]) iteration {
	g := loadGenerator{keySequences: shuffledKeys(f.callerCount, f.keyCount), newOp: f.newReadOp, sampleInterval: latencySampleInterval}
	return f.newSweepIteration(sweep{loadGenerator: g, unitsPerCall: 1, fills: true, loads: f.keyCount})
}

// batchMisses reads each record through an empty cache, in batches.
func batchMisses(f *memoryFixture[user]) iteration {
	size := min(f.batchSize, f.keyCount)
	for f.keyCount%size != 0 { // only under -shrink
		size--
	}
	g := loadGenerator{keySequences: distributeKeys(f.callerCount, f.keyCount/size, func(n int) int { return n * size }), newOp: f.newBatchReadOp(size), sampleInterval: 1}
	return f.newSweepIteration(sweep{loadGenerator: g, unitsPerCall: size, fills: true, loads: f.keyCount})
}

// singleWrites runs the case's writeCall on each record.
func singleWrites(f *memoryFixture[user]) iteration {
	write := func(ctx context.Context, i int) error { return f.write(ctx, i, f.source.values[i]) }
	g := loadGenerator{keySequences: shuffledKeys(f.callerCount, f.keyCount), newOp: statelessOp(write), sampleInterval: latencySampleInterval}
	s := sweep{loadGenerator: g, unitsPerCall: 1, fills: f.writeCall.storesValue()}
	if f.writeCall.savesToSource() {
		s.saves = f.keyCount
	}
	return f.newSweepIteration(s)
}

func warmAll(f *memoryFixture[user]) iteration {
	return f.newSweepIteration(sweep{loadGenerator: newSingleCallGenerator(f.warm), unitsPerCall: f.keyCount, fills: true, loads: f.keyCount})
}

func clearAll(f *memoryFixture[user]) iteration {
	return f.newSweepIteration(sweep{loadGenerator: newSingleCallGenerator(f.clear), unitsPerCall: f.keyCount})
}

func newSingleCallGenerator(fn func(context.Context) error) loadGenerator {
	return loadGenerator{keySequences: [][]int32{{0}}, newOp: statelessOp(func(ctx context.Context, _ int) error { return fn(ctx) })}
}
