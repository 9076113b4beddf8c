package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
	"github.com/viccon/sturdyc"

	"github.com/levee-cache/levee/internal/testenv"
)

func (f *fixture[K, V]) openSturdyc(c *client[V]) {
	const shards = 10
	capacity, evictPercent := f.localCapacity(), 10
	if !f.local {
		capacity, evictPercent = 1, 0 // every shard has zero capacity, so nothing is stored
	}
	storage, redisKeys := &sturdycStorage{redis: f.dialPeer()}, f.redisKeys
	// Nothing expires during a run, and the eviction goroutine cannot be stopped.
	peer := sturdyc.New[V](capacity, shards, ttl, evictPercent,
		sturdyc.WithDistributedStorage(storage), sturdyc.WithMissingRecordStorage(), sturdyc.WithNoContinuousEvictions())

	c.get = func(ctx context.Context, i int, dst *V) (err error) {
		*dst, err = peer.GetOrFetch(ctx, redisKeys[i], func(ctx context.Context) (V, error) {
			storage.pendingWrites.Add(1)
			value, err := f.source.Load(ctx, i)
			if errors.Is(err, errNotFound) {
				err = sturdyc.ErrNotFound
			}
			return value, err
		})
		if err != nil && errors.Is(err, sturdyc.ErrMissingRecord) {
			return errNotFound
		}
		return err
	}
	if f.batchSize > 0 {
		c.getMany = f.newSturdycGetMany(peer, storage)
	}
	// sturdyc can neither set nor delete a key in Redis, so its users send DEL themselves.
	c.write = f.newPeerWrite(nil, func(ctx context.Context, i int) error {
		defer peer.Delete(redisKeys[i])
		return storage.redis.Del(ctx, redisKeys[i]).Err()
	})
	c.waitForBackground = func() {
		testenv.WaitUntil(f.scope, "sturdyc's background writes", func() error {
			if n := storage.pendingWrites.Load(); n > 0 {
				return fmt.Errorf("%d writes are pending", n)
			}
			return nil
		})
	}
}

// newSturdycGetMany uses the Redis keys as ids, so that sturdyc formats no keys.
func (f *fixture[K, V]) newSturdycGetMany(peer *sturdyc.Client[V], storage *sturdycStorage) func(context.Context, []int, []V) error {
	indexByKey := make(map[string]int, len(f.redisKeys))
	for i, redisKey := range f.redisKeys {
		indexByKey[redisKey] = i
	}
	fetch := func(ctx context.Context, redisKeys []string) (map[string]V, error) {
		storage.pendingWrites.Add(int64(len(redisKeys)))
		found := make(map[string]V, len(redisKeys))
		indexes := makeSlice(len(redisKeys), func(n int) int { return indexByKey[redisKeys[n]] })
		return found, f.source.LoadMany(ctx, indexes, func(i int, value V) { found[f.redisKeys[i]] = value })
	}
	return func(ctx context.Context, indexes []int, dst []V) error {
		redisKeys := selectItems(f.redisKeys, indexes)
		found, err := peer.GetOrFetchBatch(ctx, redisKeys, func(id string) string { return id }, fetch)
		for n, redisKey := range redisKeys {
			dst[n] = found[redisKey]
		}
		return err
	}
}

// sturdycStorage is the Redis tier, which sturdyc's users must implement. The interface
// cannot return errors, so they appear as unexpected loads.
type sturdycStorage struct {
	redis         redis.UniversalClient
	pendingWrites atomic.Int64 // records loaded and not yet stored
}

func (s *sturdycStorage) Get(ctx context.Context, key string) ([]byte, bool) {
	data, err := s.redis.Get(ctx, key).Bytes()
	return data, err == nil
}

func (s *sturdycStorage) Set(ctx context.Context, key string, data []byte) {
	s.redis.Set(ctx, key, data, ttl)
	s.pendingWrites.Add(-1)
}

func (s *sturdycStorage) GetBatch(ctx context.Context, keys []string) map[string][]byte {
	found := make(map[string][]byte, len(keys))
	_ = mget(ctx, s.redis, keys, func(n int, data []byte) error {
		if data != nil {
			found[keys[n]] = data
		}
		return nil
	})
	return found
}

func (s *sturdycStorage) SetBatch(ctx context.Context, records map[string][]byte) {
	pipe := s.redis.Pipeline()
	for key, data := range records {
		pipe.Set(ctx, key, data, ttl)
	}
	_, _ = pipe.Exec(ctx)
	s.pendingWrites.Add(-int64(len(records)))
}
