package load

import (
	"context"
	"errors"

	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/errs"
)

var errFuncReplacedBoth = errors.New("levee: guard.Func must pass next the original items or a context derived from ctx")

// handleItems is the innermost guard.Handler. It applies the limiters to every loader call
// that it makes, and assigns the items' lifetimes.
func (l *Loader) handleItems(ctx context.Context, items []*guard.Item) error {
	if len(items) == 0 {
		return nil
	}
	if lifetimes, isWrite := ctx.Value(writeContextKey{l}).(*lifetimeTracker); isWrite || items[0].Written {
		l.assignLifetimes(items, lifetimes)
		return nil
	}
	c := l.findCall(ctx, items)
	if c == nil {
		return errFuncReplacedBoth
	}
	c.lifetimes.reset(items)
	ambiguous, err := l.fetchWithLimits(ctx, c, items)
	if err != nil {
		return err
	}
	for _, item := range ambiguous {
		if !errors.Is(err, errs.ErrOverloaded) {
			_, err = l.fetchWithLimits(ctx, c, []*guard.Item{item})
		}
		FailItems([]*guard.Item{item}, err)
	}
	l.assignLifetimes(items, c.lifetimes)
	return nil
}

// fetchWithLimits is fetch under guard.Breaker, guard.RateLimit and guard.Concurrency.
func (l *Loader) fetchWithLimits(ctx context.Context, c *call, items []*guard.Item) (ambiguous []*guard.Item, err error) {
	p, counters := l.cfg.Policy, l.cfg.Counters
	if p.Breaker != nil {
		report, rejection := p.Breaker.Allow(ctx, &c.limits)
		if rejection != nil {
			counters.RejectedByBreaker.Add(1)
			return nil, rejection
		}
		err = errs.ErrGoexit // unless this function returns
		defer func() { report(c.toBreakerResult(err)) }()
	}
	if p.RateLimit != nil {
		if rejection := p.RateLimit.Wait(ctx); rejection != nil {
			counters.RejectedByRateLimit.Add(1)
			return nil, rejection
		}
	}
	if p.Concurrency != nil {
		permit, rejection := p.Concurrency.Acquire(ctx, &c.limits, l.cfg.Timeout/2)
		if rejection != nil {
			counters.RejectedByConcurrency.Add(1)
			return nil, rejection
		}
		defer permit.Release()
	}
	return l.fetch(ctx, c, c.read.Load, items)
}

// toBreakerResult returns the error to report to the breaker. A failed batch counts once,
// however many of its subsets are retried.
func (c *call) toBreakerResult(err error) error {
	switch {
	case errors.Is(err, ErrRetry): // the database responded
		return nil
	case err != nil && c.isBisecting.Load():
		return context.Canceled // which the breaker ignores
	}
	return err
}
