package main

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// An op makes one call for record i, and checks the result.
type op func(ctx context.Context, i int) error

// A loadGenerator runs concurrent callers. They share only a stop flag.
type loadGenerator struct {
	keySequences   [][]int32           // for each caller, the record indexes that it requests
	newOp          func(caller int) op // called once per caller, so that an op can own its buffers
	duration       time.Duration       // how long to repeat the sequences; zero runs them once
	sampleInterval int                 // one call in every sampleInterval is timed; zero times none
}

// run returns the number of calls made, and the sampled latencies.
func (g loadGenerator) run(ctx context.Context) (calls int, latencies []time.Duration) {
	var stop atomic.Bool
	if g.duration > 0 {
		defer time.AfterFunc(g.duration, func() { stop.Store(true) }).Stop()
	}
	counts, samples := make([]int, len(g.keySequences)), make([][]time.Duration, len(g.keySequences))
	group, ctx := errgroup.WithContext(ctx)
	defer context.AfterFunc(ctx, func() { stop.Store(true) })()
	for n := range g.keySequences {
		group.Go(func() (err error) {
			ctx, cancel := context.WithCancel(ctx) // cancelable, like a server's request context
			defer cancel()
			counts[n], samples[n], err = g.runCaller(ctx, n, &stop)
			return err
		})
	}
	must(group.Wait())
	for _, count := range counts {
		calls += count
	}
	return calls, slices.Concat(samples...)
}

func (g loadGenerator) runCaller(ctx context.Context, caller int, stop *atomic.Bool) (calls int, latencies []time.Duration, err error) {
	execute, keySequence, nextTimedCall := g.newOp(caller), g.keySequences[caller], -1
	if g.sampleInterval > 0 {
		nextTimedCall = caller % g.sampleInterval
	}
	for {
		for _, i := range keySequence {
			if calls == nextTimedCall {
				start := time.Now()
				err = execute(ctx, int(i))
				latencies, nextTimedCall = append(latencies, time.Since(start)), nextTimedCall+g.sampleInterval
			} else {
				err = execute(ctx, int(i))
			}
			calls++
			if err != nil || stop.Load() {
				return calls, latencies, err
			}
		}
		if g.duration == 0 {
			return calls, latencies, nil
		}
	}
}

// statelessOp returns a newOp function that gives every caller the same op.
func statelessOp(execute op) func(int) op { return func(int) op { return execute } }

// newSeededRand gives every implementation and every run the same random sequence.
func newSeededRand(seed int) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 0)) }

// distributeKeys assigns count record indexes round-robin to min(callerCount, count) callers.
func distributeKeys(callerCount, count int, nextIndex func(n int) int) [][]int32 {
	keySequences := make([][]int32, min(callerCount, count))
	for n := range count {
		keySequences[n%callerCount] = append(keySequences[n%callerCount], int32(nextIndex(n)))
	}
	return keySequences
}

// shuffledKeys distributes every record index once, in random order.
func shuffledKeys(callerCount, recordCount int) [][]int32 {
	order := newSeededRand(1).Perm(recordCount)
	return distributeKeys(callerCount, recordCount, func(n int) int { return order[n] })
}

// uniformKeys distributes record indexes sampled uniformly, with replacement.
func uniformKeys(callerCount, recordCount int) [][]int32 {
	random := newSeededRand(2)
	return distributeKeys(callerCount, max(callerCount*256, min(recordCount*16, 1<<19)), func(int) int { return random.IntN(recordCount) })
}

// zipfKeys distributes count record indexes from a Zipf distribution with exponent 1.1.
// Ranks are permuted, so that hot records do not share database pages.
func zipfKeys(callerCount, recordCount, count int) [][]int32 {
	order, rank := newSeededRand(3).Perm(recordCount), rand.NewZipf(newSeededRand(4), 1.1, 1, uint64(recordCount-1))
	return distributeKeys(callerCount, count, func(int) int { return order[rank.Uint64()] })
}
