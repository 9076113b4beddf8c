package main

import (
	"context"
	"errors"

	"github.com/go-redis/cache/v9"
)

func (f *fixture[K, V]) openRedisCache(c *client[V]) {
	opts := &cache.Options{Redis: f.dialPeer()}
	if f.local {
		opts.LocalCache = cache.NewTinyLFU(f.localCapacity(), ttl)
	}
	peer, redisKeys := cache.New(opts), f.redisKeys

	c.get = func(ctx context.Context, i int, dst *V) error {
		*dst = *new(V)
		err := peer.Once(&cache.Item{Ctx: ctx, Key: redisKeys[i], Value: dst, TTL: ttl, Do: func(*cache.Item) (any, error) {
			value, err := f.source.Load(ctx, i)
			if errors.Is(err, errNotFound) {
				return nil, nil // cached as an empty value, which leaves dst unchanged
			}
			return &value, err
		}})
		if err == nil && f.id(dst) == 0 {
			return errNotFound
		}
		return err
	}
	if f.readCall == callPeek {
		c.read = func(ctx context.Context, i int, dst *V) error {
			*dst = *new(V)
			return peer.Get(ctx, redisKeys[i], dst)
		}
	}
	c.write = f.newPeerWrite(
		func(ctx context.Context, i int, value V) error {
			return peer.Set(&cache.Item{Ctx: ctx, Key: redisKeys[i], Value: &value, TTL: ttl})
		},
		func(ctx context.Context, i int) error { return peer.Delete(ctx, redisKeys[i]) },
	)
}
