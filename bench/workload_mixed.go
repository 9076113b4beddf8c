package main

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// mixedCallCount is fixed, because the hit ratio of a cold cache grows with the call
	// count: in a fixed time, a faster implementation would get a higher hit ratio.
	mixedCallCount = 40_000
	callsPerWrite  = 20
	// remotePoolSize is the size of an instance's pool at a 1 ms RTT to PostgreSQL.
	remotePoolSize = 8
)

// mixedReadsAndWrites runs Zipf-distributed reads and writes on PostgreSQL, through
// instances that start cold.
func mixedReadsAndWrites(run *benchmarkRun) func(implementation) iteration {
	db := run.env.postgres()
	keySequences := zipfKeys(run.callerCount, run.keyCount, max(run.env.scaleCount(mixedCallCount), run.callerCount))
	return func(impl implementation) iteration {
		return func(m *meter) (result sample) {
			must(runInScope(run.ctx, func(s *scope) {
				run.redis.flush(run.ctx)
				fx := newFixture(run, impl, intKeys, users, db)
				fx.scope = s
				count := run.instanceCount
				if impl == leveeLocalOnly { // without Redis, instances would not receive each other's invalidations
					count = 1
				}
				instances := makeSlice(count, func(int) *client[user] {
					clone := *fx
					if run.remoteDatabase {
						clone.source = db.withLatency(s, remotePoolSize*run.instanceCount/count)
					}
					return clone.openClient()
				})
				saved := make(revisionTable, run.keyCount)
				var stale atomic.Int64

				db.statements.Store(0)
				m.measureLoad(run.ctx, loadGenerator{keySequences: keySequences, sampleInterval: latencySampleInterval, newOp: func(caller int) op {
					instance, n, actual := instances[caller%len(instances)], caller, new(user)
					return func(ctx context.Context, i int) error {
						n++
						if n%callsPerWrite == 0 {
							return saved.write(ctx, instance, i)
						}
						minRevision := saved[i].Load()
						if err := instance.get(ctx, i, actual); err != nil {
							return err
						}
						if actual.Revision < minRevision {
							stale.Add(1)
						}
						return checkID(actual.ID, i)
					}
				}}, 1)
				for _, instance := range instances {
					instance.waitForBackground()
				}
				if impl.role == underTest && !run.local && stale.Load() > 0 {
					run.Fatalf("%d reads were stale", stale.Load())
				}
				result = m.buildSample()
				result[statements], result[staleReads] = m.perUnit(1000*float64(db.statements.Load())), m.perUnit(1000*float64(stale.Load()))
			}))
			return result
		}
	}
}

// A revisionTable holds, for each record, the revision of a write that has returned.
type revisionTable []atomic.Int64

func (r revisionTable) write(ctx context.Context, c *client[user], i int) error {
	u := newRevision(i)
	defer r[i].Store(u.Revision)
	return c.write(ctx, i, u)
}

var templateUser = users.value(0)

// newRevision returns a cheaply built record i whose revision is the current time.
func newRevision(i int) user {
	u := templateUser
	u.ID, u.Revision = recordID(i), time.Now().UnixMicro()
	return u
}
