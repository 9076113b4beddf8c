package guard

import (
	"context"
	"time"

	"github.com/levee-cache/levee/internal/codec"
)

// An Item is one key in a call to the loader, or one value that is being written.
type Item struct {
	// Key is the cache's K.
	Key any
	// Value is the cache's V, once loaded.
	Value any
	// Absent is set instead, if the record does not exist.
	Absent bool
	// Err is set instead, if this key failed.
	Err error
	// Written is set for a value from Save or Set. No loader is called for it, and
	// only changes to the fields below take effect.
	Written bool

	// TTL is how long the outcome is fresh. If it is not positive, it is not stored.
	TTL time.Duration
	// Refresh is the fraction of TTL after which a read starts a refresh, or 0.
	Refresh float64
	// Stale is how long past TTL the value is served while a refresh runs.
	Stale time.Duration
	// OnError is how long past TTL the value is served if a load fails.
	OnError time.Duration
}

// Missing reports whether the item's record does not exist: it is absent, or its
// value is a nil pointer.
func (item *Item) Missing() bool { return item.Err == nil && (item.Absent || codec.IsNil(item.Value)) }

// Found reports whether the item holds a record.
func (item *Item) Found() bool { return item.Err == nil && !item.Missing() }

// A Handler sets each item's Value, Absent or Err. An error that it returns fails them all.
type Handler func(ctx context.Context, items []*Item) error

// Func returns a guard that runs your own middleware. It sees each call to the loader, and may
// reject it, resolve some items itself, or change the results. It also sees each
// value that a write caches, so that the lifetimes that it sets apply to those too.
//
// When next returns, the items have the lifetimes that the configuration and the
// other guards assign, and Func's changes to them are final. The first Func in
// Config.Guards is the outermost.
func Func(wrap func(next Handler) Handler) Guard {
	if wrap == nil {
		return newInvalidGuard("guard.Func: the function must not be nil")
	}
	return middleware(wrap)
}

type middleware func(next Handler) Handler

func (middleware) isGuard() {}

// Wrap lets levee.New distinguish a Func from the other guards.
func (m middleware) Wrap(next Handler) Handler { return m(next) }
