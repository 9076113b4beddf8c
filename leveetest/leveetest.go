// Package leveetest gives unit tests a working cache with no server.
//
//	users, r := leveetest.New(t, cfg)
//	r.Advance(time.Hour) // past the TTL, without sleeping
//	r.Stop()             // Redis goes down
//	r.Start()            // and the cache has recovered
//
// The cache is the real one, over miniredis. No port is opened, so it also works
// inside testing/synctest, where time.Sleep moves Redis's clock with the bubble's.
package leveetest

import (
	"cmp"
	"context"
	"time"

	"github.com/levee-cache/levee"
)

// syncTimeout bounds every wait. It expires only if something is broken.
const syncTimeout = 30 * time.Second

// TB is the part of testing.TB that this package uses.
type TB interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// New returns a cache on a new [Redis], and that Redis. It replaces
// cfg.Redis, so a service's real configuration can be passed as it is. An empty
// Name becomes "test", and a zero TTL one minute. The cache is closed when the
// test ends.
func New[K comparable, V any](t TB, cfg levee.Config[K, V]) (*levee.Cache[K, V], *Redis) {
	t.Helper()
	r := NewRedis(t)
	return NewOn(t, r, cfg), r
}

// NewOn is [New] on a Redis that other caches share. Caches with the same name act as
// the instances of one service.
func NewOn[K comparable, V any](t TB, r *Redis, cfg levee.Config[K, V]) *levee.Cache[K, V] {
	t.Helper()
	cfg.Redis = r.Client()
	cfg.Name = cmp.Or(cfg.Name, "test")
	cfg.TTL = cmp.Or(cfg.TTL, time.Minute)
	cache, err := levee.New(cfg)
	if err != nil {
		t.Fatalf("leveetest: %v", err)
	}
	t.Cleanup(func() {
		// A test may end with work pending intentionally, so Close neither waits for a
		// stopped Redis nor fails the test.
		ctx, cancel := context.WithTimeout(context.Background(), syncTimeout)
		defer cancel()
		if r.limiter.stopped.Load() {
			cancel()
		}
		_ = cache.Close(ctx)
	})
	return cache
}
