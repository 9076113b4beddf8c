package bloom

import (
	"context"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/conn"
)

const sampleInterval = time.Second

// Rejects reports for each key whether it cannot exist. A key whose check fails is not rejected.
func (f *Filter) Rejects(ctx context.Context, keys []string) []bool {
	call := conn.Call{Script: checkScript, Keys: f.keys[:2], IsRead: true}
	rejected := make([]bool, len(keys))
	for i, reply := range f.runForEachKey(ctx, call, keys) {
		result, ok := reply.Value.(int64)
		if ok && (result != resultNotReady) != f.lastStatus.Load().isReady() {
			f.statusChanged.Send()
		}
		rejected[i] = result == resultRejected
	}
	return rejected
}

// Sample returns nil unless a false-negative check is due. The caller must then load key,
// which the filter has rejected, and call report with whether the record exists.
func (f *Filter) Sample(key string) (report func(exists bool)) {
	sampleAt := f.nextSampleAt.Load()
	if int64(clock.Now()) < sampleAt || !f.nextSampleAt.CompareAndSwap(sampleAt, int64(clock.MaxDuration)) {
		return nil
	}
	buildID := f.lastStatus.Load().live.buildID
	return func(exists bool) {
		if exists {
			f.disableOnFalseNegative(buildID, hashKey(key))
		}
		f.nextSampleAt.Store(int64(clock.Now() + sampleInterval))
	}
}

// disableOnFalseNegative disables a build that still rejects hash. The script checks again,
// because a write through the cache may have added the key and created the record since.
func (f *Filter) disableOnFalseNegative(buildID string, hash keyHash) {
	if f.runScript(f.cfg.LifecycleCtx, disableScript, buildID, hash.start, hash.step).Value != nil {
		f.cfg.Logger.Warn("levee: the Bloom filter rejected a record that exists, and is disabled until its next rebuild; " +
			"call Invalidate for externally inserted records")
		f.statusChanged.Send()
	}
}
