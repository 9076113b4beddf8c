package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/loader"
)

// A cache is one instance of levee or of plainCache.
type cache interface {
	Get(ctx context.Context, id int64) (product, error)
	Stats() levee.Stats
	Close(ctx context.Context) error
}

// A cacheConfig holds the inputs of newLevee and newPlain.
type cacheConfig struct {
	scenario
	name         string
	client       *redis.Client
	db           *database
	redisTimeout time.Duration
}

func newLevee(ctx context.Context, cfg cacheConfig) (cache, error) {
	guards := cfg.extraGuards
	if cfg.bloom != nil {
		guards = append(guards, guard.Bloom(*cfg.bloom))
	}
	c, err := levee.New(levee.Config[int64, product]{
		Name:         cfg.name,
		Redis:        cfg.client,
		TTL:          cfg.ttl,
		NotFound:     sql.ErrNoRows,
		Read:         levee.ReadThrough(loader.Func(cfg.db.getProduct)),
		Guards:       guards,
		Local:        cfg.local,
		RedisTimeout: cfg.redisTimeout,
		Logger:       slog.New(slog.DiscardHandler),
	})
	if err == nil && cfg.bloom != nil {
		if err = c.WaitBloom(ctx); err != nil {
			err = errors.Join(err, c.Close(ctx))
		}
	}
	return c, err
}

// plainCache is a careful hand-written cache: it stores negative entries, has a Redis
// timeout, and queries the database when Redis fails.
type plainCache struct{ cacheConfig }

func newPlain(_ context.Context, cfg cacheConfig) (cache, error) { return plainCache{cfg}, nil }

func (c plainCache) Get(ctx context.Context, id int64) (p product, err error) {
	key := c.name + ":" + strconv.FormatInt(id, 10)
	getCtx, cancel := context.WithTimeout(ctx, c.redisTimeout)
	defer cancel()
	data, err := c.client.Get(getCtx, key).Bytes()
	switch {
	case err == nil && len(data) == 0:
		return p, sql.ErrNoRows
	case err == nil:
		err = json.Unmarshal(data, &p)
		return p, err
	case !errors.Is(err, redis.Nil):
		return c.db.getProduct(ctx, id) // skips the SET, which could time out too
	}

	if p, err = c.db.getProduct(ctx, id); err == nil {
		data, err = json.Marshal(p)
	}
	if err == nil || errors.Is(err, sql.ErrNoRows) {
		setCtx, cancel := context.WithTimeout(ctx, c.redisTimeout)
		defer cancel()
		c.client.Set(setCtx, key, data, c.ttl) // if this fails, the next read loads again
	}
	return p, err
}

func (plainCache) Stats() levee.Stats { return levee.Stats{} }

func (plainCache) Close(context.Context) error { return nil }
