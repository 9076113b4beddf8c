// Package writebehind accepts changes, queues the latest change of each key in Redis, and
// flushes them to the database. docs/write-behind.md describes the stored format.
package writebehind

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/semaphore"

	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/keyspace"
	"github.com/levee-cache/levee/internal/lua"
	"github.com/levee-cache/levee/internal/wait"
)

// partitionCount is part of the stored format. Partitions distribute a queue over Cluster
// nodes and flushers, but each one adds a script call to every operation.
const partitionCount = 4

// The index has three score ranges. A waiting change's score is at most the oldest unwritten
// version of its key. A failed change's is failedBase plus its retry time, and a written
// change's is writtenBase plus its expiry time. ZADD LT therefore keeps the position of a
// waiting key, and makes any other key waiting.
const (
	failedBase  = 7_000_000_000_000_000
	writtenBase = 8_000_000_000_000_000
)

// maxChunkSize and maxChunkBytes limit how long one script blocks Redis.
const (
	maxChunkSize  = 1000
	maxChunkBytes = 2 << 20
)

// A Change is a stored Save or Destroy.
type Change struct {
	ID      string // its key string
	Version int64
	Body    string // encoded by a Format
	Failure string // the error with which it was last dead-lettered, if any
}

// QueueConfig configures a Queue. Reading a queue requires only Prefix, Name and Conn.
type QueueConfig struct {
	Prefix, Name  string // the cache's Config.Prefix and Config.Name
	Conn          *conn.Conn
	KeyLayout     string // from [Format.KeyLayout]
	MaxPending    int
	ReplicaLag    time.Duration // how long a written change stays readable
	AllowVolatile bool
	Logger        *slog.Logger

	// invalidate, if not nil, invalidates the cache entries of replayed changes.
	invalidate func(ctx context.Context, ids []string)
}

// A Queue holds the latest change of each key until it is written to the database or
// discarded. It is safe for concurrent use.
type Queue struct {
	cfg           QueueConfig
	scripts       queueScripts
	partitions    [partitionCount]partition
	durability    durabilityCheck
	rejectedCount atomic.Uint64

	statusLock     *semaphore.Weighted // prevents an older status from replacing a newer one
	recoveryLock   *semaphore.Weighted
	recoveryNeeded wait.Signal  // recoverLostChanges has work
	lossCount      atomic.Int64 // of replays that could not restore every change

	mu sync.Mutex // guards each partition's stats
}

// A partition is a set of Redis keys in one Cluster slot.
type partition struct {
	indexKey     string // sorted set: each change's ID, in the score range of its state
	dataKey      string // hash: a header and a body for each ID
	logKey       string // sorted set: the log of acknowledged (written or dead-lettered) changes
	clockKey     string // at least the last version issued
	leaseKey     string // the last flusher's token and lease deadline
	sequencesKey string // sorted set: the last sequence number of each stream

	stats   partitionStats
	journal journal
}

// NewQueue does no I/O.
func NewQueue(cfg QueueConfig) *Queue {
	q := &Queue{
		cfg: cfg, scripts: newQueueScripts(cfg), recoveryNeeded: wait.NewSignal(),
		statusLock: semaphore.NewWeighted(1), recoveryLock: semaphore.NewWeighted(1),
	}
	layout := keyspace.New(cfg.Prefix, cfg.Name)
	for i := range q.partitions {
		prefix := layout.QueuePrefix(i)
		q.partitions[i] = partition{
			indexKey: prefix + "index", dataKey: prefix + "data", logKey: prefix + "settled",
			clockKey: prefix + "clock", leaseKey: prefix + "lease", sequencesKey: prefix + "receipts",
		}
	}
	q.durability.passed.Store(cfg.AllowVolatile)
	return q
}

func partitionIndex(id string) int { return int(xxhash.Sum64String(id) % partitionCount) }

func (q *Queue) runScript(ctx context.Context, script *lua.Script, keys []string, args ...any) (any, error) {
	reply := q.cfg.Conn.Run(ctx, conn.Call{Script: script, Keys: keys, Args: args})
	return reply.Value, classifyError(ctx, reply.Err)
}

func (q *Queue) runOnEachPartition(ctx context.Context, newCall func(int, *partition) conn.Call) []conn.Reply {
	calls := make([]conn.Call, partitionCount)
	for i := range calls {
		calls[i] = newCall(i, &q.partitions[i])
	}
	replies := q.cfg.Conn.RunMany(ctx, calls)
	for i := range replies {
		replies[i].Err = classifyError(ctx, replies[i].Err)
	}
	return replies
}

// classifyError wraps an error reply in errs.ErrOverloaded or errs.ErrUnavailable.
func classifyError(ctx context.Context, err error) error {
	switch {
	case err == nil, errors.Is(err, ctx.Err()), errors.Is(err, errs.ErrUnavailable), errors.Is(err, errs.ErrClosed):
		return err
	case strings.Contains(err.Error(), "OOM "):
		return fmt.Errorf("%w: the write-behind queue's Redis is out of memory: %w", errs.ErrOverloaded, err)
	}
	return fmt.Errorf("%w: %w", errs.ErrUnavailable, err)
}
