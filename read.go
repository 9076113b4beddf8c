package levee

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/levee-cache/levee/internal/load"
	"github.com/levee-cache/levee/internal/store"
)

// Get returns the record with the given key, and loads it if it is not cached. The caller
// may modify the value. If the record does not exist, the error matches [ErrNotFound].
//
// When ctx is done Get returns immediately, and the load continues for other callers.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (V, error) {
	return c.get(ctx, key, nil)
}

// GetOrLoad is [Cache.Get] with the loader at the call site, as in the classic
// cache-aside pattern. load may be shared with other callers of the same key and may
// run after this call has returned, so it must use the context that it receives, and no
// memory that the caller reuses.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, load func(context.Context) (V, error)) (value V, err error) {
	if load == nil {
		return value, errors.New("levee: GetOrLoad's load must not be nil: pass a function, or use Get")
	}
	return c.get(ctx, key, load)
}

// A loadFunc is the caller's loader, or nil to use Config.Read.
type loadFunc[V any] func(context.Context) (V, error)

func (fn loadFunc[V]) toUntyped() load.Func {
	if fn == nil {
		return nil
	}
	return func(ctx context.Context) (any, error) { return fn(ctx) }
}

// get is the fast path for one key: a hit allocates only what it returns. Every other read
// is a [batchRead].
func (c *Cache[K, V]) get(ctx context.Context, key K, fn loadFunc[V]) (value V, err error) {
	if c.closed.Load() {
		return value, ErrClosed
	}
	if optionsFromContext(ctx).isDirect() {
		return c.readOne(ctx, key, fn, (*batchRead[K, V]).readDirect)
	}
	k := entryKey[K]{key: key}
	if c.cfg.Scope.Of != nil {
		if k.scope, err = c.callScopeFunc(ctx); err != nil {
			return value, err
		}
	}
	if c.local != nil {
		hit, err := c.getLocal(&k)
		if err != nil {
			return value, err
		}
		if hit != nil {
			if c.auditDue.Load() {
				c.startAudit(ctx, key, fn)
			}
			if c.shareLocal && !hit.Absent { // avoids a call, and a second copy of the value
				return hit.Value, nil
			}
			return c.copyLocalValue(hit)
		}
	}
	return c.getFromStore(ctx, &k, fn)
}

func (c *Cache[K, V]) getFromStore(ctx context.Context, k *entryKey[K], fn loadFunc[V]) (value V, err error) {
	k.scope = strings.Clone(k.scope) // see resolveScope
	if err := c.formatRedisKey(k); err != nil {
		return value, err
	}
	if err := ctx.Err(); err != nil {
		return value, err
	}
	hasLoader := fn != nil || c.cfg.Read != nil
	snapshot := store.Snapshot{Key: k.redisKey}
	if hasLoader && c.shouldAcquireOnRead() {
		c.store.GetOrAcquire(ctx, &snapshot)
	} else {
		c.store.Get(ctx, &snapshot)
	}
	if value, hit, err := c.decodeSnapshot(k.key, k.scope, &snapshot); hit {
		if hasLoader && snapshot.IsRefreshDue() {
			c.loader.Resolve(ctx, &load.Read{Purpose: load.Refresh, Scope: k.scope, Load: fn.toUntyped()}, c.newMiss(k.key, &snapshot))
		}
		if c.auditDue.Load() {
			c.startAudit(ctx, k.key, fn)
		}
		return value, err
	}
	if !hasLoader {
		return c.resolveItemResult(c.readQueued(ctx, []K{k.key}, snapshot.Err)[0])
	}
	miss := c.newMiss(k.key, &snapshot)
	c.loader.Resolve(ctx, &load.Read{Scope: k.scope, Load: fn.toUntyped()}, miss)
	return c.resolveMissResult(k.scope, miss)
}

// Peek returns the cached record with the given key, and never loads or refreshes it. If
// nothing is cached, ok is false. For a negative entry, the error matches [ErrNotFound].
// Under [Bypass] nothing counts as cached, and under [Tx] only what Get would take from the
// cache. A change in the [WriteBehind] queue always counts as cached.
func (c *Cache[K, V]) Peek(ctx context.Context, key K) (value V, ok bool, err error) {
	if c.closed.Load() {
		return value, false, ErrClosed
	}
	value, err = c.readOne(ctx, key, nil, (*batchRead[K, V]).readWithoutLoading)
	if errors.Is(err, ErrNotCached) {
		return value, false, nil
	}
	return value, err == nil, err
}

// startAudit checks a hit in the background, unless another caller has taken the audit that was due.
func (c *Cache[K, V]) startAudit(ctx context.Context, key K, fn loadFunc[V]) {
	if fn == nil && c.cfg.Read == nil || !c.auditDue.CompareAndSwap(true, false) {
		return
	}
	interval := time.Duration(float64(time.Second) / c.policy.AuditsPerSecond)
	time.AfterFunc(interval, func() { c.auditDue.Store(true) })
	if k, err := c.resolveKey(ctx, key); err == nil {
		miss := c.newMiss(key, &store.Snapshot{Key: k.redisKey})
		c.loader.Resolve(ctx, &load.Read{Purpose: load.Audit, Scope: k.scope, Load: fn.toUntyped()}, miss)
	}
}
