package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"github.com/maypok86/otter/v2"
	"github.com/redis/go-redis/v9"
)

// openOtter opens the cache that underlies levee's local tier, with no expiry, no copy
// and no Redis.
func (f *fixture[K, V]) openOtter(c *client[V]) {
	cache, keys := mustValue(otter.New(&otter.Options[K, V]{MaximumSize: f.localCapacity()})), f.typedKeys
	f.Cleanup(func() { cache.StopAllGoroutines() })
	c.get = func(ctx context.Context, i int, dst *V) (err error) {
		var ok bool
		if *dst, ok = cache.GetIfPresent(keys[i]); !ok {
			*dst, err = f.source.Load(ctx, i)
			cache.Set(keys[i], *dst)
		}
		return err
	}
}

// openSliceCache reads from a slice, which measures the harness's overhead per call.
func (f *fixture[K, V]) openSliceCache(c *client[V]) {
	values, loaded := make([]V, f.keyCount), make([]bool, f.keyCount)
	c.get = func(ctx context.Context, i int, dst *V) (err error) {
		if !loaded[i] {
			values[i], err = f.source.Load(ctx, i)
			loaded[i] = true
		}
		*dst = values[i]
		return err
	}
}

// newUndecodedMGET returns a getMany that compares the reply's bytes instead of decoding them.
func (f *fixture[K, V]) newUndecodedMGET(rdb redis.Cmdable) func(context.Context, []int, []V) error {
	values := makeSlice(f.keyCount, f.value)
	encoded := makeSlice(f.keyCount, func(i int) []byte { return mustValue(json.Marshal(values[i])) })
	return func(ctx context.Context, indexes []int, dst []V) error {
		return mget(ctx, rdb, selectItems(f.redisKeys, indexes), func(n int, data []byte) error {
			if !bytes.Equal(data, encoded[indexes[n]]) {
				return fmt.Errorf("record %d has the wrong bytes", indexes[n])
			}
			dst[n] = values[indexes[n]]
			return nil
		})
	}
}
