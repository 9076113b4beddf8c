package main

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
)

func (f *fixture[K, V]) openRueidisAside(c *client[V]) {
	opts := rueidis.ClientOption{InitAddress: f.redis.addrs}
	switch {
	case f.local:
	case f.contended:
		// Client-side caching wakes its waiters, so it must stay on. A 1-byte cache stores nothing.
		opts.CacheSizeEachConn = 1
	default:
		opts.DisableCache = true
	}
	peer, redisKeys := mustValue(rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: opts})), f.redisKeys
	f.Cleanup(peer.Close)

	// Like its typed client with JSON, but without copying between strings and bytes.
	decode := func(text string, dst *V) error {
		if text == notFoundSentinel {
			return errNotFound
		}
		*dst = *new(V)
		return json.Unmarshal(unsafeBytes(text), dst)
	}
	c.get = func(ctx context.Context, i int, dst *V) error {
		text, err := peer.Get(ctx, ttl, redisKeys[i], func(ctx context.Context, _ string) (string, error) {
			value, err := f.source.Load(ctx, i)
			if errors.Is(err, errNotFound) {
				return notFoundSentinel, nil
			} else if err != nil {
				return "", err
			}
			data, err := json.Marshal(&value)
			return rueidis.BinaryString(data), err
		})
		if err != nil {
			return err
		}
		return decode(text, dst)
	}
	raw := peer.Client()
	c.write = f.newPeerWrite(
		func(ctx context.Context, i int, value V) error {
			return raw.Do(ctx, raw.B().Set().Key(redisKeys[i]).Value(rueidis.JSON(&value)).Px(ttl).Build()).Error()
		},
		func(ctx context.Context, i int) error { return peer.Del(ctx, redisKeys[i]) },
	)
}
