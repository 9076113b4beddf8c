package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
)

const (
	testTimeout  = 30 * time.Second
	pollInterval = 10 * time.Millisecond
)

type commandResult struct {
	code           int
	stdout, stderr string
}

func runWithEnv(t *testing.T, env map[string]string, args ...string) commandResult {
	var stdout, stderr bytes.Buffer
	code := run(t.Context(), args, func(name string) string { return env[name] }, &stdout, &stderr)
	return commandResult{code, stdout.String(), stderr.String()}
}

// A fixture is a Redis deployment, with a client for caches and a URL for the command.
type fixture struct {
	*testing.T
	url, prefix string
	client      redis.UniversalClient
}

func newFixture(t *testing.T, server *testenv.Server) *fixture {
	return &fixture{t, "redis://" + server.Addr, "", server.Client()}
}

// runCommand runs the command and requires that it exits with expectedCode.
func (f *fixture) runCommand(expectedCode int, args ...string) commandResult {
	f.Helper()
	r := runWithEnv(f.T, map[string]string{"LEVEE_REDIS_URL": f.url}, append([]string{"--timeout", testTimeout.String(), "--prefix", f.prefix}, args...)...)
	require.Equal(f, expectedCode, r.code, "%v\n%s%s", args, r.stdout, r.stderr)
	return r
}

func runJSON[T any](f *fixture, expectedCode int, args ...string) (parsed T) {
	f.Helper()
	require.NoError(f, json.Unmarshal([]byte(f.runCommand(expectedCode, append([]string{"--json"}, args...)...).stdout), &parsed))
	return parsed
}

// inspectEntry runs inspect and requires exactly one entry.
func (f *fixture) inspectEntry(args ...string) entryInfo {
	f.Helper()
	list := runJSON[entryList](f, exitOK, append([]string{"inspect"}, args...)...)
	require.Len(f, list.Entries, 1)
	return list.Entries[0]
}

func openCache[K comparable, V any](f *fixture, cfg levee.Config[K, V]) *levee.Cache[K, V] {
	f.Helper()
	cfg.Redis, cfg.Prefix, cfg.TTL = f.client, f.prefix, cmp.Or(cfg.TTL, time.Hour)
	cfg.RedisTimeout, cfg.LoadTimeout, cfg.Logger = testTimeout, testTimeout, slog.New(slog.DiscardHandler)
	cache, err := levee.New(cfg)
	require.NoError(f, err)
	f.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
		defer cancel()
		_ = cache.Close(ctx) // some tests leave changes queued
	})
	return cache
}

// fillCache loads value and waits until it is stored in Redis.
func fillCache[K comparable, V any](ctx context.Context, f *fixture, cache *levee.Cache[K, V], key K, value V) {
	f.Helper()
	_, err := cache.GetOrLoad(ctx, key, func(context.Context) (V, error) { return value, nil })
	require.NoError(f, err)
	waitForState(ctx, f, cache, key, "fresh")
}

func waitForState[K comparable, V any](ctx context.Context, f *fixture, cache *levee.Cache[K, V], key K, state string) {
	f.Helper()
	require.Eventually(f, func() bool {
		info, err := cache.Inspect(ctx, key)
		return err == nil && info.State == state
	}, testTimeout, pollInterval, "the key should become %s", state)
}

// fillBothTiers calls fillCache and waits until value is also in the local tier.
func fillBothTiers[K comparable, V any](ctx context.Context, f *fixture, cache *levee.Cache[K, V], key K, value V) {
	f.Helper()
	fillCache(ctx, f, cache, key, value)
	require.Eventually(f, func() bool {
		_, _, _ = cache.Peek(ctx, key)
		info, _ := cache.Inspect(ctx, key)
		return info.Tier == "local"
	}, testTimeout, pollInterval)
}

func waitUntilEvicted[K comparable, V any](ctx context.Context, f *fixture, cache *levee.Cache[K, V], key K) {
	f.Helper()
	require.Eventually(f, func() bool { return !isCached(ctx, cache, key) }, testTimeout, pollInterval, "%v should be evicted from every tier", key)
}

func isCached[K comparable, V any](ctx context.Context, cache *levee.Cache[K, V], key K) bool {
	_, ok, err := cache.Peek(ctx, key)
	return ok || err != nil
}

type tenantKey struct{}

func withTenant(ctx context.Context, tenant string) context.Context {
	return context.WithValue(ctx, tenantKey{}, tenant)
}

var tenantScope = levee.Scope{With: withTenant, Of: func(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}}

// An externalRow is a database row that is inserted without invalidating the cache.
type externalRow struct{ exists atomic.Bool }

func (r *externalRow) load(context.Context, string) (int, string, error) {
	if !r.exists.Load() {
		return 0, "", levee.ErrNotFound
	}
	return 7, "ann", nil
}
