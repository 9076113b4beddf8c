package levee

import (
	"context"
	"errors"
	"fmt"

	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/keyspace"
	"github.com/levee-cache/levee/internal/writebehind"
)

// A queue is the typed interface to a writebehind.Writer, which holds changes encoded.
type queue[K comparable, V any] struct {
	*writebehind.Writer
	cache  *Cache[K, V]
	format *writebehind.Format[K, V]
}

func openQueue[K comparable, V any](c *Cache[K, V], s writeBehind[K, V]) (q *queue[K, V], err error) {
	cfg, queueConn := &c.cfg, c.conn
	q = &queue[K, V]{cache: c}
	newFormat := writebehind.NewFormat[K, V]
	if cfg.Key != nil {
		newFormat = writebehind.NewCustomIDFormat[K, V]
	}
	if q.format, err = newFormat(c.records.Codec); err != nil {
		return nil, err
	}
	if s.Queue != nil {
		queueConn, err = conn.Open(conn.Config{
			Client: s.Queue, Prefix: cfg.Prefix, CheckKey: cfg.Prefix + keyspace.QueueNamespace + cfg.Name, Channel: c.keyspace.Channel,
			Timeout: cfg.RedisTimeout, Logger: cfg.Logger.With("redis", "queue"), Counters: c.counters,
		})
		if err != nil {
			return nil, fmt.Errorf("WriteBehindConfig.Queue: %w", err)
		}
	}
	q.Writer, err = writebehind.Open(writebehind.Config{
		Store: c.store, StoreConn: c.conn,
		Queue: writebehind.QueueConfig{
			Prefix: cfg.Prefix, Name: cfg.Name, Conn: queueConn, MaxPending: s.MaxPending, ReplicaLag: cfg.ReplicaLag,
			KeyLayout: q.format.KeyLayout(), AllowVolatile: s.AllowVolatile, Logger: cfg.Logger,
		},
		Flush: writebehind.FlushConfig{
			BatchSize: s.BatchSize, Interval: s.Interval, Timeout: s.Timeout,
			Decode: func(stored writebehind.Change) (any, error) { return q.decodeChange(stored) },
			Write: func(ctx context.Context, decoded []any) error {
				changes := make([]Change[K, V], len(decoded))
				for i := range decoded {
					changes[i] = decoded[i].(Change[K, V])
				}
				return s.write(ctx, changes)
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return q, nil
}

func (q *queue[K, V]) enqueueChange(ctx context.Context, redisKey string, change Change[K, V]) (saved V, err error) {
	if optionsFromContext(ctx).isInTx() {
		return saved, errWriteBehindInTx
	}
	req := &writebehind.Request{Key: redisKey}
	if change.Deleted {
		req.Body, err = q.format.EncodeDestroy(change.Key)
	} else {
		req.Body, err = q.format.EncodeSave(change.Key, change.Value)
	}
	if err != nil {
		return saved, fmt.Errorf("levee: the change cannot be queued: %w", err)
	}
	if !change.Deleted {
		req.Value, _ = q.cache.loader.EncodeWrite(ctx, "", change.Key, change.Value) // a value that cannot be cached is read from the queue
	}
	switch err = q.Accept(ctx, req); {
	case err != nil && !errors.Is(err, ErrPending):
		return saved, err
	case q.cache.cfg.StrictWrites:
		return change.Value, err
	}
	return change.Value, nil
}

// resolveItems resolves the items that have a queued change, and returns the others.
func (q *queue[K, V]) resolveItems(ctx context.Context, items []*guard.Item) (remaining []*guard.Item) {
	ids, resolved := make([]string, len(items)), make([]bool, len(items))
	for i, item := range items {
		ids[i] = q.cache.records.Keys.Format(item.Key.(K))
	}
	q.Find(ctx, ids, func(i int, stored writebehind.Change, err error) {
		var change Change[K, V]
		if err == nil {
			change, err = q.decodeChange(stored)
		}
		resolved[i] = true
		items[i].Absent, items[i].Err = change.Deleted, err
		if err == nil && !change.Deleted {
			items[i].Value = change.Value
		}
	})
	for i, item := range items {
		if !resolved[i] {
			remaining = append(remaining, item)
		}
	}
	return remaining
}

// inspectChange returns nil if redisKey has no queued change.
func (q *queue[K, V]) inspectChange(ctx context.Context, redisKey string) (*QueuedInfo, error) {
	info, err := q.Inspect(ctx, q.ID(redisKey))
	if info == nil {
		return nil, err
	}
	return &QueuedInfo{Version: info.Version, Deleted: info.Deleted, Failure: info.Failure}, nil
}

func (q *queue[K, V]) decodeChange(stored writebehind.Change) (change Change[K, V], err error) {
	change.Version = stored.Version
	if change.Key, change.Value, change.Deleted, err = q.format.Decode(stored); err != nil {
		err = fmt.Errorf("levee: this application version cannot decode a queued change: %w", err)
	}
	return change, err
}

func (q *queue[K, V]) readStats() QueueStats {
	s := q.Stats()
	flushedCount, errorCount := q.FlushCounts()
	return QueueStats{
		Depth: s.Waiting, OldestAge: s.OldestAge, Failed: s.Failed,
		Flushed: flushedCount, FlushErrors: errorCount, Refused: s.Rejected,
	}
}
