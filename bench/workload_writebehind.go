package main

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"time"

	"github.com/levee-cache/levee"
)

// sustainedWrites saves Zipf-distributed keys to PostgreSQL for 5 times -duration.
// Timing continues until the last write is in the database, so a growing queue does not
// raise the rate.
func sustainedWrites(run *benchmarkRun) func(implementation) iteration {
	db := run.env.postgres()
	keySequences := zipfKeys(run.callerCount, run.keyCount, run.env.scaleCount(1<<20))
	return func(impl implementation) iteration {
		instance := newFixture(run, impl, intKeys, users, db).openClient()
		return func(m *meter) sample {
			saved, start := make([][]int64, run.callerCount), time.Now()
			writers := loadGenerator{keySequences: keySequences, duration: 5 * run.duration, sampleInterval: latencySampleInterval, newOp: func(caller int) op {
				return func(ctx context.Context, i int) error {
					saved[caller] = append(saved[caller], recordID(i))
					return instance.write(ctx, i, newRevision(i))
				}
			}}
			db.statements.Store(0)
			m.measure(func() (calls int) {
				calls, m.latencies = writers.run(run.ctx)
				instance.waitForBackground()
				return calls
			})
			ids := slices.Concat(saved...)
			slices.Sort(ids)
			db.expectWrittenSince(run.scope, slices.Compact(ids), start)

			s := m.buildSample()
			s[statements] = m.perUnit(1000 * float64(db.statements.Load()))
			return s
		}
	}
}

// queueDrain queues a change to every key while the database is down, and then times a
// new instance that drains the queue.
func queueDrain(run *benchmarkRun) func(implementation) iteration {
	db := run.env.postgres()
	return func(impl implementation) iteration {
		// The keys are the indexes, so that the harness's memory does not grow with keyCount.
		openCache := func(cfg levee.Config[int, user]) *levee.Cache[int, user] {
			cfg.Name, cfg.Redis, cfg.TTL = impl.keyPrefix, run.redis.dial(run.scope, 0), ttl
			cache := mustValue(levee.New(cfg))
			run.Cleanup(func() { _ = cache.Close(run.ctx) })
			return cache
		}
		return func(m *meter) sample {
			start := time.Now()
			failWrite := func(context.Context, []levee.Change[int, user]) error { return errors.New("the database is down") }
			producer := openCache(levee.Config[int, user]{ // not timed, so it need not use the defaults
				Write:        levee.WriteBehind(failWrite, levee.WriteBehindConfig{MaxPending: 2 * run.keyCount}),
				RedisTimeout: time.Minute,
				Logger:       slog.New(slog.DiscardHandler),
			})
			loadGenerator{keySequences: shuffledKeys(256, run.keyCount), newOp: statelessOp(func(ctx context.Context, i int) error {
				_, err := producer.Save(ctx, i, newRevision(i))
				return err
			})}.run(run.ctx)
			closeCtx, cancel := context.WithTimeout(run.ctx, 100*time.Millisecond)
			defer cancel()
			if err := producer.Close(closeCtx); !errors.Is(err, levee.ErrPending) {
				run.Fatalf("Close with queued changes returned %v, expected ErrPending", err)
			}

			db.statements.Store(0)
			peak := measurePeakMemory(func() {
				m.measure(func() int {
					write := levee.WriteBehind(db.SaveMany, levee.WriteBehindConfig{})
					must(openCache(levee.Config[int, user]{Write: write, RedisTimeout: run.redisTimeout}).Drain(run.ctx))
					return run.keyCount
				})
			})
			db.expectWrittenSince(run.scope, makeSlice(run.keyCount, recordID), start)

			s := m.buildSample()
			s[drainTime], s[peakMemory] = m.elapsed.Seconds(), float64(peak)/1e6
			s[statements] = m.perUnit(1000 * float64(db.statements.Load()))
			return s
		}
	}
}

// measurePeakMemory returns the peak number of bytes that the Go runtime held from the
// operating system while fn ran.
func measurePeakMemory(fn func()) uint64 {
	debug.FreeOSMemory()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	result := make(chan uint64, 1)
	go func() {
		samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
		var peak uint64
		for running := true; running; time.Sleep(10 * time.Millisecond) {
			running = ctx.Err() == nil
			metrics.Read(samples)
			peak = max(peak, samples[0].Value.Uint64()-samples[1].Value.Uint64())
		}
		result <- peak
	}()
	fn()
	stop()
	return <-result
}
