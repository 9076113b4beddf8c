// Package batch lets concurrent requests share round trips, by group commit.
//
// No timer delays a request: a single one is sent immediately, and those that arrive
// during its round trip form the next batch. A request never joins a batch that has
// been sent, so its reply is no older than the request itself.
package batch

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	// MaxRequests keeps one batch from blocking the server for long.
	MaxRequests = 256
	// MaxBytes does the same for large requests.
	MaxBytes = 2 << 20
	// After a batch of up to maxYieldBatchSize requests, the sender waits until the
	// callers have their replies, so that their next requests join the next batch.
	// Without that, the benchmark delay/hit is 22% slower.
	maxYieldBatchSize = 64
	// Concurrent requests are split into two batches of at least minSplitSize, so that
	// the server processes one while the client processes the other. Without that,
	// target/hit-64 is 19% slower.
	minSplitSize = 32
)

// Config configures a Batcher.
type Config[Q, R any] struct {
	// Send makes one round trip. If it ignores the cancellation of ctx, it is abandoned.
	Send func(ctx context.Context, requests []Q) ([]R, error)
	// MaxInFlight returns the number of batches that may be in flight at once.
	MaxInFlight func() int
	// OnComplete, if not nil, is called once for each batch, with no lock held.
	OnComplete func(requests []Q, replies []R, err error)
	// ReadOnly drops a queued batch once every caller's context is canceled, which
	// bounds the queue when the server is slow.
	ReadOnly bool
	// DisableSplit keeps concurrent requests in one batch, for a Send with a high fixed cost.
	DisableSplit bool
}

// A Batcher groups requests of type Q, whose replies have type R. It is safe for
// concurrent use.
type Batcher[Q, R any] struct {
	cfg      Config[Q, R]
	lastSize atomic.Int64 // request count of the batch that was sent last

	mu           sync.Mutex
	queue        []*batch[Q, R]
	inFlight     []*batch[Q, R]
	peakRequests int           // decaying maximum of the requests queued or in flight
	senderCount  int           // active senders of the current generation
	wakeSender   chan struct{} // reactivates an idle sender
	// Fail starts a new generation, which abandons every existing sender.
	generationCtx    context.Context
	cancelGeneration context.CancelFunc
	closeErr         error
}

// New returns an idle Batcher.
func New[Q, R any](cfg Config[Q, R]) *Batcher[Q, R] {
	b := &Batcher[Q, R]{cfg: cfg}
	b.startGenerationLocked()
	return b
}

func (b *Batcher[Q, R]) startGenerationLocked() {
	b.generationCtx, b.cancelGeneration = context.WithCancel(context.Background())
	b.wakeSender = make(chan struct{})
	b.queue, b.inFlight, b.senderCount = nil, nil, 0
}

// Add queues a request whose estimated transfer size is bytes. It stays queued until
// the next Flush, or until an active sender takes it.
func (b *Batcher[Q, R]) Add(request Q, bytes int) Future[Q, R] {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.addLocked(request, bytes, MaxRequests)
}

// Flush starts sending the queue.
func (b *Batcher[Q, R]) Flush() {
	b.mu.Lock()
	b.flushAndUnlock()
}

// Submit is Add and Flush. The caller must wait for the Future immediately, because
// the sender blocks until it has.
func (b *Batcher[Q, R]) Submit(request Q, bytes int) Future[Q, R] {
	b.mu.Lock()
	future := b.addLocked(request, bytes, b.computeBatchLimitLocked())
	if future.index < maxYieldBatchSize {
		future.blocksSender = true
		future.batch.pendingCallers.Add(1)
		future.batch.pendingMask.Or(1 << future.index)
	}
	b.flushAndUnlock()
	return future
}

// SubmitAsync is Submit for a request whose reply goes only to [Config.OnComplete].
func (b *Batcher[Q, R]) SubmitAsync(request Q, bytes int) {
	b.mu.Lock()
	b.addLocked(request, bytes, b.computeBatchLimitLocked())
	b.flushAndUnlock()
}

func (b *Batcher[Q, R]) computeBatchLimitLocked() int {
	if b.cfg.DisableSplit {
		return MaxRequests
	}
	return min(max((b.peakRequests+1)/2, minSplitSize), MaxRequests)
}

// addLocked starts a new batch if the last one has limit requests or would exceed MaxBytes.
func (b *Batcher[Q, R]) addLocked(request Q, bytes, limit int) Future[Q, R] {
	var last *batch[Q, R]
	if n := len(b.queue); n > 0 {
		last = b.queue[n-1]
	}
	if last == nil || len(last.requests) >= limit || last.bytes+bytes > MaxBytes {
		last = newBatch[Q, R](int(b.lastSize.Load()))
		b.queue = append(b.queue, last)
	}
	last.requests = append(last.requests, request)
	last.bytes += bytes
	return Future[Q, R]{batch: last, index: len(last.requests) - 1}
}

func (b *Batcher[Q, R]) flushAndUnlock() {
	if b.closeErr != nil {
		b.failAndUnlock(b.closeErr)
		return
	}
	// A queue of full batches allows up to twice the senders, so that client and server
	// work concurrently. An active sender with no batch in flight is about to take one.
	maxSenders := b.cfg.MaxInFlight()
	maxSenders += min(len(b.queue)-1, maxSenders)
	for b.senderCount < maxSenders && b.senderCount-len(b.inFlight) < len(b.queue) {
		b.senderCount++
		select {
		case b.wakeSender <- struct{}{}:
		default:
			go b.runSender(b.generationCtx, b.wakeSender)
		}
	}
	b.mu.Unlock()
}

// runSender idles between bursts instead of returning, because a new goroutine would
// spend a large fraction of a round trip growing its stack.
func (b *Batcher[Q, R]) runSender(generationCtx context.Context, wake <-chan struct{}) {
	for active := true; active; _, active = <-wake {
		if b.lastSize.Load() > 1 {
			runtime.Gosched() // lets the rest of a burst of callers join the batch
		}
		for next := b.takeBatch(generationCtx); next != nil; next = b.takeBatch(generationCtx) {
			replies, err := b.cfg.Send(generationCtx, next.requests)
			if b.removeInFlight(generationCtx, next) {
				b.complete(next, replies, err)
			}
			if len(next.requests) <= maxYieldBatchSize {
				next.pendingCallers.Wait()
			}
		}
	}
}

// takeBatch returns a sender's next batch, or nil if the sender must go idle.
func (b *Batcher[Q, R]) takeBatch(generationCtx context.Context) *batch[Q, R] {
	b.mu.Lock()
	defer b.mu.Unlock()
	if generationCtx != b.generationCtx {
		return nil
	}
	if b.cfg.ReadOnly {
		b.queue = slices.DeleteFunc(b.queue, func(queued *batch[Q, R]) bool {
			return int(queued.canceledCount.Load()) == len(queued.requests)
		})
	}
	if len(b.queue) == 0 {
		b.senderCount--
		return nil
	}
	b.peakRequests = max(countRequests(b.inFlight)+countRequests(b.queue), b.peakRequests*15/16)
	next := b.queue[0]
	b.queue = slices.Delete(b.queue, 0, 1)
	b.inFlight = append(b.inFlight, next)
	b.lastSize.Store(int64(len(next.requests)))
	return next
}

func countRequests[Q, R any](batches []*batch[Q, R]) (count int) {
	for _, b := range batches {
		count += len(b.requests)
	}
	return count
}

// removeInFlight returns false if Fail has already completed sent.
func (b *Batcher[Q, R]) removeInFlight(generationCtx context.Context, sent *batch[Q, R]) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.inFlight = slices.DeleteFunc(b.inFlight, func(other *batch[Q, R]) bool { return other == sent })
	return generationCtx == b.generationCtx
}

// complete publishes the result of a batch that is neither queued nor in flight.
func (b *Batcher[Q, R]) complete(removed *batch[Q, R], replies []R, err error) {
	removed.replies, removed.err = replies, err
	removed.completed.Store(true)
	close(*removed.wake.Load())
	if b.cfg.OnComplete != nil {
		b.cfg.OnComplete(removed.requests, replies, err)
	}
}

// Interrupt makes every caller in [Future.WaitUnlessClosed] check its closed flag.
func (b *Batcher[Q, R]) Interrupt() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, pending := range slices.Concat(b.inFlight, b.queue) {
		close(*pending.wake.Swap(new(make(chan struct{}))))
	}
}

// Fail completes every queued and in-flight request with err. In-flight requests may
// still take effect on the server.
func (b *Batcher[Q, R]) Fail(err error) {
	b.mu.Lock()
	b.failAndUnlock(err)
}

// Close is Fail, and also fails all later requests with err.
func (b *Batcher[Q, R]) Close(err error) {
	b.mu.Lock()
	b.closeErr = err
	b.failAndUnlock(err)
}

func (b *Batcher[Q, R]) failAndUnlock(err error) {
	pending := slices.Concat(b.inFlight, b.queue)
	b.cancelGeneration()
	close(b.wakeSender)
	b.startGenerationLocked()
	b.mu.Unlock()
	for _, failed := range pending {
		b.complete(failed, nil, err)
	}
}
