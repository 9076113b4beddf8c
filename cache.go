package levee

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/levee-cache/levee/internal/bloom"
	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/keyspace"
	"github.com/levee-cache/levee/internal/load"
	"github.com/levee-cache/levee/internal/local"
	"github.com/levee-cache/levee/internal/policy"
	"github.com/levee-cache/levee/internal/stats"
	"github.com/levee-cache/levee/internal/store"
	"github.com/levee-cache/levee/internal/wait"
)

// A Cache holds records of type V under keys of type K. It is safe for
// concurrent use, and should live as long as the service.
type Cache[K comparable, V any] struct {
	// A local hit reads only these fields.
	closed     atomic.Bool
	auditDue   atomic.Bool       // the next hit is audited
	local      *local.Tier[K, V] // nil without Config.Local
	exactKeys  bool              // a local hit need not validate or format its key
	shareLocal bool              // a local hit needs no copy
	counters   *stats.Counters

	cfg      Config[K, V]
	policy   *policy.Policy
	keyspace *keyspace.Layout
	records  *load.Records[K, V]
	conn     *conn.Conn    // nil without Config.Redis
	filter   *bloom.Filter // nil without guard.Bloom
	store    *store.Store
	queue    *queue[K, V] // nil without WriteBehind
	loader   *load.Loader
	indexes  atomic.Pointer[[]secondaryIndex[V]]

	notFoundErr    error
	stopFilter     context.CancelFunc
	detachObserver func()
	closeDone      chan struct{}
	closeErr       error // readable once closeDone is closed
}

// New returns a Cache, or an error that names the invalid field. It succeeds if
// Redis is down, after waiting one RedisTimeout for each client.
func New[K comparable, V any](cfg Config[K, V]) (*Cache[K, V], error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	cfg.setDefaults()
	guards, err := cfg.buildGuardSet()
	if err != nil {
		return nil, err
	}
	return openCache(cfg, guards)
}

// closeTimeout keeps Close from waiting indefinitely for an unreachable Redis.
const closeTimeout = 2 * time.Second

// Close stops the cache and its indexes. It first waits for cache fills, writes in progress
// and pending invalidations, for up to two seconds or until ctx is done, and returns
// [ErrPending] if writes or invalidations remain. Reads in progress get [ErrClosed]. The
// Redis client stays open. A second call waits for the first, and returns the same result.
//
// With [WriteBehind] it then drains the queue, until ctx is done or the flush stops making
// progress. ErrPending reports the number of remaining changes, which stay queued.
func (c *Cache[K, V]) Close(ctx context.Context) error {
	if !c.closed.Swap(true) {
		c.closeErr = c.shutDown(ctx)
		close(c.closeDone)
	}
	select {
	case <-c.closeDone:
	case <-ctx.Done():
	}
	select {
	case <-c.closeDone:
		return c.closeErr
	default:
		return fmt.Errorf("%w: the cache is still closing: %w", ErrPending, ctx.Err())
	}
}

func (c *Cache[K, V]) shutDown(ctx context.Context) (err error) {
	c.stopFilter()
	if c.queue != nil {
		c.queue.StopAccepting()
	}
	timeoutCtx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	c.loader.Close(timeoutCtx)
	if wait.Until(timeoutCtx, c.store.IsIdle) != nil && c.store.UnfinishedCount() > 0 {
		err = fmt.Errorf("%w: %d writes and invalidations were unfinished at Close", ErrPending, c.store.UnfinishedCount())
	}
	for _, index := range c.listIndexes() {
		err = errors.Join(err, index.close(timeoutCtx))
	}
	if c.queue != nil {
		err = errors.Join(err, c.queue.Close(ctx))
	}
	c.releaseResources()
	c.detachObserver()
	return err
}

// releaseResources also accepts a cache that failed to open.
func (c *Cache[K, V]) releaseResources() {
	c.stopFilter()
	if c.store != nil {
		c.store.Close()
	}
	if c.conn != nil {
		c.conn.Close()
	}
	c.local.Close()
}

// checkOpen returns an error if the cache is closed or ctx is done.
func (c *Cache[K, V]) checkOpen(ctx context.Context) error {
	if c.closed.Load() {
		return ErrClosed
	}
	return ctx.Err()
}
