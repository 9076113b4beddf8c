package main

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/vmihailenco/msgpack/v5"
)

// notFoundSentinel is the value that hand-written code stores as a negative entry.
const notFoundSentinel = "-"

// A handWrittenCache is the usual cache-aside code: GET, and on a miss a SET NX lock
// around the load. It is the cheapest variant, which does not read again under the
// lock, and unlocks with an unconditional DEL.
type handWrittenCache[V any] struct {
	redis     redis.Cmdable
	source    source[V]
	redisKeys []string
	marshal   func(any) ([]byte, error)
	unmarshal func([]byte, any) error
}

func (f *fixture[K, V]) openHandWritten(c *client[V]) {
	rdb := f.dialPeer()
	h := &handWrittenCache[V]{rdb, f.source, f.redisKeys, json.Marshal, json.Unmarshal}
	c.get, c.getMany, c.warm = h.get, h.getMany, h.warm
	switch f.implementation {
	case handWrittenPipelined:
		h.redis = mustValue(rdb.AutoPipeline())
	case handWrittenDuplex: // go-redis recommends this for high latency
		opts := redis.DefaultBlockingAutoPipelineOptions()
		opts.FullDuplex = true
		h.redis = mustValue(rdb.AutoPipelineWithOptions(opts))
	case mgetMsgpack:
		h.marshal, h.unmarshal = msgpack.Marshal, msgpack.Unmarshal
	case bareMGET:
		c.getMany = f.newUndecodedMGET(rdb)
	}
	if f.readCall == callPeek {
		c.read = h.peek
	}
	c.write = f.newPeerWrite(
		func(ctx context.Context, i int, value V) error { return h.set(ctx, h.redis, i, value) },
		func(ctx context.Context, i int) error { return h.redis.Del(ctx, h.redisKeys[i]).Err() },
	)
	if f.writeCall == callTouch {
		c.write = func(ctx context.Context, i int, _ V) error {
			return checkTouched(h.redis.PExpire(ctx, h.redisKeys[i], ttl).Result())
		}
	}
	c.clear = func(ctx context.Context) error { return h.clear(ctx, f.keyPrefix+":*") }
}

func (h *handWrittenCache[V]) get(ctx context.Context, i int, dst *V) error {
	for {
		if err := h.peek(ctx, i, dst); !errors.Is(err, redis.Nil) {
			return err
		}
		lock := "lock:" + h.redisKeys[i]
		if locked, err := h.redis.SetNX(ctx, lock, 1, 10*time.Second).Result(); err != nil {
			return err
		} else if locked {
			return errors.Join(h.fill(ctx, i, dst), h.redis.Del(ctx, lock).Err())
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func (h *handWrittenCache[V]) peek(ctx context.Context, i int, dst *V) error {
	data, err := h.redis.Get(ctx, h.redisKeys[i]).Bytes()
	if err != nil {
		return err
	}
	return h.decode(data, dst)
}

func (h *handWrittenCache[V]) decode(data []byte, dst *V) error {
	if string(data) == notFoundSentinel {
		return errNotFound
	}
	*dst = *new(V)
	return h.unmarshal(data, dst)
}

func (h *handWrittenCache[V]) fill(ctx context.Context, i int, dst *V) (err error) {
	if *dst, err = h.source.Load(ctx, i); errors.Is(err, errNotFound) {
		return errors.Join(err, h.redis.Set(ctx, h.redisKeys[i], notFoundSentinel, ttl).Err())
	} else if err != nil {
		return err
	}
	return h.set(ctx, h.redis, i, *dst)
}

func (h *handWrittenCache[V]) set(ctx context.Context, rdb redis.Cmdable, i int, value V) error {
	data, err := h.marshal(&value)
	if err != nil {
		return err
	}
	return rdb.Set(ctx, h.redisKeys[i], data, ttl).Err()
}

func (h *handWrittenCache[V]) clear(ctx context.Context, pattern string) error {
	for cursor := uint64(0); ; {
		keys, next, err := h.redis.Scan(ctx, cursor, pattern, 1000).Result()
		if len(keys) > 0 {
			err = h.redis.Unlink(ctx, keys...).Err()
		}
		if cursor = next; err != nil || cursor == 0 {
			return err
		}
	}
}
