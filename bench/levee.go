package main

import (
	"context"
	"errors"
	"iter"
	"strconv"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/loader"
)

func (f *fixture[K, V]) openLevee(c *client[V]) {
	cache, keys := mustValue(levee.New(f.newLeveeConfig())), f.typedKeys
	f.Cleanup(func() { _ = cache.Close(f.ctx) })
	if f.bloom {
		must(cache.WaitBloom(f.ctx))
	}
	c.waitForBackground = func() { must(cache.Drain(f.ctx)) }

	c.get = func(ctx context.Context, i int, dst *V) (err error) {
		*dst, err = cache.Get(ctx, keys[i])
		return err
	}
	switch f.readCall {
	case callGetOrLoad:
		c.read = func(ctx context.Context, i int, dst *V) (err error) {
			*dst, err = cache.GetOrLoad(ctx, keys[i], func(ctx context.Context) (V, error) { return f.source.Load(ctx, i) })
			return err
		}
	case callIndex:
		c.read = f.newLeveeIndexRead(cache)
	case callPeek:
		c.read = func(ctx context.Context, i int, dst *V) (err error) {
			*dst, _, err = cache.Peek(ctx, keys[i]) // a miss fails checkID
			return err
		}
	}
	c.getMany = func(ctx context.Context, indexes []int, dst []V) error {
		found, err := cache.GetMany(ctx, selectItems(keys, indexes))
		for n, i := range indexes {
			dst[n] = found[keys[i]]
		}
		return err
	}
	c.write = func(ctx context.Context, i int, value V) (err error) {
		switch f.writeCall {
		case callInvalidate:
			return cache.Invalidate(ctx, keys[i])
		case callSet:
			return cache.Set(ctx, keys[i], value)
		case callTouch:
			return checkTouched(cache.Touch(ctx, keys[i]))
		case callTx:
			return levee.Tx(ctx, func(ctx context.Context) error {
				if err := cache.Invalidate(ctx, keys[i]); err != nil {
					return err
				}
				_, err := f.source.Save(ctx, i, value)
				return err
			})
		}
		_, err = cache.Save(ctx, keys[i], value)
		return err
	}
	c.warm = func(ctx context.Context) error { return cache.Warm(ctx, keySeq(keys), levee.WarmConfig{}) }
	c.clear = cache.Clear
}

// newLeveeIndexRead reads through an index whose secondary key is the id in decimal.
func (f *fixture[K, V]) newLeveeIndexRead(cache *levee.Cache[K, V]) func(context.Context, int, *V) error {
	secondaryKeys := makeSlice(f.keyCount, func(i int) string { return intKeys.format(recordID(i)) })
	index := mustValue(levee.NewIndex(cache, levee.IndexConfig[string, K, V]{
		Name: "by",
		Of:   func(value V) string { return secondaryKeys[intKeys.index(f.id(&value))] },
		Load: func(ctx context.Context, secondaryKey string) (K, V, error) {
			i := intKeys.index(mustValue(strconv.ParseInt(secondaryKey, 10, 64)))
			value, err := f.source.Load(ctx, i)
			return f.typedKeys[i], value, err
		},
	}))
	return func(ctx context.Context, i int, dst *V) (err error) {
		*dst, err = index.Get(ctx, secondaryKeys[i])
		return err
	}
}

func checkTouched(ok bool, err error) error {
	if err == nil && !ok {
		return errors.New("the key to touch was not cached")
	}
	return err
}

func (f *fixture[K, V]) newLeveeConfig() levee.Config[K, V] {
	cfg := levee.Config[K, V]{
		Name:     f.keyPrefix + f.nameSuffix,
		TTL:      ttl,
		NotFound: errNotFound,
		Read:     levee.ReadThrough(f.newLeveeLoader()),
		Write:    f.newLeveeWriter(),

		RedisTimeout: f.redisTimeout,
	}
	if f.implementation == leveeLocalOnly {
		cfg.Local = levee.Local{MaxEntries: f.localCapacity()}
	} else {
		cfg.Redis = f.dial(0)
	}
	if f.refreshAhead {
		cfg.Read = levee.RefreshAhead(f.newLeveeLoader(), 0.75)
	}
	if f.local {
		cfg.Local = levee.Local{MaxEntries: f.localCapacity(), Shared: f.shared}
	}
	if f.tagged {
		cfg.Tags = func(key K, _ V) []string { return []string{"team:" + strconv.Itoa(f.keyType.index(key)%100)} }
	}
	if f.scoped {
		cfg.Scope.Of = func(context.Context) string { return "acme" }
		cfg.Scope.With = func(ctx context.Context, _ string) context.Context { return ctx }
	}
	if f.audited {
		cfg.Guards = []guard.Guard{guard.Audit(auditsPerSecond)}
	}
	if f.bloom {
		existing := func(context.Context) iter.Seq2[K, error] { return keySeq(f.typedKeys[:f.recordCount()]) }
		cfg.Guards = []guard.Guard{guard.Bloom(guard.BloomConfig[K]{Capacity: f.recordCount(), Keys: existing})}
	}
	return cfg
}

func (f *fixture[K, V]) newLeveeLoader() loader.Loader[K, V] {
	if !f.batchLoader {
		return loader.Func(func(ctx context.Context, key K) (V, error) { return f.source.Load(ctx, f.keyType.index(key)) })
	}
	return loader.Batch(func(ctx context.Context, keys []K) (map[K]V, error) {
		found := make(map[K]V, len(keys))
		indexes := makeSlice(len(keys), func(n int) int { return f.keyType.index(keys[n]) })
		return found, f.source.LoadMany(ctx, indexes, func(i int, value V) { found[f.typedKeys[i]] = value })
	})
}

func (f *fixture[K, V]) newLeveeWriter() levee.WriteStrategy[K, V] {
	save := func(ctx context.Context, key K, value V) (V, error) {
		return f.source.Save(ctx, f.keyType.index(key), value)
	}
	switch {
	case f.writeCall == saveThrough, f.implementation == leveeWriteThrough:
		return levee.WriteThrough(save, nil)
	case f.writeCall == saveAside:
		return levee.CacheAside(func(ctx context.Context, key K, value V) error {
			_, err := save(ctx, key, value)
			return err
		}, nil)
	case f.writeCall == saveBehind:
		return levee.WriteBehind(func(ctx context.Context, changes []levee.Change[K, V]) error {
			return f.source.SaveMany(ctx, makeSlice(len(changes), func(n int) levee.Change[int, V] {
				return levee.Change[int, V]{Key: f.keyType.index(changes[n].Key), Value: changes[n].Value, Version: changes[n].Version}
			}))
		}, levee.WriteBehindConfig{})
	}
	return nil
}

func keySeq[K any](keys []K) iter.Seq2[K, error] {
	return func(yield func(K, error) bool) {
		for _, key := range keys {
			if !yield(key, nil) {
				return
			}
		}
	}
}
