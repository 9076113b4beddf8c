package writebehind

import (
	"context"
	"iter"
	"sync/atomic"

	"github.com/levee-cache/levee/internal/batch"
	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/keyspace"
	"github.com/levee-cache/levee/internal/store"
)

// Config configures a Writer.
type Config struct {
	Queue     QueueConfig // the Writer closes Queue.Conn unless it is StoreConn
	Flush     FlushConfig
	Store     *store.Store
	StoreConn *conn.Conn
}

// A Writer implements write-behind for one cache. It is safe for concurrent use.
type Writer struct {
	*Queue
	store       *store.Store
	storeConn   *conn.Conn
	entryPrefix string // a Redis key is entryPrefix followed by an ID
	flusher     *flusher
	batcher     *batch.Batcher[*Request, error]
	stopped     atomic.Bool
}

// Open starts a Writer. It returns an error if Redis is configured so that it could lose the queue.
func Open(cfg Config) (*Writer, error) {
	w := &Writer{store: cfg.Store, storeConn: cfg.StoreConn, entryPrefix: keyspace.New(cfg.Queue.Prefix, cfg.Queue.Name).EntryPrefix("")}
	cfg.Queue.invalidate = w.invalidateEntries
	w.Queue = NewQueue(cfg.Queue)
	if err := w.checkDurabilityAtOpen(); err != nil {
		w.closeConn()
		return nil, err
	}
	w.batcher = batch.New(batch.Config[*Request, error]{Send: w.sendRequests, MaxInFlight: cfg.Queue.Conn.MaxInFlight, DisableSplit: true})
	w.flusher = startFlusher(w.Queue, cfg.Flush)
	return w, nil
}

func (w *Writer) invalidateEntries(ctx context.Context, ids []string) {
	keys := make([]string, len(ids))
	for i, id := range ids {
		keys[i] = w.entryPrefix + id
	}
	_ = w.store.Invalidate(ctx, keys) // the store retries failures
}

// ID returns the ID of the changes to redisKey.
func (w *Writer) ID(redisKey string) string { return redisKey[len(w.entryPrefix):] }

// Keys yields the Redis key of every change that Find would return.
func (w *Writer) Keys(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for id, err := range w.IDs(ctx) {
			if !yield(w.entryPrefix+id, err) {
				return
			}
		}
	}
}

// Retry makes a failed change waiting again. It does nothing if that version is no longer in
// the failed list.
func (w *Writer) Retry(ctx context.Context, id string, version int64) error {
	defer w.flusher.wakeup.Send()
	return w.resolveFailed(ctx, id, version, "retry")
}

// Discard is like Retry, but deletes the change and its cache entry.
func (w *Writer) Discard(ctx context.Context, id string, version int64) error {
	write := w.store.Begin(store.Queued)
	defer write.Abort(ctx)
	write.Mark(ctx, w.entryPrefix+id)
	if err := w.resolveFailed(ctx, id, version, "discard"); err != nil {
		return err
	}
	return write.Commit(ctx)
}

// FlushCounts returns the number of changes that this process has written, and of its calls
// to Write that failed.
func (w *Writer) FlushCounts() (flushedCount, errorCount uint64) {
	return w.flusher.flushedCount.Load(), w.flusher.writeErrorCount.Load()
}

// StopAccepting rejects every change that has not started to be enqueued.
func (w *Writer) StopAccepting() { w.stopped.Store(true) }

// Close drains the queue while that makes progress, and then stops the flusher. The store
// must still be open.
func (w *Writer) Close(ctx context.Context) error {
	defer w.closeConn()
	w.batcher.Close(errs.ErrClosed)
	return w.flusher.close(ctx)
}

func (w *Writer) sharesConn() bool { return w.cfg.Conn == w.storeConn }

func (w *Writer) closeConn() {
	if !w.sharesConn() {
		w.cfg.Conn.Close()
	}
}
