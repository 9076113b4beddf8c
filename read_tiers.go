package levee

// This file has the steps that get and batchRead share. A key is looked up in the local
// tier, then in the store, and then loaded.

import (
	"cmp"
	"context"

	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/load"
	"github.com/levee-cache/levee/internal/local"
	"github.com/levee-cache/levee/internal/store"
)

// buildLocalKey requires k.redisKey only if keys are not exact.
func (c *Cache[K, V]) buildLocalKey(k *entryKey[K]) local.Key[K] {
	if c.exactKeys {
		return local.Key[K]{Key: k.key, Qualifier: k.scope}
	}
	return local.Key[K]{Qualifier: k.redisKey}
}

// getLocal returns nil for a miss. c.local must not be nil.
func (c *Cache[K, V]) getLocal(k *entryKey[K]) (*local.Entry[V], error) {
	if !c.exactKeys {
		if err := c.formatRedisKey(k); err != nil {
			return nil, err
		}
	}
	hit := c.local.Get(c.buildLocalKey(k))
	if hit != nil {
		c.counters.LocalHits.Inc()
	} else {
		c.counters.LocalMisses.Add(1)
	}
	return hit, nil
}

func (c *Cache[K, V]) copyLocalValue(e *local.Entry[V]) (V, error) {
	switch {
	case e.Absent:
		return *new(V), c.recordNotFound()
	case c.shareLocal:
		return e.Value, nil
	}
	return c.records.Codec.Copy(&e.Value, e.Payload)
}

// storeLocal adds value to the local tier, and returns what a hit on it would.
func (c *Cache[K, V]) storeLocal(key K, scope string, value V, payload string, source local.Source) (V, error) {
	e := local.Entry[V]{Value: value, Absent: payload == ""}
	if !c.cfg.Local.Shared {
		e.Payload = c.records.Codec.TrimForCopy(payload)
	}
	source.Bytes = len(payload) + len(e.Payload)
	localKey := c.buildLocalKey(&entryKey[K]{key, scope, source.RedisKey})
	if c.exactKeys {
		localKey.Key = c.records.Keys.Clone(key)
	}
	return c.copyLocalValue(c.local.Put(localKey, e, source))
}

// recordNotFound counts a read of a nonexistent record, and returns its error.
func (c *Cache[K, V]) recordNotFound() error {
	c.counters.NotFoundReads.Inc()
	return c.notFoundErr
}

// shouldAcquireOnRead reports whether a read should acquire the leases of its misses. A
// Bloom filter must be able to reject a key before anything is written for it.
func (c *Cache[K, V]) shouldAcquireOnRead() bool {
	return c.filter == nil && c.store.ShouldAcquireOnRead()
}

// decodeSnapshot returns the snapshot's value if it is a hit, and adds that to the local tier.
func (c *Cache[K, V]) decodeSnapshot(key K, scope string, snapshot *store.Snapshot) (value V, hit bool, err error) {
	slot := &snapshot.Slot
	if snapshot.IsServable() && slot.Payload != "" {
		var ok bool
		if value, ok = c.decodePayload(slot.Payload); !ok {
			snapshot.DiscardSlot()
		}
	}
	if !snapshot.IsServable() {
		c.counters.RedisMisses.Add(1)
		return *new(V), false, nil
	}
	c.counters.RedisHits.Add(1)
	if snapshot.Now >= slot.Expires {
		c.counters.StaleServes.Add(1)
	}
	if c.local != nil && snapshot.Now < slot.RefreshAt {
		value, err = c.storeLocal(key, scope, value, slot.Payload, local.Source{
			RedisKey: snapshot.Key, TagKeys: c.keyspace.TagKeys(slot.Tags), AsOf: snapshot.AsOf, TTL: snapshot.FreshFor(),
		})
	} else if slot.Payload == "" {
		value, err = *new(V), c.recordNotFound()
	}
	return value, true, err
}

// decodePayload counts a payload that does not decode as corrupt.
func (c *Cache[K, V]) decodePayload(payload string) (value V, ok bool) {
	value, err := c.records.Codec.Decode(payload)
	if err != nil {
		c.counters.Corrupt.Add(1)
	}
	return value, err == nil
}

// newMiss clones key, because the load may outlive the call.
func (c *Cache[K, V]) newMiss(key K, snapshot *store.Snapshot) *load.Miss {
	return &load.Miss{Key: c.records.Keys.Clone(key), Snapshot: *snapshot}
}

// resolveMissResult returns a copy of a resolved miss's value, and adds it to the local tier.
func (c *Cache[K, V]) resolveMissResult(scope string, miss *load.Miss) (value V, err error) {
	result := &miss.Result
	if result.Err != nil {
		return value, result.Err
	}
	if result.Stale {
		c.counters.StaleServes.Add(1)
	}
	if !result.Absent {
		if value, err = c.records.CopyResult(result); err != nil {
			return value, err
		}
	}
	if c.local != nil && miss.IsLeader && result.LocalTTL > 0 {
		key, _ := miss.Key.(K) // the zero K if that is a nil interface
		return c.storeLocal(key, scope, value, result.Payload, local.Source{
			RedisKey: miss.Snapshot.Key, TagKeys: c.keyspace.TagKeys(result.Tags), AsOf: result.LocalAsOf, TTL: result.LocalTTL,
		})
	}
	if result.Absent {
		return *new(V), c.recordNotFound()
	}
	return value, nil
}

// resolveItemResult returns the result of an unshared load.
func (c *Cache[K, V]) resolveItemResult(item *guard.Item) (value V, err error) {
	if item.Err == nil && item.Absent {
		return *new(V), c.recordNotFound()
	}
	value, _ = item.Value.(V)
	return value, item.Err
}

func newItems[K any](keys []K) []*guard.Item {
	items := make([]*guard.Item, len(keys))
	for i, key := range keys {
		items[i] = &guard.Item{Key: key}
	}
	return items
}

// readQueued resolves misses that will not be loaded. Each gets its write-behind change if
// it has one, and otherwise an error: that of ctx, storeErr, or ErrNotCached.
func (c *Cache[K, V]) readQueued(ctx context.Context, keys []K, storeErr error) []*guard.Item {
	items, fallbackErr := newItems(keys), cmp.Or(ctx.Err(), storeErr, ErrNotCached)
	remaining := items
	if c.queue != nil {
		remaining = c.queue.resolveItems(ctx, items)
	}
	load.FailItems(remaining, fallbackErr)
	return items
}
