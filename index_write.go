package levee

import (
	"context"

	"github.com/levee-cache/levee/internal/codec"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/keyspace"
	"github.com/levee-cache/levee/internal/store"
)

// A secondaryIndex is an [Index] without its key type. A read detects an entry that points
// to the wrong record, so writes need to invalidate only negative entries.
type secondaryIndex[V any] interface {
	getName() string
	getEntryStore() *store.Store
	// listAffectedKeys returns the Redis keys whose invalidation removes the negative entry for
	// record, or every negative entry if record is nil.
	listAffectedKeys(scope string, record *V) []string
	close(ctx context.Context) error
}

func (x *Index[I, K, V]) getName() string { return x.cfg.Name }

func (x *Index[I, K, V]) getEntryStore() *store.Store { return x.entries.store }

func (x *Index[I, K, V]) close(ctx context.Context) error { return x.entries.Close(ctx) }

func (x *Index[I, K, V]) listAffectedKeys(scope string, record *V) []string {
	layout := x.entries.keyspace
	if record != nil && !codec.IsNil(*record) {
		var redisKey string
		err := errs.CallRecovering(func() (err error) {
			redisKey, err = x.entries.records.Keys.FormatRedisKey(layout.EntryPrefix(scope), x.cfg.Of(*record))
			return err
		})
		if err == nil {
			return []string{redisKey}
		}
	}
	return layout.TagKeys([]string{keyspace.NegativeEntryTag(scope)})
}

func (c *Cache[K, V]) listIndexes() []secondaryIndex[V] {
	if list := c.indexes.Load(); list != nil {
		return *list
	}
	return nil
}

// listStores returns the cache's store, followed by those of its indexes.
func (c *Cache[K, V]) listStores() []*store.Store {
	stores := []*store.Store{c.store}
	for _, index := range c.listIndexes() {
		stores = append(stores, index.getEntryStore())
	}
	return stores
}

// forEachIndexWrite calls fn with tx's write to each index, and the keys in it that a change
// to record affects. record is nil if its secondary keys are unknown.
func (c *Cache[K, V]) forEachIndexWrite(tx *store.TxRef, scope string, record *V, fn func(w *store.Write, keys []string)) {
	for _, index := range c.listIndexes() {
		fn(tx.Join(index.getEntryStore()), index.listAffectedKeys(scope, record))
	}
}
