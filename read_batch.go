package levee

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/load"
	"github.com/levee-cache/levee/internal/store"
)

// readWindowSize bounds the encoded entries that one batchRead holds at a time.
const readWindowSize = 2048

// GetMany returns the records that exist among keys. Misses are loaded in batches, or
// concurrently if the loader takes one key at a time. If some keys fail, the others are
// returned together with the error.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	if c.closed.Load() {
		return nil, ErrClosed
	}
	scope, err := c.resolveScope(ctx)
	if err != nil {
		return nil, err
	}
	values := make(map[K]V, len(keys))
	var failures errs.Collector
	r := &batchRead[K, V]{cache: c, scope: scope, emit: func(key K, value V, err error) {
		if err == nil {
			values[key] = value
		} else if !errors.Is(err, ErrNotFound) {
			failures.Add(err)
		}
	}}
	if optionsFromContext(ctx).isDirect() {
		r.readDirect(ctx, keys)
	} else {
		r.readShared(ctx, keys)
	}
	return values, failures.Err()
}

// readOne calls read on a batchRead of one key.
func (c *Cache[K, V]) readOne(ctx context.Context, key K, fn loadFunc[V], read func(*batchRead[K, V], context.Context, []K)) (V, error) {
	var result struct {
		value V
		err   error
	}
	scope, err := c.resolveScope(ctx)
	if err != nil {
		return result.value, err
	}
	read(&batchRead[K, V]{cache: c, scope: scope, loadFunc: fn, emit: func(_ K, value V, err error) { result.value, result.err = value, err }}, ctx, []K{key})
	return result.value, result.err
}

// A batchRead is one read of any number of keys.
type batchRead[K comparable, V any] struct {
	cache    *Cache[K, V]
	scope    string
	loadFunc loadFunc[V] // only for readDirect of one key
	emit     func(key K, value V, err error)

	misses   []*load.Miss // not yet resolved
	missKeys []K          // their keys, as the caller passed them
}

// readShared is a read outside Tx and Bypass, whose loads are shared and stored.
func (r *batchRead[K, V]) readShared(ctx context.Context, keys []K) {
	c := r.cache
	if c.auditDue.Load() && len(keys) > 0 {
		c.startAudit(ctx, keys[rand.IntN(len(keys))], nil)
	}
	for loadWindowSize := c.loader.WindowSize(); len(keys) > 0; {
		size, readSnapshots := readWindowSize, c.store.GetMany
		// Leases must not wait while other keys are read or loaded.
		acquire := c.cfg.Read != nil && c.shouldAcquireOnRead()
		if acquire {
			size, readSnapshots = loadWindowSize, c.store.GetOrAcquireMany
			r.loadMisses(ctx)
		}
		size = min(size, len(keys))
		refreshes := r.readCached(ctx, keys[:size], readSnapshots)
		if len(refreshes) > 0 && c.cfg.Read != nil {
			c.loader.Resolve(ctx, &load.Read{Purpose: load.Refresh, Scope: r.scope}, refreshes...)
		}
		keys = keys[size:]
		if acquire || len(r.misses) >= loadWindowSize || len(keys) == 0 {
			r.loadMisses(ctx)
		}
	}
}

// readDirect is a read under Tx or Bypass. It calls the loader in the caller's goroutine,
// and stores nothing.
func (r *batchRead[K, V]) readDirect(ctx context.Context, keys []K) {
	if !r.hasLoader() {
		r.readWithoutLoading(ctx, keys)
		return
	}
	r.readCachedIfPermitted(ctx, keys)
	items := newItems(r.takeMissKeys())
	r.cache.loader.LoadDirect(ctx, r.loadFunc.toUntyped(), items)
	r.emitItems(items)
}

// readWithoutLoading reads only the cache and the write-behind queue.
func (r *batchRead[K, V]) readWithoutLoading(ctx context.Context, keys []K) {
	r.readCachedIfPermitted(ctx, keys)
	r.resolveFromQueue(ctx)
}

func (r *batchRead[K, V]) hasLoader() bool { return r.loadFunc != nil || r.cache.cfg.Read != nil }

// readCachedIfPermitted is readCached for the keys that ctx allows to be read from the cache. The
// others become misses. It starts no refresh.
func (r *batchRead[K, V]) readCachedIfPermitted(ctx context.Context, keys []K) {
	c := r.cache
	if options := optionsFromContext(ctx); options.isDirect() {
		// Under Tx, a read that has a loader uses the cache only with Cached.
		usesCache := !options.bypass && (options.cached || !r.hasLoader())
		keys = slices.DeleteFunc(slices.Clone(keys), func(key K) bool {
			k := entryKey[K]{key: key, scope: r.scope}
			switch err := c.formatRedisKey(&k); {
			case err != nil:
				r.emit(key, *new(V), err)
			case usesCache && !options.tx.Affects(c.store, k.redisKey):
				return false
			default:
				r.addMiss(key, &store.Snapshot{})
			}
			return true
		})
	}
	for window := range slices.Chunk(keys, readWindowSize) {
		r.readCached(ctx, window, c.store.GetMany)
	}
}

// readCached emits the hits among keys, and records the misses. It returns the hits whose
// refresh is due.
func (r *batchRead[K, V]) readCached(ctx context.Context, keys []K, readSnapshots func(context.Context, []*store.Snapshot)) (refreshes []*load.Miss) {
	c := r.cache
	var remote snapshotList[K]
	for i, key := range keys {
		k := entryKey[K]{key: key, scope: r.scope}
		if c.local != nil && r.emitLocal(&k) {
			continue
		}
		if err := cmp.Or(c.formatRedisKey(&k), ctx.Err()); err != nil {
			r.emit(key, *new(V), err)
			continue
		}
		remote.add(k, len(keys)-i)
	}
	for i, snapshot := range remote.read(ctx, readSnapshots) {
		key := remote.keys[i]
		value, hit, err := c.decodeSnapshot(key, r.scope, snapshot)
		if !hit {
			r.addMiss(key, snapshot)
			continue
		}
		r.emit(key, value, err)
		if snapshot.IsRefreshDue() {
			refreshes = append(refreshes, c.newMiss(key, snapshot))
		}
	}
	return refreshes
}

// emitLocal reports whether it has emitted a local hit or an error for k.
func (r *batchRead[K, V]) emitLocal(k *entryKey[K]) bool {
	var value V
	hit, err := r.cache.getLocal(k)
	if hit == nil && err == nil {
		return false
	}
	if err == nil {
		value, err = r.cache.copyLocalValue(hit)
	}
	r.emit(k.key, value, err)
	return true
}

func (r *batchRead[K, V]) addMiss(key K, snapshot *store.Snapshot) {
	r.misses, r.missKeys = append(r.misses, r.cache.newMiss(key, snapshot)), append(r.missKeys, key)
}

// loadMisses resolves the misses, one window at a time.
func (r *batchRead[K, V]) loadMisses(ctx context.Context) {
	c := r.cache
	if c.cfg.Read == nil {
		r.resolveFromQueue(ctx)
	}
	for misses := range slices.Chunk(r.misses, c.loader.WindowSize()) {
		c.loader.Resolve(ctx, &load.Read{Scope: r.scope}, misses...)
		for i, miss := range misses {
			value, err := c.resolveMissResult(r.scope, miss)
			r.emit(r.missKeys[i], value, err)
		}
		r.missKeys = r.missKeys[len(misses):]
	}
	r.misses, r.missKeys = nil, nil
}

// resolveFromQueue resolves the misses without loading them.
func (r *batchRead[K, V]) resolveFromQueue(ctx context.Context) {
	if len(r.misses) == 0 {
		return
	}
	var storeErr error
	for _, miss := range r.misses {
		storeErr = cmp.Or(storeErr, miss.Snapshot.Err)
	}
	r.emitItems(r.cache.readQueued(ctx, r.takeMissKeys(), storeErr))
}

// takeMissKeys removes the misses, and returns their distinct keys.
func (r *batchRead[K, V]) takeMissKeys() (keys []K) {
	keys, r.misses, r.missKeys = r.missKeys, nil, nil
	if len(keys) == 1 { // which may be an unhashable value in an interface
		return keys
	}
	added := make(map[K]bool, len(keys))
	return slices.DeleteFunc(keys, func(key K) bool {
		isDuplicate := added[key]
		added[key] = true
		return isDuplicate
	})
}

func (r *batchRead[K, V]) emitItems(items []*guard.Item) {
	for _, item := range items {
		key, _ := item.Key.(K) // the zero K if that is a nil interface
		value, err := r.cache.resolveItemResult(item)
		r.emit(key, value, err)
	}
}

// A snapshotList collects the keys of one read from the store.
type snapshotList[K comparable] struct {
	keys      []K
	snapshots []store.Snapshot
}

// add allocates space for capacity keys on its first call.
func (l *snapshotList[K]) add(k entryKey[K], capacity int) {
	if l.keys == nil {
		l.keys, l.snapshots = make([]K, 0, capacity), make([]store.Snapshot, 0, capacity)
	}
	l.keys, l.snapshots = append(l.keys, k.key), append(l.snapshots, store.Snapshot{Key: k.redisKey})
}

// read returns the snapshot of each of l.keys.
func (l *snapshotList[K]) read(ctx context.Context, readSnapshots func(context.Context, []*store.Snapshot)) []*store.Snapshot {
	pointers := make([]*store.Snapshot, len(l.snapshots))
	for i := range l.snapshots {
		pointers[i] = &l.snapshots[i]
	}
	readSnapshots(ctx, pointers)
	return pointers
}
