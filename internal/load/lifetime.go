package load

import (
	"context"
	"sync"
	"time"

	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/errs"
)

// assignLifetime sets the lifetime of a loaded or written item. It keeps the fields that a
// guard.Func has already set.
func (l *Loader) assignLifetime(item *guard.Item) {
	p, hasDefaultTTL := l.cfg.Policy, item.TTL == l.cfg.TTL
	if item.Missing() && hasDefaultTTL {
		item.TTL = p.AddJitter(p.Null)
	}
	if !item.Found() {
		return
	}
	if item.Refresh == 0 {
		item.Refresh = l.cfg.RefreshAfter
	}
	if item.Stale == 0 {
		item.Stale = p.Stale
	}
	if item.OnError == 0 {
		item.OnError = p.OnError
	}
	if !hasDefaultTTL {
		return
	}
	if maxTTL := l.cfg.Records.computeTTL(item); maxTTL != 0 {
		item.TTL = p.SubtractJitter(maxTTL)
	} else {
		item.TTL = p.AddJitter(l.cfg.TTL)
	}
}

// A lifetimeTracker records which items have been assigned a lifetime. A guard.Func may
// change such a lifetime afterwards, or resolve an item that never gets one from next.
type lifetimeTracker struct {
	changes sync.Map // *guard.Item → ttlChange
}

// A ttlChange is an item's TTL before and after assignLifetime.
type ttlChange struct{ before, after time.Duration }

// assignLifetimes fails only the item for which user code panics. tracker may be nil.
func (l *Loader) assignLifetimes(items []*guard.Item, tracker *lifetimeTracker) {
	assign := func(item *guard.Item) {
		defer errs.Recover(&item.Err)
		before := item.TTL
		l.assignLifetime(item)
		if tracker != nil {
			tracker.changes.Store(item, ttlChange{before, item.TTL})
		}
	}
	for _, item := range items {
		assign(item)
	}
}

// reset restores the TTLs of items that a guard.Func loads again, since their outcomes may
// change. t may be nil.
func (t *lifetimeTracker) reset(items []*guard.Item) {
	if t == nil {
		return
	}
	for _, item := range items {
		if change, ok := t.changes.LoadAndDelete(item); ok && item.TTL == change.(ttlChange).after {
			item.TTL = change.(ttlChange).before
		}
	}
}

// ensureLifetime assigns a lifetime to item unless tracker has recorded one.
func (l *Loader) ensureLifetime(item *guard.Item, tracker *lifetimeTracker) {
	if _, assigned := tracker.changes.Load(item); !assigned {
		l.assignLifetime(item)
	}
}

// A writeContextKey holds the lifetimeTracker of a write to one cache.
type writeContextKey struct{ loader *Loader }

// newWrittenItem returns an item with the lifetime that a loaded one would get.
func (l *Loader) newWrittenItem(ctx context.Context, key, value any) *guard.Item {
	item := &guard.Item{Key: key, Value: value, Written: true, TTL: l.cfg.TTL}
	if len(l.cfg.Funcs) == 0 {
		l.assignLifetime(item)
		return item
	}
	var tracker lifetimeTracker
	// A Func can change only the lifetime of a written item, so its error and outcome are ignored.
	_ = l.handler(context.WithValue(ctx, writeContextKey{l}, &tracker), []*guard.Item{item})
	item.Key, item.Value, item.Absent, item.Err = key, value, false, nil
	l.ensureLifetime(item, &tracker)
	return item
}

// WriteLifetime returns the lifetime that [Loader.EncodeWrite] would give value.
func (l *Loader) WriteLifetime(ctx context.Context, key, value any) (_ entry.Lifetime, err error) {
	defer errs.Recover(&err)
	return getLifetime(l.newWrittenItem(ctx, key, value)), nil
}

func getLifetime(item *guard.Item) entry.Lifetime {
	return entry.Lifetime{TTL: item.TTL, Refresh: item.Refresh, Stale: item.Stale, OnError: item.OnError}
}
