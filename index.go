package levee

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee-cache/levee/internal/codec"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/load"
	"github.com/levee-cache/levee/internal/store"
)

// IndexConfig configures an [Index]. All fields except Key are required.
type IndexConfig[I, K comparable, V any] struct {
	// Name distinguishes the indexes of one cache, and has the same syntax as Config.Name.
	Name string
	// Of extracts a record's secondary key, which must be unique.
	Of func(V) I
	// Load finds a record by its secondary key, and also returns its primary key. It reports
	// a missing record as the cache's loader does.
	Load func(context.Context, I) (K, V, error)
	// Key is as Config.Key, for the secondary key.
	Key func(I) string
}

// An Index finds a cache's records by a unique secondary key, such as a user's name. It
// stores only the primary key, and verifies on each read that the record still has the
// secondary key. The cache's writes and invalidations update it automatically, and it is
// closed with the cache. It is safe for concurrent use.
type Index[I, K comparable, V any] struct {
	cfg             IndexConfig[I, K, V]
	cache           *Cache[K, V]
	entries         *Cache[I, primaryKey[K]]
	warnKeyMismatch func()
}

// A primaryKey is the value of an index entry. The names of this type and its fields are
// hashed into stored entries, so they must not change.
type primaryKey[K comparable] struct {
	Key K
	// Misspelt is true if the record's secondary key is a variant of the requested one. Writes
	// would not find such an entry, so it is not stored.
	Misspelt bool
}

// indexesMu serializes the updates of Cache.indexes.
var indexesMu sync.Mutex

// NewIndex adds an index to a cache. Every process that writes the cache must add it too,
// before its first write. The index uses the cache's Redis, TTL, scope, local tier and
// guards, except those that depend on the primary key: Validate, Bloom, Func and Audit.
func NewIndex[I, K comparable, V any](cache *Cache[K, V], cfg IndexConfig[I, K, V]) (*Index[I, K, V], error) {
	indexesMu.Lock()
	defer indexesMu.Unlock()
	if err := cfg.validate(cache); err != nil {
		return nil, err
	}
	parent, indexPolicy := &cache.cfg, *cache.policy
	indexPolicy.Validators, indexPolicy.Bloom, indexPolicy.AuditsPerSecond = nil, nil, 0
	entries, err := openCache(Config[I, primaryKey[K]]{
		Name: parent.Name + "/" + cfg.Name, Key: cfg.Key, Logger: parent.Logger.With("index", cfg.Name),
		Redis: parent.Redis, Prefix: parent.Prefix, Scope: parent.Scope, Local: parent.Local, TTL: parent.TTL,
		NotFound: parent.NotFound, IsNotFound: parent.IsNotFound, LoadContext: parent.LoadContext, Observer: parent.Observer,
		LoadTimeout: parent.LoadTimeout, RedisTimeout: parent.RedisTimeout, ReplicaLag: parent.ReplicaLag, StrictWrites: parent.StrictWrites,
		TTLFor: func(_ I, primary primaryKey[K]) time.Duration {
			if primary.Misspelt {
				return -1
			}
			return 0
		},
		// Only negative entries have a tag, with which one invalidation removes them all.
		Tags: func(I, primaryKey[K]) []string { return nil },
	}, guardSet{policy: &indexPolicy})
	if err != nil {
		return nil, fmt.Errorf("levee: the index %q: %w", cfg.Name, err)
	}
	x := &Index[I, K, V]{cfg: cfg, cache: cache, entries: entries, warnKeyMismatch: load.NewKeyMismatchWarning(entries.cfg.Logger, "IndexConfig.Key")}
	cache.indexes.Store(new(append(slices.Clone(cache.listIndexes()), x)))
	if cache.closed.Load() { // Close may have missed the index
		return nil, errors.Join(ErrClosed, entries.Close(context.Background()))
	}
	return x, nil
}

func (cfg *IndexConfig[I, K, V]) validate(cache *Cache[K, V]) error {
	switch {
	case cache == nil:
		return errors.New("levee: NewIndex's cache must not be nil")
	case cache.closed.Load():
		return ErrClosed
	case !validName.MatchString(cfg.Name):
		return fmt.Errorf("levee: IndexConfig.Name: "+invalidNameFormat, cfg.Name)
	case slices.ContainsFunc(cache.listIndexes(), func(x secondaryIndex[V]) bool { return x.getName() == cfg.Name }):
		return fmt.Errorf("levee: IndexConfig.Name: the cache already has an index %q: reuse it, or choose another name", cfg.Name)
	case cfg.Of == nil:
		return errors.New("levee: IndexConfig.Of must not be nil: set a function that returns a record's secondary key")
	case cfg.Load == nil:
		return errors.New("levee: IndexConfig.Load must not be nil: set a function that finds a record by its secondary key")
	case cache.cfg.Scope.Of != nil && cache.cfg.Scope.With == nil && cache.cfg.LoadContext == nil:
		return errors.New("levee: Config.Scope: With must not be nil, or IndexConfig.Load would have no scope: set a function that adds the scope to a context")
	case cache.queue != nil:
		return errors.New("levee: Config.Write: an index's Load cannot see the changes that WriteBehind has queued: use CacheAside or WriteThrough")
	}
	return nil
}

// maxLookups bounds the retries for a secondary key that keeps moving between records.
const maxLookups = 3

// Get returns the record whose secondary key is key, as [Cache.Get] does. A cold lookup
// calls Load once. The record itself is cached by its next read, by either key.
func (x *Index[I, K, V]) Get(ctx context.Context, key I) (record V, err error) {
	key = x.entries.records.Keys.Clone(key) // a load may outlive this call
	for range maxLookups {
		record, stale, err := x.lookUpRecord(ctx, key)
		if !stale {
			return record, err
		}
	}
	record, _, err = x.lookUpRecord(Bypass(ctx), key)
	return record, err
}

// lookUpRecord reports stale if the index entry pointed to the wrong record.
func (x *Index[I, K, V]) lookUpRecord(ctx context.Context, key I) (record V, stale bool, err error) {
	// A record from Load is not stored, because no lease on its primary key was held.
	var loaded atomic.Pointer[V]
	primary, err := x.entries.get(ctx, key, func(ctx context.Context) (primaryKey[K], error) {
		k, v, err := x.cfg.Load(ctx, key)
		if err == nil && codec.IsNil(v) {
			err = ErrNotFound
		}
		if err != nil {
			return primaryKey[K]{}, err
		}
		loaded.Store(&v)
		isVariant := !x.matchesKey(v, key)
		if isVariant {
			x.warnKeyMismatch()
		}
		return primaryKey[K]{k, isVariant}, nil
	})
	if err != nil {
		return record, false, err
	}
	if loadedRecord := loaded.Load(); loadedRecord != nil {
		return x.copyRecord(loadedRecord), false, nil
	}
	record, err = x.cache.get(ctx, primary.Key, x.newRecordLoader(key, primary.Key))
	if err == nil && (primary.Misspelt || x.matchesKey(record, key)) {
		return record, false, nil
	}
	if err != nil && !errors.Is(err, ErrNotFound) && !errors.Is(err, load.ErrRetry) {
		return record, false, err
	}
	x.deleteStaleEntry(ctx, key, primary)
	return *new(V), true, nil
}

// matchesKey reports whether record has the secondary key.
func (x *Index[I, K, V]) matchesKey(record V, key I) (matches bool) {
	_ = errs.CallRecovering(func() error { // the load that follows reports a panic
		keys := x.entries.records.Keys
		matches = !codec.IsNil(record) && keys.Format(x.cfg.Of(record)) == keys.Format(key)
		return nil
	})
	return matches
}

func (x *Index[I, K, V]) copyRecord(record *V) V {
	if copied, err := x.cache.records.Codec.Copy(record, ""); err == nil {
		return copied
	}
	return *record
}

// newRecordLoader returns nil if the cache has a loader, and otherwise one that calls Load.
func (x *Index[I, K, V]) newRecordLoader(key I, primary K) loadFunc[V] {
	if x.cache.cfg.Read != nil {
		return nil
	}
	return func(ctx context.Context) (V, error) {
		k, record, err := x.cfg.Load(ctx, key)
		absent, err := x.cache.cfg.getNotFound().Classify(err)
		if keys := x.cache.records.Keys; absent || err == nil && keys.Format(k) != keys.Format(primary) {
			err = load.ErrRetry // the record with that primary key may still exist
		}
		return record, err
	}
}

// deleteStaleEntry deletes the index entry of key, if it still points to stale.
func (x *Index[I, K, V]) deleteStaleEntry(ctx context.Context, key I, stale primaryKey[K]) {
	k, err := x.entries.resolveKey(ctx, key)
	if err != nil {
		return
	}
	s, keys := x.entries.store, x.cache.records.Keys
	defer s.InvalidateLocal(k.redisKey)
	snapshot := store.Snapshot{Key: k.redisKey}
	s.Get(ctx, &snapshot)
	if !snapshot.HasSlot || snapshot.Slot.Payload == "" {
		return
	}
	if stored, ok := x.entries.decodePayload(snapshot.Slot.Payload); ok && keys.Format(stored.Key) == keys.Format(stale.Key) {
		s.DeleteIfUnchanged(ctx, &snapshot)
	}
}
