package load

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/policy"
	"github.com/levee-cache/levee/internal/store"
	"github.com/levee-cache/levee/internal/wait"
)

// A call passes one batch of flights through the guards to the loader. It is also the
// context that they receive.
type call struct {
	context.Context // has the load's timeout; set by run

	loader     *Loader
	loads      []keyLoad
	read       *Read // of the first flight; merged reads agree in every field that the call uses
	limits     policy.Call
	asOf       clock.Timestamp
	tagVersion entry.TagVersion
	lifetimes  *lifetimeTracker // nil if every item reaches the loader exactly once

	isBisecting  atomic.Bool // the batch has failed, and subsets of it are being retried
	auditOutcome store.LoadOutcome
}

// A keyLoad is one flight's part of a call.
type keyLoad struct {
	flight *flight
	// item and value are owned by the call's goroutine until loadItems returns.
	item  guard.Item
	value store.Value
	// These are set by sendFill.
	fillValidAsOf     clock.Timestamp
	respondBeforeFill bool
}

func (l *Loader) newCall(flights []*flight) *call {
	c := &call{loader: l, loads: make([]keyLoad, len(flights)), read: flights[0].read}
	for i, f := range flights {
		c.loads[i] = keyLoad{flight: f, item: guard.Item{Key: f.key, TTL: l.cfg.TTL}}
	}
	if l.cfg.ReadQueue != nil || len(l.cfg.Funcs) > 0 {
		c.lifetimes = new(lifetimeTracker)
	}
	if parent := c.read.parent; parent != nil {
		c.limits.Parent = &parent.limits
	}
	return c
}

// run needs its own goroutine, in which user code can hang, panic or call runtime.Goexit.
// The call is completed exactly once: by run, or when its context is done.
func (c *call) run() {
	l := c.loader
	ctx, cancel := context.WithTimeout(l.lifecycleCtx, l.cfg.Timeout)
	c.Context, c.asOf = ctx, clock.NewTimestamp()
	if l.cfg.Tagged && len(c.listLeases()) > 0 {
		c.tagVersion = l.cfg.Store.ReadTagVersion(context.Background())
	}
	renewalTimer := time.AfterFunc(entry.RenewInterval, c.renewLeases)
	stopAbort := context.AfterFunc(ctx, c.abort)
	err := errs.ErrGoexit
	defer func() {
		renewalTimer.Stop()
		mustComplete := stopAbort()
		cancel()
		if l.lifecycleCtx.Err() != nil { // the loader may have returned before abort started
			err = errs.ErrClosed
		}
		if mustComplete {
			c.complete(err)
		}
	}()
	defer errs.Recover(&err)
	if l.lifecycleCtx.Err() == nil {
		c.loadItems()
	}
	err = nil
}

// abort completes a call whose loader is still running.
func (c *call) abort() {
	if c.loader.lifecycleCtx.Err() != nil {
		c.complete(errs.ErrClosed)
		return
	}
	c.complete(fmt.Errorf("levee: a load took longer than Config.LoadTimeout (%v): %w", c.loader.cfg.Timeout, context.DeadlineExceeded))
}

func (c *call) listLeases() (leases []*store.Snapshot) {
	for i := range c.loads {
		if snapshot := &c.loads[i].flight.snapshot; snapshot.Leased {
			leases = append(leases, snapshot)
		}
	}
	return leases
}

// renewLeases renews the call's leases until its context is done.
func (c *call) renewLeases() {
	for leases := c.listLeases(); len(leases) > 0 && c.Err() == nil; {
		next := clock.Now() + entry.RenewInterval
		c.loader.cfg.Store.Renew(c.Context, leases)
		_ = wait.Sleep(c.Context, next-clock.Now()) // the loop checks c.Err
	}
}

func (c *call) loadItems() {
	l := c.loader
	items := make([]*guard.Item, len(c.loads))
	for i := range c.loads {
		items[i] = &c.loads[i].item
		if c.loads[i].flight.read.Purpose == Refresh {
			l.cfg.Counters.Refreshes.Add(1)
		}
	}
	if len(l.cfg.Funcs) > 0 {
		defer c.registerItems()()
	}
	if l.cfg.ReadQueue != nil { // the queue is not the database, so the guards do not apply to it
		items = l.cfg.ReadQueue(c, items)
	}
	c.loadWithBisection(items)
	for i := range c.loads {
		load := &c.loads[i]
		load.value = l.encodeLoaded(&load.item, load.flight.read.Scope, c.lifetimes)
	}
	if c.read.Purpose == Audit {
		c.auditOutcome = c.audit()
	}
}

type callContextKey struct{}

// Value implements [context.Context].
func (c *call) Value(key any) any {
	if key == (callContextKey{}) {
		return c
	}
	if c.read.values != nil {
		if value := c.read.values.Value(key); value != nil {
			return value
		}
	}
	return c.Context.Value(key)
}

// callFromContext returns the call, of any cache, from which ctx is derived, or nil.
func callFromContext(ctx context.Context) *call {
	c, _ := ctx.Value(callContextKey{}).(*call)
	return c
}

// registerItems lets findCall find c for a guard.Func that replaces the context.
func (c *call) registerItems() (unregister func()) {
	for i := range c.loads {
		c.loader.callsByItem.Store(&c.loads[i].item, c)
	}
	return func() {
		for i := range c.loads {
			c.loader.callsByItem.Delete(&c.loads[i].item)
		}
	}
}

// findCall returns the call that a guard.Func's ctx or items belong to, or nil.
func (l *Loader) findCall(ctx context.Context, items []*guard.Item) *call {
	if c := callFromContext(ctx); c != nil && c.loader == l {
		return c
	}
	if c, ok := l.callsByItem.Load(items[0]); ok && c.(*call).Err() == nil {
		return c.(*call)
	}
	return nil
}
