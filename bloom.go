package levee

import (
	"context"
	"errors"
	"iter"
)

var errNoBloom = errors.New("levee: the cache has no Bloom filter: add guard.Bloom to Config.Guards")

// WaitBloom returns once the filter of guard.Bloom is rejecting keys, whichever
// process built it. Reads work without it, so call it only to delay traffic
// until the database is protected. It waits through outages and failed builds. If
// ctx is done first, the error also explains why the filter is not ready.
func (c *Cache[K, V]) WaitBloom(ctx context.Context) error {
	if err := c.checkFilter(ctx); err != nil {
		return err
	}
	return c.filter.Wait(ctx)
}

// RebuildBloom rebuilds the filter of guard.Bloom, as after a bulk import,
// and returns when a build that started after the call is in use. The old filter
// serves until then. It fails if the build does, or if Redis is unavailable.
// When ctx is done, a build that has started continues.
func (c *Cache[K, V]) RebuildBloom(ctx context.Context) error {
	if err := c.checkFilter(ctx); err != nil {
		return err
	}
	return c.filter.Rebuild(ctx)
}

func (c *Cache[K, V]) checkFilter(ctx context.Context) error {
	if c.filter == nil && !c.closed.Load() {
		return errNoBloom
	}
	return c.checkOpen(ctx)
}

// mapToRedisKeys converts the database's keys to Redis keys. An invalid key, which is never
// looked up, becomes the empty string.
func (c *Cache[K, V]) mapToRedisKeys(keys func(context.Context) iter.Seq2[K, error]) func(context.Context) iter.Seq2[string, error] {
	return func(ctx context.Context) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) {
			for key, err := range keys(ctx) {
				var redisKey string
				if err == nil {
					redisKey, _ = c.records.Keys.FormatRedisKey(c.keyspace.EntryPrefix(""), key)
				}
				if !yield(redisKey, err) {
					return
				}
			}
		}
	}
}
