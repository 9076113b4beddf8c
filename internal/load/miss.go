package load

import (
	"context"
	"errors"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/store"
)

// A Purpose is the reason for loading keys.
type Purpose byte

// The purposes. No caller waits for a Refresh or an Audit.
const (
	Get     Purpose = iota
	Warm            // is Get, but defers a key whose double delete is pending
	Sample          // is Get without a lease, to verify a Bloom filter rejection
	Refresh         // reloads a value that was served
	Audit           // reloads a fresh value, and compares the two
)

// ErrRetry tells a flight's leader to retry, and is never returned to other waiters. A
// [Warm] read gets it for a key whose double delete is pending.
var ErrRetry = errors.New("levee: double delete pending; retry the load")

// A Func loads one value, in place of the cache's loader.
type Func func(context.Context) (any, error)

// A Read holds what the misses of one call to the cache have in common.
type Read struct {
	Purpose Purpose
	Scope   string
	Load    Func // nil to use the cache's loader

	startedAt clock.Sequence  // taken after the caller's read began
	callerCtx context.Context // only for the observer
	values    context.Context // the values of the load's context, or nil
	parent    *call           // whose loader made this read, or nil
}

func (r *Read) isBackground() bool { return r.Purpose >= Refresh }

// A Miss is one key that must be loaded, refreshed or audited.
type Miss struct {
	// Key is the cache's K, and shares no memory that the caller may reuse.
	Key any
	// Snapshot is from the read that missed, and may hold the lease. Only its Key is required.
	Snapshot store.Snapshot
	// Result is set when Resolve returns.
	Result Result
	// IsLeader is true if this miss started the flight that produced Result.
	IsLeader bool

	flight            *flight
	done              <-chan struct{} // closed when flight has a result for this miss
	unstoredLoadCount int             // loads that it waited for without getting a result
}

// A Result is the outcome of a miss. Its Value is shared, and must not be modified.
type Result struct {
	Value      any
	Payload    string // the encoded Value, if it is encodable
	Absent     bool
	Err        error
	Stale      bool // it is past its TTL
	Uncopyable bool // Value can be returned to only one caller

	// AsOf is when the query was sent. The zero Result is valid for no caller.
	AsOf clock.Timestamp
	// The local tier may hold the result for LocalTTL after LocalAsOf, unless one of Tags
	// is invalidated.
	LocalAsOf clock.Timestamp
	LocalTTL  time.Duration
	Tags      []string
	// RetryAfter is how long to wait after [ErrRetry].
	RetryAfter time.Duration
}

// Resolve sets the Result of each miss, and fills or releases any lease that it holds. It
// does not wait for a refresh or an audit. It retains read.
func (l *Loader) Resolve(ctx context.Context, read *Read, misses ...*Miss) {
	nested, err := l.beginRead(ctx, read, misses)
	if err != nil {
		l.rejectMisses(misses, err)
		return
	}
	l.resolveMisses(ctx, read, l.filterByBloom(ctx, read, misses), nested)
}

func (l *Loader) resolveMisses(ctx context.Context, read *Read, misses []*Miss, nested *nestedRead) {
	for len(misses) > 0 {
		l.startFlights(l.joinFlights(read, misses, nested))
		if read.isBackground() {
			return
		}
		misses = l.waitForResults(ctx, read, misses, nested)
	}
}

// beginRead copies all that a load needs from ctx, which the caller may reuse as soon as
// the read returns.
func (l *Loader) beginRead(ctx context.Context, read *Read, misses []*Miss) (_ *nestedRead, err error) {
	defer errs.Recover(&err)
	read.startedAt = clock.NextSequence()
	if l.cfg.Observe != nil {
		read.callerCtx = ctx
	}
	if l.cfg.WithScope != nil || l.cfg.LoadContext != nil {
		read.values = l.buildLoadValues(ctx, read.Scope)
	}
	if read.isBackground() {
		return nil, nil
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	read.parent = callFromContext(ctx)
	return l.checkNesting(read.parent, misses)
}

// buildLoadValues returns a context without cancellation. Even if LoadContext returns
// callerCtx, that caller must not be able to cancel a shared load.
func (l *Loader) buildLoadValues(callerCtx context.Context, scope string) context.Context {
	values := context.Background()
	if l.cfg.WithScope != nil {
		values = l.cfg.WithScope(values, scope)
	}
	if l.cfg.LoadContext != nil {
		values = l.cfg.LoadContext(values, callerCtx)
	}
	return context.WithoutCancel(values)
}

// rejectMisses fails misses without loading them.
func (l *Loader) rejectMisses(misses []*Miss, err error) {
	for _, miss := range misses {
		l.cfg.Store.Release(&miss.Snapshot)
		miss.Result = Result{Err: err}
		if errors.Is(err, errs.ErrOverloaded) {
			miss.Result = l.resolveStaleOrError(miss.Snapshot, err)
		}
	}
}
