package leveetest

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/levee-cache/levee/internal/conn"
)

// A Redis is an in-process server whose clock and health the test controls.
type Redis struct {
	t       TB
	server  *server
	client  *redis.Client
	limiter stopLimiter
}

// NewRedis returns an empty, running Redis that lasts until the test ends. Use
// it for code that builds its own caches from a client.
func NewRedis(t TB) *Redis {
	t.Helper()
	server, err := newServer()
	if err != nil {
		t.Fatalf("leveetest: start miniredis: %v", err)
	}
	r := &Redis{t: t, server: server}
	r.client = redis.NewClient(&redis.Options{
		Dialer:  server.dial,
		Limiter: &r.limiter,
		// Otherwise go-redis looks its address up in DNS, which a synctest bubble must not do.
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
	t.Cleanup(func() {
		_ = r.client.Close() // fails only if the test has closed it
		server.close()
	})
	return r
}

// Client returns the only client of r. Advance, Stop and Start affect every cache that uses it.
func (r *Redis) Client() *redis.Client { return r.client }

// Advance moves Redis's clock forward by d, and leaves it running. TTLs, refresh
// points and stale windows all follow, and local tiers are emptied. The timers of
// this process, such as LoadTimeout and a breaker's, are not moved.
func (r *Redis) Advance(d time.Duration) {
	r.t.Helper()
	if d < 0 {
		r.t.Fatalf("leveetest: Advance(%v): the clock only goes forward", d)
	}
	r.server.advance(d)
	r.syncCaches()
}

// Stop makes every command fail immediately, until Start. The data is kept, and its
// TTLs keep running.
func (r *Redis) Stop() { r.limiter.stopped.Store(true) }

// Start undoes Stop. When it returns, every cache is using Redis again and has
// delivered its pending invalidations.
func (r *Redis) Start() {
	r.t.Helper()
	r.limiter.stopped.Store(false)
	r.syncCaches()
}

// syncCaches makes every cache observe a change now, instead of at its next probe.
func (r *Redis) syncCaches() {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), syncTimeout)
	defer cancel()
	if err := conn.SyncClient(ctx, r.client); err != nil && !r.limiter.stopped.Load() {
		r.t.Fatalf("leveetest: a cache did not synchronize with Redis: %v", err)
	}
}

// stopLimiter is the client's [redis.Limiter]. Failing commands there, and not in the dialer,
// keeps go-redis from retrying, logging, and backing off after Start.
type stopLimiter struct{ stopped atomic.Bool }

var errStopped = errors.New("leveetest: Redis is stopped")

func (l *stopLimiter) Allow() error {
	if l.stopped.Load() {
		return errStopped
	}
	return nil
}

func (*stopLimiter) ReportResult(error) {}

// LeveeDeterministic implements [conn.DeterministicLimiter].
func (*stopLimiter) LeveeDeterministic() {}
