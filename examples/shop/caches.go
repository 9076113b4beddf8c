package main

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/contrib/postgres"
	leveeprom "github.com/levee-cache/levee/contrib/prometheus"
	"github.com/levee-cache/levee/examples/shop/store"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/loader"
)

// backends is what the instances of one shop share.
type backends struct {
	db        *sql.DB
	dialect   store.Dialect
	redis     *redis.Client // caches on one client share its batches and its breaker
	prefix    string        // of every Redis key and channel
	volatile  bool          // accept a Redis that can lose queued carts
	followURL string        // the URL of a PostgreSQL whose changes invalidate the caches, or empty
}

// A shop is the store and its caches.
type shop struct {
	backends
	store      *store.Store
	products   *levee.Cache[int64, store.Product]
	skus       *levee.Index[string, int64, store.Product]
	categories *levee.Cache[string, []store.Product]
	orders     *levee.Cache[int64, store.Order]
	carts      *levee.Cache[string, store.Cart]

	metrics *leveeprom.Collector
	guards  []guard.Guard // a guard that several caches share is one limit for them all
	closers []func(context.Context) error
	err     error // of every newCache
}

// open creates the caches. Call close afterwards, even if open fails.
func (s *shop) open(ctx context.Context) (err error) {
	s.store, err = store.Open(ctx, s.db, s.dialect)
	if err != nil {
		return err
	}
	s.guards = []guard.Guard{guard.Concurrency(16), guard.Breaker(guard.BreakerConfig{})}
	s.products = newCache(s, "product", levee.Config[int64, store.Product]{
		Read: levee.ReadThrough(loader.Rows(s.store.ProductsByID, func(p store.Product) int64 { return p.ID })),
		Guards: []guard.Guard{guard.Bloom(guard.BloomConfig[int64]{
			Capacity: 100_000,
			Keys:     loader.Column[int64](s.db, `SELECT id FROM shop_products`),
		})},
	})
	s.categories = newCache(s, "category", levee.Config[string, []store.Product]{
		Read: levee.ReadThrough(loader.Func(s.store.ProductsByCategory)),
		Tags: func(_ string, products []store.Product) (tags []string) {
			for _, p := range products {
				tags = append(tags, productTag(p.ID))
			}
			return tags
		},
	})
	s.orders = newCache(s, "order", levee.Config[int64, store.Order]{
		Read: levee.ReadThrough(loader.Func(s.store.Order)),
	})
	s.carts = newCache(s, "cart", levee.Config[string, store.Cart]{
		Read:  levee.ReadThrough(loader.Func(s.store.Cart)),
		Write: levee.WriteBehind(s.writeCarts, levee.WriteBehindConfig{AllowVolatile: s.volatile}),
	})
	if s.err != nil {
		return s.err
	}
	s.skus, err = levee.NewIndex(s.products, levee.IndexConfig[string, int64, store.Product]{
		Name: "sku",
		Of:   func(p store.Product) string { return p.SKU },
		Load: func(ctx context.Context, sku string) (int64, store.Product, error) {
			p, err := s.store.ProductBySKU(ctx, sku)
			return p.ID, p, err
		},
	})
	if err != nil || s.followURL == "" {
		return err
	}
	return s.startFollower(ctx)
}

// newCache adds a cache with the settings that all of the shop's caches share.
func newCache[K comparable, V any](s *shop, name string, cfg levee.Config[K, V]) *levee.Cache[K, V] {
	cfg.Name, cfg.Prefix, cfg.Redis = name, s.prefix, s.redis
	cfg.TTL, cfg.NotFound, cfg.Observer = 10*time.Minute, sql.ErrNoRows, s.metrics
	cfg.Guards = slices.Concat(s.guards, cfg.Guards)
	cache, err := levee.New(cfg)
	if err == nil {
		s.closers = append(s.closers, cache.Close)
	}
	s.err = errors.Join(s.err, err)
	return cache
}

// startFollower makes external SQL changes invalidate the caches. Carts are excluded,
// since only the shop writes them.
func (s *shop) startFollower(ctx context.Context) error {
	// A change event must include the old category. In production, run this once, in a migration.
	if _, err := s.db.ExecContext(ctx, `ALTER TABLE shop_products REPLICA IDENTITY FULL`); err != nil {
		return err
	}
	follower, err := postgres.Follow(ctx, postgres.Config{
		URL: s.followURL, Name: "shop", Observer: s.metrics,
		Tables: []postgres.Table{
			postgres.Rows("shop_products", s.products),
			postgres.Rows("shop_products", s.categories, "category"),
			postgres.Rows("shop_orders", s.orders),
		},
	})
	if err == nil {
		s.closers = append(s.closers, follower.Close)
	}
	return err
}

// close stops the follower and then the caches, which flushes the queued carts.
func (s *shop) close(ctx context.Context) (err error) {
	for _, closeFunc := range slices.Backward(s.closers) {
		err = errors.Join(err, closeFunc(ctx))
	}
	return err
}
