package batch

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/levee-cache/levee/internal/errs"
)

// A batch is the requests of one round trip.
type batch[Q, R any] struct {
	requests      []Q
	bytes         int
	canceledCount atomic.Int64 // requests whose callers' contexts are done

	// The sender waits for these callers to take their replies. See maxYieldBatchSize.
	pendingCallers sync.WaitGroup
	pendingMask    atomic.Uint64 // one bit for each, by request index

	// wake is closed on completion. Interrupt replaces it and closes the old channel.
	wake      atomic.Pointer[chan struct{}]
	completed atomic.Bool
	replies   []R
	err       error

	// Inline storage for wake and requests, which saves two allocations.
	firstWake    chan struct{}
	firstRequest [1]Q
}

func newBatch[Q, R any](capacity int) *batch[Q, R] {
	b := &batch[Q, R]{firstWake: make(chan struct{})}
	b.wake.Store(&b.firstWake)
	b.requests = slices.Grow(b.firstRequest[:0], capacity)
	return b
}

// A Future is the pending reply to one request.
type Future[Q, R any] struct {
	batch        *batch[Q, R]
	index        int
	blocksSender bool // the caller is one of batch.pendingCallers
}

// Wait returns the reply, or ctx.Err() if ctx is done first, in which case the request
// is still sent and Wait may be called again. Neither holds under [Config.ReadOnly].
func (f Future[Q, R]) Wait(ctx context.Context) (R, error) {
	reply, err := f.WaitUnlessClosed(ctx, nil)
	if err != nil {
		return *new(R), err
	}
	return *reply, nil
}

// WaitUnlessClosed is Wait, but returns [errs.ErrClosed] once closed is true. Code that
// sets closed must then call [Batcher.Interrupt].
func (f Future[Q, R]) WaitUnlessClosed(ctx context.Context, closed *atomic.Bool) (*R, error) {
	defer f.unblockSender()
	b := f.batch
	for !b.completed.Load() {
		wake := *b.wake.Load()
		if closed != nil && closed.Load() {
			return nil, errs.ErrClosed
		}
		select {
		case <-wake:
		case <-ctx.Done():
			b.canceledCount.Add(1)
			return nil, ctx.Err()
		}
	}
	if b.err != nil {
		return nil, b.err
	}
	return &b.replies[f.index], nil
}

// unblockSender is idempotent.
func (f Future[Q, R]) unblockSender() {
	if bit := uint64(1) << f.index; f.blocksSender && f.batch.pendingMask.And(^bit)&bit != 0 {
		f.batch.pendingCallers.Done()
	}
}
