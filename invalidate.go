package levee

import (
	"context"
	"errors"

	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/keyspace"
	"github.com/levee-cache/levee/internal/store"
)

var errNoTags = errors.New("levee: Config.Tags is nil, so no entry has tags: set it to use InvalidateTags")

// Invalidate deletes the cached copies of keys, in every process, and prevents loads in
// progress from being stored. Call it after changing the database, or before the change
// and inside [Tx] to be safe from a crash in between.
//
// It takes effect even if ctx is done or Redis is down. The error then matches [ErrPending].
func (c *Cache[K, V]) Invalidate(ctx context.Context, keys ...K) error {
	scope, err := c.resolveScope(ctx)
	if err != nil {
		return err
	}
	var invalidKeys errs.Collector
	redisKeys := make([]string, 0, len(keys))
	for _, key := range keys {
		k := entryKey[K]{key: key, scope: scope}
		if err := c.formatRedisKey(&k); err != nil {
			invalidKeys.Add(err)
		} else {
			redisKeys = append(redisKeys, k.redisKey)
		}
	}
	return errors.Join(invalidKeys.Err(), c.invalidateRedisKeys(ctx, scope, redisKeys))
}

// InvalidateTags is [Cache.Invalidate] for every value that has one of the tags from
// Config.Tags. Its cost does not depend on the number of values. Negative entries have no
// value from which to compute tags, so any tag invalidates them.
func (c *Cache[K, V]) InvalidateTags(ctx context.Context, names ...string) error {
	scope, err := c.resolveScope(ctx)
	switch {
	case c.closed.Load():
		return ErrClosed
	case c.cfg.Tags == nil:
		return errNoTags
	case err != nil:
		return err
	}
	tags, err := keyspace.EncodeTags(scope, names)
	if len(tags) > 0 {
		tags = append(tags, keyspace.NegativeEntryTag(scope))
	}
	return errors.Join(err, c.invalidateRedisKeys(ctx, scope, c.keyspace.TagKeys(tags)))
}

// invalidateRedisKeys invalidates entries and tags. Inside a Tx it does so even after Close
// has started, since Close may be waiting for that Tx.
func (c *Cache[K, V]) invalidateRedisKeys(ctx context.Context, scope string, keys []string) error {
	closed := c.closed.Load()
	err := runWrite(ctx, store.Invalidation, func(tx *store.TxRef) error {
		if len(keys) > 0 && (!closed || tx.Kind() == store.InTx) {
			c.invalidateWithIndexes(ctx, tx, scope, keys)
			closed = c.closed.Load() // a Close that started before the join does not wait for it
		}
		return nil
	})
	if closed {
		return ErrClosed
	}
	return err
}

// invalidateWithIndexes adds keys to tx, and every negative entry of the cache's indexes,
// since the records' secondary keys are unknown.
func (c *Cache[K, V]) invalidateWithIndexes(ctx context.Context, tx *store.TxRef, scope string, keys []string) {
	tx.Join(c.store).Invalidate(ctx, keys...)
	c.forEachIndexWrite(tx, scope, nil, func(w *store.Write, keys []string) { w.Invalidate(ctx, keys...) })
}

// Clear is [Cache.Invalidate] for every key in the caller's scope. It scans Redis
// incrementally, so its duration is proportional to the whole keyspace, plus ReplicaLag. It
// does not affect other caches or the write-behind queue.
func (c *Cache[K, V]) Clear(ctx context.Context) error {
	scope, err := c.resolveScope(ctx)
	if err != nil {
		return err
	}
	return c.clearScope(ctx, scope)
}

// ClearAll is [Cache.Clear] for every scope. ctx needs no scope.
func (c *Cache[K, V]) ClearAll(ctx context.Context) error { return c.clearScope(ctx, "") }

func (c *Cache[K, V]) clearScope(ctx context.Context, scope string) error {
	if c.closed.Load() {
		return ErrClosed
	}
	return runWrite(ctx, store.Invalidation, func(tx *store.TxRef) error {
		for _, s := range c.listStores() {
			tx.Join(s).Clear(ctx, scope)
		}
		return nil
	})
}
