package writebehind

import (
	"cmp"
	"context"

	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/store"
)

// Concurrent changes are batched into one write to many keys, so changes to a hot key do
// not contend for its entry, and only the last of them is sent.
//
// If the queue and the cache share one server, the enqueue script also replaces the entry.
// Otherwise the entry gets a write marker before the enqueue and its value afterwards, as
// for a database write.

// A Request is one Save or Destroy.
type Request struct {
	Key   string      // the Redis key
	Body  string      // encoded by a Format
	Value store.Value // cached if it is storable

	enqueue enqueueRequest
}

// Accept returns once the change is queued. It retains req. An error that matches
// [errs.ErrPending] means that the change is queued, but its invalidation is pending.
func (w *Writer) Accept(ctx context.Context, req *Request) error {
	req.enqueue = enqueueRequest{id: w.ID(req.Key), body: req.Body, callerCtx: ctx}
	if w.isOnSingleServer() {
		req.enqueue.swap = w.store.PrepareAtomicSwap(ctx, req.Key, &req.Value)
	}
	result, err := w.batcher.Submit(req, len(req.Body)+len(req.enqueue.swap.Raw)).Wait(ctx)
	return cmp.Or(err, result)
}

// isOnSingleServer becomes permanently false if the endpoint is found to be sharded.
func (w *Writer) isOnSingleServer() bool { return w.sharesConn() && w.cfg.Conn.IsSingleServer() }

func (w *Writer) sendRequests(ctx context.Context, requests []*Request) ([]error, error) {
	send := w.sendWithMarkers
	if w.isOnSingleServer() {
		send = w.sendAtomically
	}
	pendingErr := send(ctx, requests)
	results := make([]error, len(requests))
	for i, req := range requests {
		results[i] = cmp.Or(req.enqueue.err, pendingErr)
	}
	return results, nil
}

func (w *Writer) sendAtomically(ctx context.Context, requests []*Request) (pendingErr error) {
	keys := make([]string, len(requests))
	for i, req := range requests {
		keys[i] = req.Key
	}
	return w.store.RunAtomicWrite(ctx, keys, func() { w.enqueueAll(ctx, requests) })
}

func (w *Writer) sendWithMarkers(ctx context.Context, requests []*Request) (pendingErr error) {
	keys, keyIndexes := make([]string, 0, len(requests)), make(map[string]int, len(requests))
	for _, req := range requests {
		req.enqueue.swap = store.Swap{}
		if _, found := keyIndexes[req.Key]; !found {
			keyIndexes[req.Key] = len(keys)
			keys = append(keys, req.Key)
		}
	}
	write := w.store.Begin(store.Queued)
	markerHeads := write.Mark(ctx, keys...)
	tagVersion := w.store.ReadTagVersion(ctx)
	w.enqueueAll(ctx, requests)
	outcomes := make([]store.Outcome, len(keys))
	for _, req := range requests {
		outcome := &outcomes[keyIndexes[req.Key]]
		outcome.InDoubt = outcome.InDoubt || req.enqueue.inDoubt
		if req.enqueue.isLatest {
			outcome.Value = req.Value
		}
	}
	for i, outcome := range outcomes {
		if i < len(markerHeads) {
			outcome.MarkerHead, outcome.TagVersion = markerHeads[i], tagVersion
		}
		write.SetOutcome(keys[i], outcome)
	}
	return write.Commit(ctx)
}

// enqueueAll must be called inside a store write, because Close waits only for those.
func (w *Writer) enqueueAll(ctx context.Context, requests []*Request) {
	enqueues := make([]*enqueueRequest, len(requests))
	for i, req := range requests {
		enqueues[i] = &req.enqueue
	}
	if w.stopped.Load() {
		failRequests(enqueues, errs.ErrClosed)
		return
	}
	w.enqueue(ctx, enqueues)
	for _, req := range enqueues {
		if req.err == nil {
			w.flusher.notifyEnqueued()
		}
	}
}
