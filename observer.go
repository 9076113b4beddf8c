package levee

import "context"

// An Observer exports metrics and traces, as contrib/prometheus and contrib/otel
// do. It polls [Stats], so it adds no cost to a hit, and it is notified of
// each load. One Observer can serve many caches, and must be safe for
// concurrent use.
type Observer interface {
	// Attach is called by [New]. The function that it returns is called by [Cache.Close].
	Attach(cache string, stats func() Stats) (detach func())
	// StartLoad is called before each call to the loader, which gets the context
	// that it returns. end is called afterwards, with the error if the call
	// failed. A missing record is no failure.
	StartLoad(ctx context.Context, load Load) (_ context.Context, end func(error))
}

// Load describes one call to the loader.
type Load struct {
	Cache string
	Keys  int
	// Refresh is set if no caller was waiting when the load began.
	Refresh bool
	// Callers holds the context of each read that triggered the load, for linking
	// traces. They may be done. It is empty under [Tx] or [Bypass], where the
	// load has its caller's own context.
	Callers []context.Context
}

// Observers returns the Observer that forwards every call to each element of list.
func Observers(list ...Observer) Observer { return observers(list) }

type observers []Observer

func (list observers) Attach(cache string, stats func() Stats) func() {
	detaches := make([]func(), len(list))
	for i, observer := range list {
		detaches[i] = observer.Attach(cache, stats)
	}
	return func() {
		for _, detach := range detaches {
			detach()
		}
	}
}

func (list observers) StartLoad(ctx context.Context, load Load) (context.Context, func(error)) {
	ends := make([]func(error), len(list))
	for i, observer := range list {
		ctx, ends[i] = observer.StartLoad(ctx, load)
	}
	return ctx, func(err error) {
		for _, end := range ends {
			end(err)
		}
	}
}

func (c *Cache[K, V]) observeLoad(ctx context.Context, keyCount int, isRefresh bool, callers []context.Context) (context.Context, func(error)) {
	return c.cfg.Observer.StartLoad(ctx, Load{Cache: c.cfg.Name, Keys: keyCount, Refresh: isRefresh, Callers: callers})
}
