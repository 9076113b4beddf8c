package main

import (
	"context"
	"errors"
	"slices"
	"unsafe"

	"github.com/redis/go-redis/v9"
)

// getMany is the hand-written batch read: MGET, then one load and one pipeline for the
// misses, with no lock.
func (h *handWrittenCache[V]) getMany(ctx context.Context, indexes []int, dst []V) error {
	var misses []int
	dstIndexes := map[int]int{}
	err := mget(ctx, h.redis, selectItems(h.redisKeys, indexes), func(n int, data []byte) error {
		if data != nil {
			return h.decode(data, &dst[n])
		}
		misses, dstIndexes[indexes[n]] = append(misses, indexes[n]), n
		return nil
	})
	if err != nil || len(misses) == 0 {
		return err
	}
	_, err = h.redis.Pipelined(ctx, func(pipe redis.Pipeliner) (setErr error) {
		loadErr := h.source.LoadMany(ctx, misses, func(i int, value V) {
			dst[dstIndexes[i]], setErr = value, errors.Join(setErr, h.set(ctx, pipe, i, value))
		})
		return errors.Join(loadErr, setErr)
	})
	return err
}

// warm uses the same batch size as levee's Warm.
func (h *handWrittenCache[V]) warm(ctx context.Context) error {
	dst := make([]V, 500)
	for indexes := range slices.Chunk(makeSlice(len(h.redisKeys), func(i int) int { return i }), len(dst)) {
		if err := h.getMany(ctx, indexes, dst); err != nil {
			return err
		}
	}
	return nil
}

// mget calls visit with each key's value, or nil for a miss. Cluster rejects an MGET
// across slots, so there it pipelines GETs.
func mget(ctx context.Context, rdb redis.Cmdable, keys []string, visit func(n int, data []byte) error) error {
	if _, ok := rdb.(*redis.ClusterClient); ok {
		return pipelinedGet(ctx, rdb.Pipeline(), keys, visit)
	}
	values, err := rdb.MGet(ctx, keys...).Result()
	for n := 0; n < len(values) && err == nil; n++ {
		text, _ := values[n].(string)
		err = visit(n, unsafeBytes(text))
	}
	return err
}

func pipelinedGet(ctx context.Context, pipe redis.Pipeliner, keys []string, visit func(int, []byte) error) error {
	cmds := makeSlice(len(keys), func(n int) *redis.StringCmd { return pipe.Get(ctx, keys[n]) })
	_, _ = pipe.Exec(ctx) // each command has its own error
	for n, cmd := range cmds {
		err := cmd.Err()
		if err == nil || errors.Is(err, redis.Nil) {
			err = visit(n, unsafeBytes(cmd.Val()))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// unsafeBytes converts text without a copy. The result must not be modified, and is nil
// for "".
func unsafeBytes(text string) []byte {
	if text == "" {
		return nil
	}
	return unsafe.Slice(unsafe.StringData(text), len(text))
}
