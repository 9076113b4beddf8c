package load

import (
	"context"
	"math/rand/v2"

	"github.com/levee-cache/levee/internal/codec"
	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/store"
)

// filterByBloom resolves the misses that the Bloom filter rejects, and returns the others.
func (l *Loader) filterByBloom(ctx context.Context, read *Read, misses []*Miss) (passed []*Miss) {
	if l.cfg.Filter == nil || read.Purpose >= Sample {
		return misses
	}
	// Any entry in Redis may belong to a write that the filter does not have yet.
	var candidates, rejected []*Miss
	var keys []string
	for _, miss := range misses {
		if miss.Snapshot.Err == nil && miss.Snapshot.Kind == entry.Empty {
			candidates, keys = append(candidates, miss), append(keys, miss.Snapshot.Key)
		} else {
			passed = append(passed, miss)
		}
	}
	for i, isRejected := range l.cfg.Filter.Rejects(ctx, keys) {
		if isRejected {
			candidates[i].Result = Result{Absent: true}
			rejected = append(rejected, candidates[i])
		} else {
			passed = append(passed, candidates[i])
		}
	}
	if len(rejected) > 0 {
		l.cfg.Counters.RejectedByBloom.Add(uint64(len(rejected)))
		l.sampleRejection(read, rejected[rand.IntN(len(rejected))])
	}
	if err := ctx.Err(); err != nil { // keys left unchecked by a cancellation must not reach the database
		l.rejectMisses(passed, err)
		return nil
	}
	return passed
}

// sampleRejection loads a rejected key in the background, if the filter is due for a check.
func (l *Loader) sampleRejection(read *Read, rejected *Miss) {
	report := l.cfg.Filter.Sample(rejected.Snapshot.Key)
	if report == nil {
		return
	}
	sample := *read
	sample.Purpose, sample.parent = Sample, nil
	miss := &Miss{Key: rejected.Key, Snapshot: store.Snapshot{Key: rejected.Snapshot.Key}}
	go func() {
		l.resolveMisses(l.lifecycleCtx, &sample, []*Miss{miss}, nil)
		report(miss.Result.Err == nil && !miss.Result.Absent && !codec.IsNil(miss.Result.Value))
	}()
}
