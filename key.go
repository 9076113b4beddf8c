package levee

import (
	"context"
	"errors"
)

// An entryKey identifies one entry.
type entryKey[K comparable] struct {
	key      K
	scope    string // empty without Config.Scope
	redisKey string // empty until formatRedisKey has succeeded
}

// resolveKey returns the complete entryKey of key in the caller's scope.
func (c *Cache[K, V]) resolveKey(ctx context.Context, key K) (k entryKey[K], err error) {
	k.key = key
	if k.scope, err = c.resolveScope(ctx); err != nil {
		return k, err
	}
	err = c.formatRedisKey(&k)
	return k, err
}

// resolveKeyIfOpen is checkOpen and then resolveKey.
func (c *Cache[K, V]) resolveKeyIfOpen(ctx context.Context, key K) (entryKey[K], error) {
	if err := c.checkOpen(ctx); err != nil {
		return entryKey[K]{}, err
	}
	return c.resolveKey(ctx, key)
}

// formatRedisKey validates k.key and sets k.redisKey, unless that is already set.
func (c *Cache[K, V]) formatRedisKey(k *entryKey[K]) (err error) {
	if k.redisKey != "" {
		return nil
	}
	k.redisKey, err = c.records.Keys.FormatRedisKey(c.keyspace.EntryPrefix(k.scope), k.key)
	if err != nil && errors.Is(err, ErrInvalidKey) {
		c.counters.RejectedByValidate.Add(1)
	}
	return err
}
