// Package store holds a cache's entries and tags, in Redis or in memory, and keeps them
// consistent with concurrent loads and writes.
//
// A load first acquires a lease, and is stored only if that lease is still valid. A load
// that races with a write is therefore never cached (Nishtala et al., "Scaling Memcache
// at Facebook", NSDI 2013):
//
//	reader   misses, acquires the lease, reads the old row ............ fill rejected
//	writer                                  commits, deletes the entry
//
// A write replaces each of its entries with a write marker, a record of the intent to
// write, before the database changes. No load of a marked key is stored. The marker is
// removed afterwards, or expires if the writer crashes, and either way the old value is
// gone. Invalidations that cannot reach Redis wait in a retry queue.
package store

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/levee-cache/levee/internal/bloom"
	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/keyspace"
	"github.com/levee-cache/levee/internal/local"
	"github.com/levee-cache/levee/internal/pubsub"
	"github.com/levee-cache/levee/internal/stats"
	"github.com/levee-cache/levee/internal/wait"
)

// Config configures a Store. The caller has validated it and applied the defaults.
type Config struct {
	Keys *keyspace.Layout
	// Conn is nil to keep entries in memory, within Limits. The Store does not close it.
	Conn   *conn.Conn
	Limits local.Limits
	// Invalidations is the local tier's table, or nil.
	Invalidations *local.InvalidationTable
	// Filter, if not nil, receives every key that is written.
	Filter *bloom.Filter
	// OnInvalidationDeferred, if not nil, receives every key that enters the retry queue.
	OnInvalidationDeferred func(key string)

	Type           entry.Type
	Tagged, Scoped bool
	// HasDatabase is true if a database is known to have the values.
	HasDatabase bool
	// StrictWrites makes a [Tx] report this store's pending invalidations.
	StrictWrites bool
	Logger       *slog.Logger
	Counters     *stats.Counters

	LoadTimeout, RedisTimeout, ReplicaLag, DoubleDelete time.Duration
}

// A Store is safe for concurrent use. Its keys are Redis keys.
type Store struct {
	cfg          Config
	backend      backend
	subscription *pubsub.Subscription // nil without Redis
	retryQueue   *retryQueue
	markers      markerTable
	journal      journal
	clears       clearDeadlines
	wakeups      wakeupTable

	activeWrites  atomic.Int64 // including lease releases and replays
	canceledReads atomic.Int64 // that may still acquire a lease
	acquireBudget atomic.Int64 // see [Store.ShouldAcquireOnRead]
	lifecycleCtx  context.Context
	cancel        context.CancelFunc
}

// Open returns a Store whose background work has not started. If Redis is reachable, it
// waits for the Pub/Sub subscription until ctx is done.
func Open(ctx context.Context, cfg Config) *Store {
	if cfg.Tagged {
		// A cache with tags must not serve a value that was stored without them.
		cfg.Type.Fingerprint = ^cfg.Type.Fingerprint
	}
	s := &Store{cfg: cfg, retryQueue: newRetryQueue(cfg.Logger)}
	s.lifecycleCtx, s.cancel = context.WithCancel(context.Background())
	s.acquireBudget.Store(hitsPerMiss)
	if cfg.Conn == nil {
		s.backend = newMemoryBackend(&cfg, &s.markers, s.OnMessage)
		return s
	}
	s.backend = newRedisBackend(&cfg, s.releaseAbandonedAsync)
	channels := []string{cfg.Keys.Channel + pubsub.WaitersSuffix}
	if cfg.Invalidations != nil {
		channels = append(channels, cfg.Keys.Channel)
	}
	s.subscription = cfg.Conn.Subscribe(s, channels...)
	// A new subscription resets the local tier, so it should precede the first read.
	if cfg.Conn.Healthy() {
		select {
		case <-s.subscription.Ready():
		case <-ctx.Done():
		}
	}
	return s
}

// Start starts retrying failed invalidations, and replaying writes after a failover.
func (s *Store) Start() {
	go s.retryQueue.run(s.lifecycleCtx, s)
	if c := s.cfg.Conn; c != nil {
		c.OnServerChange(s.replayJournal)
		s.recordClearHints(c.Hints())
		c.OnHints(s.replayMissedClears)
	}
}

// Subscription returns the store's Pub/Sub subscription, or nil without Redis.
func (s *Store) Subscription() *pubsub.Subscription { return s.subscription }

// PendingCount returns the number of invalidations that have not reached Redis.
func (s *Store) PendingCount() int { return s.retryQueue.len() }

// UnfinishedCount returns PendingCount plus the number of writes in progress.
func (s *Store) UnfinishedCount() int { return int(s.activeWrites.Load()) + s.PendingCount() }

// IsIdle reports whether nothing is unfinished, and no canceled read can still acquire a lease.
func (s *Store) IsIdle() bool { return s.canceledReads.Load() == 0 && s.UnfinishedCount() == 0 }

// Close stops the background work.
func (s *Store) Close() {
	s.cancel()
	s.markers.stop()
	if s.subscription != nil {
		s.subscription.Unsubscribe()
	}
	s.backend.close()
}

// OnMessage implements [pubsub.Listener].
func (s *Store) OnMessage(kind pubsub.Kind, hash uint64) {
	if kind == pubsub.ClearPrefix {
		s.recordClear(hash, s.getClearTime())
		return
	}
	if kind == pubsub.Invalidate && s.cfg.Invalidations != nil {
		s.cfg.Invalidations.Invalidate(hash)
	}
	s.wakeups.wake(hash)
}

// Reset implements [pubsub.Listener]. Waiters detect a lost wakeup by polling.
func (s *Store) Reset() {
	if s.cfg.Invalidations != nil {
		s.cfg.Invalidations.InvalidateAll()
	}
}

// Sync implements [pubsub.Listener].
func (s *Store) Sync(ctx context.Context) error {
	defer s.Reset()
	if err := s.cfg.Conn.Sync(ctx); err != nil {
		return err
	}
	return wait.Until(ctx, func() bool { return s.PendingCount() == 0 })
}

// getServerTime returns the time, in Unix milliseconds, of the server that holds key.
func (s *Store) getServerTime(key string) int64 {
	if s.cfg.Conn == nil {
		return clock.Skew(0).Now()
	}
	return s.cfg.Conn.Skew(key).Now()
}
