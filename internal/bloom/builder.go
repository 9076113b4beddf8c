package bloom

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/policy"
	"github.com/levee-cache/levee/internal/wait"
)

const (
	pollInterval = time.Second
	// fastPollInterval applies while a request is pending or Redis is unavailable.
	fastPollInterval = 25 * time.Millisecond
)

// A status is a snapshot of the filter's state in Redis.
type status struct {
	live, staging header
	fillRatio     float64
	serverTime    int64 // in Unix milliseconds
	err           error
}

func (s *status) isReady() bool { return s.live.state == stateReady }

func (f *Filter) readStatus() *status {
	reply := f.runScript(f.cfg.LifecycleCtx, statusScript, f.cfg.Conn.TimeSinceServerChange(f.keys[0]).Microseconds())
	values, ok := reply.Value.([]any)
	if !ok {
		return &status{err: reply.Err}
	}
	return &status{
		live: parseHeader(values[0].(string)), staging: parseHeader(values[1].(string)),
		fillRatio: float64(values[2].(int64)) / float64(values[3].(int64)), serverTime: reply.Skew.Now(),
	}
}

// A builder polls the filter's status, starts a build when one is due and no process is
// building, and completes requests.
type builder struct {
	*Filter
	queuedKeys      KeyScanner // nil without write-behind
	pendingRequests []*request
	results         chan buildResult

	isBuilding  bool
	liveID      string        // of the last build that was observed to be live
	keyCount    int64         // from a later scan that exceeded its capacity, or 0
	scanTimeout time.Duration // how long a scan may yield no key
	backoff     wait.Backoff  // counts the failed builds since liveID
	retryAt     time.Duration
}

type buildResult struct {
	keyCount int64
	err      error
}

func (b *builder) run() {
	for {
		s := b.readStatus()
		if b.cfg.LifecycleCtx.Err() != nil {
			b.lastStatus.Store(&status{})
			return
		}
		b.lastStatus.Store(s)
		if s.live != (header{}) && s.live.buildID != b.liveID {
			b.liveID, b.keyCount, b.retryAt = s.live.buildID, 0, 0
			b.backoff.Reset()
			b.lastBuildErr.Store(new(error))
		}
		b.pendingRequests = slices.DeleteFunc(b.pendingRequests, func(r *request) bool { return r.tryComplete(s) })
		if b.shouldBuild(s) {
			b.startBuild(s)
		}
		b.waitForEvent(s)
	}
}

func (b *builder) shouldBuild(s *status) bool {
	switch {
	case s.err != nil || b.isBuilding || s.staging != header{}:
		return false
	case slices.ContainsFunc(b.pendingRequests, func(r *request) bool { return r.isRebuild }):
		return true
	case clock.Now() < b.retryAt:
		return false
	}
	return s.live == header{} || s.live.state == stateInvalid || s.serverTime-s.live.finishedAt >= clock.Millis(b.cfg.RebuildInterval)
}

func (b *builder) startBuild(s *status) {
	b.isBuilding = true
	for _, r := range b.pendingRequests {
		r.buildStarted = r.isRebuild
	}
	attempt := &build{
		Filter: b.Filter, queuedKeys: b.queuedKeys, capacity: b.computeCapacity(max(b.keyCount, s.live.keyCount)),
		scanTimeout: b.scanTimeout, replacedID: s.live.buildID, isFirst: b.liveID == "",
	}
	go func() {
		err := attempt.run()
		b.results <- buildResult{attempt.keyCount, err}
	}()
}

// computeCapacity adds 50% to a keyCount that exceeds the configured capacity.
func (b *builder) computeCapacity(keyCount int64) int64 {
	if keyCount <= int64(b.cfg.Capacity) {
		return int64(b.cfg.Capacity)
	}
	return min(keyCount+keyCount/2, policy.MaxBloomCapacity(b.cfg.Rate))
}

func (b *builder) waitForEvent(s *status) {
	timeout := min(pollInterval, max(b.cfg.RebuildInterval, fastPollInterval))
	if len(b.pendingRequests) > 0 || errors.Is(s.err, errs.ErrUnavailable) {
		timeout = fastPollInterval
	}
	select {
	case <-b.cfg.LifecycleCtx.Done():
	case <-b.statusChanged:
	case <-time.After(timeout):
	case result := <-b.results:
		b.handleResult(result)
	case r := <-b.requests:
		b.pendingRequests = append(b.pendingRequests, r)
	}
}

func (b *builder) handleResult(result buildResult) {
	b.isBuilding = false
	switch {
	case result.err == nil, b.cfg.LifecycleCtx.Err() != nil, errors.Is(result.err, errBuildInProgress):
	case errors.Is(result.err, errCapacityExceeded):
		b.keyCount = result.keyCount
		b.cfg.Logger.Warn("levee: key count exceeds BloomConfig.Capacity; building a larger filter", "keys", result.keyCount)
	default:
		b.handleFailure(result.err)
	}
}

func (b *builder) handleFailure(cause error) {
	err := fmt.Errorf("levee: building the Bloom filter failed: %w", cause)
	b.lastBuildErr.Store(&err)
	if b.backoff.Failures() == 0 {
		b.cfg.Logger.Warn("levee: Bloom filter build failed; retrying", "error", cause)
	}
	b.retryAt = clock.Now() + b.backoff.Next()
	if errors.Is(err, errScanTimeout) {
		b.scanTimeout *= 2 // the query may be slow to return its first row
	}
	b.pendingRequests = slices.DeleteFunc(b.pendingRequests, func(r *request) bool {
		// A request is retried after one Clear or eviction.
		failed := r.buildStarted && (!errors.Is(err, errBuildLeaseLost) || b.backoff.Failures() > 1)
		if failed {
			r.done <- err
		}
		return failed
	})
}
