package main

import (
	"context"
	"slices"
	"time"
)

const stampedeLoadDuration = 20 * time.Millisecond

// stampedes makes all callers of all instances miss the same key concurrently, for one
// key after another.
func stampedes(run *benchmarkRun) func(implementation) iteration {
	values := makeSlice(run.keyCount, users.value)
	return func(impl implementation) iteration {
		src := &memorySource[user]{values: values, delay: stampedeLoadDuration}
		fx := newFixture(run, impl, intKeys, users, src)
		instances := makeSlice(run.instanceCount, func(int) *client[user] { return fx.openClient() })

		// runStampede returns the latencies of the first and the last caller to finish.
		runStampede := func(i int) (first, last time.Duration) {
			latencies, start := make([]time.Duration, run.callerCount), time.Now()
			loadGenerator{keySequences: distributeKeys(run.callerCount, run.callerCount, func(int) int { return i }), newOp: func(caller int) op {
				return func(ctx context.Context, i int) error {
					var actual user
					if err := instances[caller%len(instances)].get(ctx, i, &actual); err != nil {
						return err
					}
					latencies[caller] = time.Since(start)
					return checkID(actual.ID, i)
				}
			}}.run(run.ctx)
			for _, instance := range instances {
				instance.waitForBackground()
			}
			return slices.Min(latencies), slices.Max(latencies)
		}
		return func(m *meter) sample {
			run.redis.flush(run.ctx)
			runStampede(0) // opens connections, and lets clients detect the flush
			src.loads.Store(0)
			var lastLatencies, lags []time.Duration
			count := min(max(int(run.duration/(2*stampedeLoadDuration)), 1), run.keyCount-1)
			m.measure(func() int {
				for i := range count {
					first, last := runStampede(1 + i)
					lastLatencies, lags = append(lastLatencies, last), append(lags, last-first)
				}
				return count
			})
			if actual := int(src.loads.Load()); impl.role == underTest && actual != count {
				run.Fatalf("%d stampedes made %d loads", count, actual)
			}
			return sample{
				lastCallerLatency: toMilliseconds(quantile(lastLatencies, 0.5)),
				waiterLag:         toMilliseconds(quantile(lags, 0.5)),
				loadCount:         m.perUnit(float64(src.loads.Load())),
			}
		}
	}
}
