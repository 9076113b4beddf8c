package levee

import (
	"context"
	"errors"

	"github.com/levee-cache/levee/internal/store"
)

var (
	errSetWithWrite = errors.New("levee: Set would cache a value that the database does not have: Config.Write is set, so use Save")
	errSetInTx      = errors.New("levee: Set inside Tx would cache a value that may be rolled back: use Invalidate")
)

// Set stores a value only in the cache, for data that has no Config.Write. It is not
// ordered with database writes: if the row can change concurrently, use
// [Cache.Invalidate]. If Set returns an error about the value or about Redis, the key's
// old value is invalidated.
func (c *Cache[K, V]) Set(ctx context.Context, key K, value V) error {
	k, err := c.resolveKeyIfOpen(ctx, key)
	switch {
	case err != nil:
		return err
	case c.cfg.Write != nil:
		return errSetWithWrite
	case optionsFromContext(ctx).isInTx():
		return errSetInTx
	}
	encoded, encodeErr := c.loader.EncodeWrite(ctx, k.scope, key, value)
	setErr := c.store.Set(ctx, k.redisKey, encoded)
	indexErr := runWrite(ctx, store.Invalidation, func(tx *store.TxRef) error {
		c.forEachIndexWrite(tx, k.scope, &value, func(w *store.Write, keys []string) { w.Invalidate(ctx, keys...) })
		return nil
	})
	return errors.Join(encodeErr, setErr, indexErr)
}

// Touch restarts a cached value's TTL, and reports whether there was one. It never
// restores a value: a session that was invalidated concurrently stays invalidated, which
// Peek followed by Set cannot guarantee.
func (c *Cache[K, V]) Touch(ctx context.Context, key K) (bool, error) {
	k, err := c.resolveKeyIfOpen(ctx, key)
	if err != nil {
		return false, err
	}
	snapshot := store.Snapshot{Key: k.redisKey}
	c.store.Get(ctx, &snapshot)
	for snapshot.Err == nil && snapshot.IsServable() && snapshot.Slot.Payload != "" {
		value, ok := c.decodePayload(snapshot.Slot.Payload)
		if !ok {
			break
		}
		lifetime, err := c.loader.WriteLifetime(ctx, key, value)
		if err != nil || lifetime.TTL <= 0 {
			return false, err
		}
		if done, err := c.store.Touch(ctx, &snapshot, lifetime); done || err != nil {
			return done, err
		}
	}
	return false, snapshot.Err
}
