// Package load resolves cache misses. [Loader.Resolve] runs in the caller's goroutine, and
// [Loader.runFlights] and [call.run] run once for all callers of a key.
package load

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/bloom"
	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/policy"
	"github.com/levee-cache/levee/internal/stats"
	"github.com/levee-cache/levee/internal/store"
	"github.com/levee-cache/levee/internal/wait"
)

// Config configures a Loader. Its function fields may be nil.
type Config struct {
	Store    *store.Store
	Flights  *FlightTable
	Conn     *conn.Conn    // nil without Redis
	Filter   *bloom.Filter // nil without guard.Bloom
	Records  records
	Policy   *policy.Policy
	Funcs    []func(next guard.Handler) guard.Handler // the outermost first
	Logger   *slog.Logger
	Counters *stats.Counters

	MaxBatch                 int // 0 if the cache has no loader
	RefreshAfter             float64
	NotFound                 NotFound
	Tagged                   bool
	TTL, Timeout, ReplicaLag time.Duration

	LoadContext func(load, caller context.Context) context.Context
	WithScope   func(context.Context, string) context.Context
	// ReadQueue resolves the items that have a write-behind change, and returns the others.
	ReadQueue func(ctx context.Context, items []*guard.Item) (remaining []*guard.Item)
	// Observe is called before each call to the loader, and its second result afterwards.
	Observe func(ctx context.Context, keyCount int, isRefresh bool, callers []context.Context) (context.Context, func(error))
}

// A Loader is safe for concurrent use.
type Loader struct {
	cfg          Config
	maxBatch     int           // at least 1
	handler      guard.Handler // cfg.Funcs, wrapped around handleItems
	batcher      missBatcher
	workers      workerPool
	lifecycleCtx context.Context
	cancel       context.CancelFunc

	// callsByItem maps each *guard.Item being loaded to its *call, if there are Funcs.
	callsByItem sync.Map

	activeFlights  atomic.Int64
	hasFilled      atomic.Bool  // a fill has completed
	hasNestedReads atomic.Bool  // this cache's loader has missed in some cache
	cooldownUntil  atomic.Int64 // failed batches are not bisected before this value of clock.Now

	refreshLog, uncachedLog rate.Sometimes
	warnKeyMismatch         func()
}

// New returns an idle Loader.
func New(cfg Config) *Loader {
	l := &Loader{
		cfg: cfg, maxBatch: max(cfg.MaxBatch, 1), warnKeyMismatch: NewKeyMismatchWarning(cfg.Logger, "Config.Key"),
		refreshLog: rate.Sometimes{Interval: time.Minute}, uncachedLog: rate.Sometimes{Interval: time.Minute},
	}
	l.lifecycleCtx, l.cancel = context.WithCancel(context.Background())
	l.batcher.loadBatch = l.loadMerged
	l.handler = l.handleItems
	for _, wrap := range slices.Backward(cfg.Funcs) {
		l.handler = wrap(l.handler)
	}
	return l
}

// WindowSize returns how many misses one read should resolve at a time. With more, the
// last loads would time out waiting for a guard.Concurrency permit.
func (l *Loader) WindowSize() int {
	const maxSize = 4096
	permits, batchSize := l.cfg.Policy.Concurrency.Limit(), min(l.maxBatch, maxSize)
	if permits == 0 {
		return maxSize
	}
	return min(2*min(permits, maxSize)*batchSize, maxSize/batchSize*batchSize)
}

// Close fails the reads in progress, and waits for their fills until ctx is done. Any
// remaining leases expire.
func (l *Loader) Close(ctx context.Context) {
	l.cancel()
	l.workers.close()
	_ = wait.Until(ctx, func() bool { return l.activeFlights.Load() == 0 })
}
