package load

import (
	"context"
	"errors"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/pubsub"
	"github.com/levee-cache/levee/internal/store"
)

// complete gives the call's flights their results, and sends the fills that release their
// leases. If callErr is not nil, the loader may still be running, so the items are not read.
func (c *call) complete(callErr error) {
	var oneLoad [1]store.Load // most calls have one key
	var oneFill [1]store.Fill
	leased, fills := oneLoad[:0], oneFill[:]
	for i := range c.loads {
		load := &c.loads[i]
		switch lease := &load.flight.snapshot; {
		case !lease.Leased:
		case callErr != nil || load.item.Err != nil:
			leased = append(leased, store.Load{Lease: lease, Outcome: store.Failed})
		default:
			leased = append(leased, store.Load{Lease: lease, Outcome: c.auditOutcome, Value: load.value, TagVersion: c.tagVersion})
		}
	}
	if len(leased) > 1 {
		fills = make([]store.Fill, len(leased))
	}
	c.loader.cfg.Store.PrepareFills(context.Background(), leased, fills)
	for i := range c.loads {
		load := &c.loads[i]
		if result := c.buildResult(load, callErr); load.flight.snapshot.Leased {
			load.sendFill(&fills[0], result)
			fills = fills[1:]
		} else {
			load.flight.complete(result, clock.Timestamp{})
		}
	}
}

// sendFill enqueues the cache write. The leader normally gets result without waiting for
// the reply, which saves a miss one round trip. Later callers may use result only if the
// fill is accepted, which shows that the lease was not revoked.
func (load *keyLoad) sendFill(fill *store.Fill, result Result) {
	f := load.flight
	l := f.loader
	if f.read.Purpose == Warm && fill.DoubleDeleteIn > 0 && result.Err == nil {
		// A value's tags, and so their double deletes, are known only once it is loaded.
		result = Result{Err: ErrRetry, RetryAfter: fill.DoubleDeleteIn}
	}
	isStored := fill.FreshFor > 0 && result.Err == nil
	if isStored {
		// Every change since the lease was acquired publishes a message, so the local tier
		// need not wait for the reply either.
		result.LocalAsOf, result.LocalTTL = f.snapshot.AsOf, fill.FreshFor
	}
	f.result = result
	load.respondBeforeFill = isStored && f.read.Purpose != Warm && l.canRespondBeforeFill()
	switch {
	case !l.cfg.Tagged:
		load.fillValidAsOf = clock.Timestamp{Sequence: clock.NextSequence()}
	case fill.FreshFor > 0:
		// Invalidating a tag does not revoke a lease, so the fill proves nothing about tags.
		load.fillValidAsOf = fill.TagsAsOf
	}
	l.cfg.Store.FillAsync(fill, load)
	if load.respondBeforeFill {
		close(f.leaderDone)
	}
}

// OnFill implements [store.FillListener].
func (load *keyLoad) OnFill(accepted bool) {
	var validAsOf clock.Timestamp
	if accepted {
		validAsOf = load.fillValidAsOf
	}
	f := load.flight
	if load.respondBeforeFill {
		f.releaseWaiters(validAsOf)
		return
	}
	f.loader.hasFilled.Store(true)
	f.complete(f.result, validAsOf)
}

// canRespondBeforeFill is false for a cache's first fill, so that a program that makes one
// Get and exits leaves no lease, and on leveetest's Redis.
func (l *Loader) canRespondBeforeFill() bool {
	return l.hasFilled.Load() && l.cfg.Conn != nil && !l.cfg.Conn.IsDeterministic()
}

func (c *call) buildResult(load *keyLoad, err error) Result {
	l, f := c.loader, load.flight
	if err == nil {
		err = load.item.Err
	}
	if err != nil {
		if f.read.isBackground() && !errors.Is(err, errs.ErrClosed) {
			l.refreshLog.Do(func() { l.cfg.Logger.Warn("levee: a background refresh failed", "error", err) })
		}
		return l.resolveStaleOrError(f.snapshot, err)
	}
	result := Result{Value: load.item.Value, Absent: load.item.Absent, Payload: load.value.Payload, Tags: load.value.Tags, AsOf: c.asOf}
	if !result.Absent && result.Payload == "" {
		result.Uncopyable = !l.cfg.Records.isCopyable(result.Value)
	}
	if l.cfg.ReplicaLag == 0 && errors.Is(f.snapshot.Err, errs.ErrUnavailable) {
		// No invalidation message can arrive during an outage, so the local tier may keep the
		// value only for its maximum staleness.
		result.LocalAsOf, result.LocalTTL = c.asOf, min(load.value.TTL, pubsub.MaxStaleness)
	}
	return result
}

// resolveStaleOrError returns the snapshot's value if guard.StaleIfError allows it, and otherwise err.
func (l *Loader) resolveStaleOrError(snapshot store.Snapshot, err error) Result {
	snapshot.Now = snapshot.Skew.Now()
	if snapshot.HasSlot && snapshot.Now < snapshot.Slot.StaleIfErrorUntil && !errors.Is(err, errs.ErrClosed) {
		if result, ok := l.decodeSnapshot(&snapshot); ok {
			return result
		}
	}
	return Result{Err: err}
}
