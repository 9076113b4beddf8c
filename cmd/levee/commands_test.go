package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/loader"
)

func TestCommands(t *testing.T) {
	t.Parallel()
	topologies := map[string]func(*testing.T) (string, redis.UniversalClient){
		"standalone": func(t *testing.T) (string, redis.UniversalClient) {
			server := testenv.StartRedis(t)
			return "redis://" + server.Addr, server.Client()
		},
		"sentinel": func(t *testing.T) (string, redis.UniversalClient) {
			sentinel := testenv.StartSentinel(t)
			addrs, name := sentinel.Options().SentinelAddrs, sentinel.Options().MasterName
			r := runWithEnv(t, nil, "redis://"+addrs[0], "caches")
			assert.Equal(t, commandResult{exitUsage, "", "levee: the URL points to a Sentinel: add ?master_name=" + name + "\n"}, r)
			return "redis://" + addrs[0] + "?master_name=" + name + "&addr=" + addrs[1], sentinel.Client()
		},
		"cluster detected from one node": func(t *testing.T) (string, redis.UniversalClient) {
			cluster := testenv.StartCluster(t, 0)
			r := runWithEnv(t, nil, "caches", "redis://"+cluster.Addrs()[0]+"?addr="+cluster.Addrs()[1])
			assert.Equal(t, exitNotFound, r.code, r.stderr)
			return "redis://" + cluster.Addrs()[0], cluster.Client()
		},
	}
	tests := map[string]func(*fixture){
		"caches": testCaches, "inspect": testInspect, "evict": testEvict, "tags": testTags,
		"indexes": testIndexes, "clear": testClear, "bloom": testBloom, "queue": testQueue,
	}
	for name, start := range topologies {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, client := start(t)
			for name, test := range tests {
				// The prefix contains glob characters, so SCAN patterns must escape it.
				t.Run(name, func(t *testing.T) { test(&fixture{t, url, "[" + name + "]:", client}) })
			}
		})
	}
}

var localTier = levee.Local{MaxEntries: 100}

func computeTags(_ int, value string) []string { return []string{"all", "of:" + value} }

func testCaches(f *fixture) {
	ctx := f.Context()
	assert.JSONEq(f, `{"caches": []}`, f.runCommand(exitNotFound, "caches", "--json").stdout)

	users := openCache(f, levee.Config[int, string]{Name: "users", Scope: tenantScope, Tags: computeTags})
	for id := range 20 {
		fillCache(withTenant(ctx, "a:b"), f, users, id, "ann")
	}
	fillCache(withTenant(ctx, "c"), f, users, 1, "bob")
	fillCache(ctx, f, openCache(f, levee.Config[int, string]{Name: "plans"}), 1, "free")

	assert.Equal(f, []*cacheInfo{{Name: "plans", Entries: 1}, {Name: "users", Entries: 21, Scopes: 2, Tags: 4}},
		runJSON[cacheList](f, exitOK, "caches").Caches)
	assert.Equal(f, ""+
		"CACHE  ENTRIES  SCOPES  TAGS  BLOOM  QUEUE\n"+
		"plans  0        0       0     -      -\n"+
		"users  20       2       2     -      -\n", f.runCommand(exitOK, "caches", "--scope", "a:b").stdout)
}

func testInspect(f *fixture) {
	ctx := withTenant(f.Context(), "a:{b}")
	users := openCache(f, levee.Config[int, string]{
		Name: "users", Scope: tenantScope, Tags: func(int, string) []string { return []string{"all"} },
		Guards: []guard.Guard{guard.LogicalExpiry(time.Minute), guard.StaleIfError(time.Hour)},
	})
	fillCache(ctx, f, users, 42, "top secret")
	expected, err := users.Inspect(ctx, 42)
	require.NoError(f, err)

	actual := f.inspectEntry("users", "42", "--scope", "a:{b}")
	require.Len(f, actual.Slots, 1)
	slot := actual.Slots[0]
	assert.Equal(f, expected.RedisKey, actual.RedisKey)
	assert.Equal(f, "fresh", actual.State)
	assert.Equal(f, slotInfo{
		Type: slot.Type, StoredAt: slot.StoredAt, AgeMillis: slot.AgeMillis, State: "fresh", Size: expected.Size,
		RefreshAt: expected.RefreshAt.UTC(), Expires: expected.Expires.UTC(), ServeUntil: expected.ServeUntil.UTC(), StaleIfErrorUntil: expected.RescueUntil.UTC(),
		Tags: []tagInfo{{Name: "all", Valid: true}},
	}, slot)
	assert.WithinDuration(f, time.Now(), slot.StoredAt, testTimeout)
	assert.InDelta(f, actual.Now.Sub(slot.StoredAt).Milliseconds(), *slot.AgeMillis, 0)

	// A full Redis key sets the prefix and scope.
	unprefixed := &fixture{f.T, f.url, "", nil}
	output := unprefixed.runCommand(exitOK, "inspect", expected.RedisKey).stdout
	assert.Regexp(f, `(?s)state +fresh.*serve stale until.*stale-if-error until.*size +11 bytes.*tag +all: valid`, output)
	assert.NotContains(f, output, "secret")
	assert.Regexp(f, `value +top secret\n`, unprefixed.runCommand(exitOK, "inspect", expected.RedisKey, "--values").stdout)
	assert.Equal(f, "top secret", *unprefixed.inspectEntry(expected.RedisKey, "--values").Slots[0].Text)

	assert.Contains(f, f.runCommand(exitNotFound, "inspect", "users", "42").stderr, "--scope")
	f.runCommand(exitNotFound, "inspect", "users", "42", "--scope", "a")
}

func testEvict(f *fixture) {
	tenantCtx, otherTenantCtx := withTenant(f.Context(), "tenant"), withTenant(f.Context(), "other")
	users := openCache(f, levee.Config[int, string]{Name: "users", Scope: tenantScope, Local: localTier})
	fillBothTiers(tenantCtx, f, users, 1, "ann")
	fillBothTiers(tenantCtx, f, users, -2, "bob")
	fillCache(tenantCtx, f, users, 3, "cat")
	fillCache(otherTenantCtx, f, users, 1, "dan")

	assert.Contains(f, f.runCommand(exitUsage, "evict", "users", "1").stderr, "has scopes")
	assert.Contains(f, f.runCommand(exitNotFound, "evict", "user", "1").stderr, `cache "user"`)
	r := f.runCommand(exitOK, "evict", "--scope", "tenant", "--double-delete", "1h", "users", "1", "--", "-2")
	assert.Equal(f, fmt.Sprintf("evicted %slevee:users@tenant:1 (was fresh)\nevicted %[1]slevee:users@tenant:-2 (was fresh)\n", f.prefix), r.stdout)
	waitUntilEvicted(tenantCtx, f, users, 1)
	waitUntilEvicted(tenantCtx, f, users, -2)
	assert.True(f, isCached(tenantCtx, users, 3))
	assert.True(f, isCached(otherTenantCtx, users, 1))
	assert.Zero(f, f.client.Exists(tenantCtx, f.prefix+"levee-bloom:{users}:recent").Val(), "evict must not create a Bloom filter key")

	actual := f.inspectEntry("users", "1", "--scope", "tenant")
	assert.Equal(f, "invalidated", actual.State)
	assert.WithinDuration(f, time.Now().Add(time.Hour), actual.DoubleDeleteAt, testTimeout)
	fillCache(tenantCtx, f, users, 1, "ann")
	actual = f.inspectEntry("users", "1", "--scope", "tenant")
	assert.Equal(f, "fresh", actual.State)
	assert.WithinDuration(f, time.Now().Add(time.Hour), actual.DoubleDeleteAt, testTimeout)
}

func testTags(f *fixture) {
	tenantCtx, otherTenantCtx := withTenant(f.Context(), "tenant"), withTenant(f.Context(), "other")
	users := openCache(f, levee.Config[int, string]{Name: "users", Scope: tenantScope, Local: localTier, Tags: computeTags})
	fillBothTiers(tenantCtx, f, users, 1, "ann")
	fillCache(tenantCtx, f, users, 2, "bob")
	fillCache(otherTenantCtx, f, users, 1, "ann")
	_, err := users.GetOrLoad(tenantCtx, 9, func(context.Context) (string, error) { return "", levee.ErrNotFound })
	require.ErrorIs(f, err, levee.ErrNotFound)
	waitForState(tenantCtx, f, users, 9, "absent")
	assert.Equal(f, "absent", f.inspectEntry("users", "9", "--scope", "tenant").State)

	e := runJSON[evictionReport](f, exitOK, "evict", "users", "--scope", "tenant", "--tag", "of:ann", "--tag", "typo", "--double-delete", "1h")
	assert.Equal(f, []evictedTag{{"of:ann", true}, {"typo", false}}, e.Tags)
	waitUntilEvicted(tenantCtx, f, users, 1)
	assert.True(f, isCached(tenantCtx, users, 2))
	assert.True(f, isCached(otherTenantCtx, users, 1))

	actual := f.inspectEntry("users", "1", "--scope", "tenant")
	assert.Equal(f, "invalidated", actual.State)
	assert.Equal(f, []tagInfo{{Name: "all", Valid: true}, {Name: "of:ann"}}, actual.Slots[0].Tags)
	assert.WithinDuration(f, time.Now().Add(time.Hour), actual.DoubleDeleteAt, testTimeout)
	assert.Equal(f, []tagInfo{{NegativeEntry: true}}, f.inspectEntry("users", "9", "--scope", "tenant").Slots[0].Tags)
}

func testIndexes(f *fixture) {
	ctx := withTenant(f.Context(), "tenant")
	for name, args := range map[string][]string{
		"key":     {"evict", "7"},
		"tag":     {"evict", "--tag", "x"},
		"no-scan": {"evict", "7", "--no-scan", "--index", "name"},
		"cleared": {"clear"},
	} {
		var row externalRow
		byName, err := levee.NewIndex(openCache(f, levee.Config[int, string]{Name: name, Scope: tenantScope}),
			levee.IndexConfig[string, int, string]{Name: "name", Of: func(name string) string { return name }, Load: row.load})
		require.NoError(f, err)
		_, _ = byName.Get(ctx, "ann")
		row.exists.Store(true)
		_, err = byName.Get(ctx, "ann")
		require.ErrorIs(f, err, levee.ErrNotFound)
		assert.Equal(f, "absent", f.inspectEntry(name+"/name", "ann", "--scope", "tenant").State)

		e := runJSON[evictionReport](f, exitOK, append([]string{args[0], name, "--scope", "tenant"}, args[1:]...)...)
		assert.Equal(f, []string{name + "/name"}, e.Indexes)
		_, err = byName.Get(ctx, "ann")
		assert.NoError(f, err, name)
	}
}

func testClear(f *fixture) {
	ctx := f.Context()
	tenantCtx, otherTenantCtx := withTenant(ctx, "tenant"), withTenant(ctx, "tenant2")
	users := openCache(f, levee.Config[int, string]{Name: "users", Scope: tenantScope, Local: localTier})
	plans := openCache(f, levee.Config[int, string]{Name: "users2", Local: localTier})
	for id := range 10 {
		fillBothTiers(tenantCtx, f, users, id, "ann")
	}
	fillCache(otherTenantCtx, f, users, 1, "bob")
	fillBothTiers(ctx, f, plans, 1, "free")

	assert.Contains(f, f.runCommand(exitUsage, "clear", "users").stderr, "--all-scopes")
	assert.Contains(f, f.runCommand(exitUsage, "clear", "users2", "--scope", "tenant").stderr, "has no scopes")
	assert.Equal(f, "cleared users (entries: 10)\n", f.runCommand(exitOK, "clear", "users", "--scope", "tenant").stdout)
	for id := range 10 {
		waitUntilEvicted(tenantCtx, f, users, id)
	}
	assert.True(f, isCached(otherTenantCtx, users, 1))
	f.runCommand(exitOK, "clear", "users", "--all-scopes")
	waitUntilEvicted(otherTenantCtx, f, users, 1)
	assert.True(f, isCached(ctx, plans, 1))

	// The local tier is cleared even if Redis has no key of the cache.
	fillBothTiers(ctx, f, plans, 1, "free")
	require.NoError(f, f.client.Del(ctx, f.prefix+"levee:users2:1").Err())
	f.runCommand(exitNotFound, "clear", "users2")
	waitUntilEvicted(ctx, f, plans, 1)
}

func testBloom(f *fixture) {
	ctx := f.Context()
	var imported atomic.Bool
	keys := func(context.Context) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			if yield(1, nil) && imported.Load() {
				yield(3, nil)
			}
		}
	}
	users := openCache(f, levee.Config[int, string]{
		Name: "users", Guards: []guard.Guard{guard.Bloom(guard.BloomConfig[int]{Capacity: 1000, Keys: keys})},
		Read: levee.ReadThrough(loader.Func(func(context.Context, int) (string, error) { return "row", nil })),
	})
	require.NoError(f, users.WaitBloom(ctx))
	get := func(id int) error {
		_, err := users.Get(ctx, id)
		return err
	}
	require.ErrorIs(f, get(2), levee.ErrNotFound)
	assert.True(f, runJSON[cacheList](f, exitOK, "caches").Caches[0].Bloom)
	assert.Contains(f, f.runCommand(exitOK, "evict", "users", "2").stdout, "Bloom")
	require.NoError(f, get(2))

	imported.Store(true)
	require.ErrorIs(f, get(3), levee.ErrNotFound)
	f.runCommand(exitOK, "clear", "users")
	require.NoError(f, get(3))
}

// openCarts returns a cache whose database rejects keys that start with "bad", and fails
// every write while unavailable is true.
func openCarts(f *fixture, queue redis.UniversalClient, unavailable *atomic.Bool) *levee.Cache[string, string] {
	write := func(_ context.Context, changes []levee.Change[string, string]) error {
		if unavailable.Load() {
			return errors.New("connection refused")
		}
		for _, change := range changes {
			if strings.HasPrefix(change.Key, "bad") {
				return fmt.Errorf("%w: check violated\n\x1b[2J", levee.ErrRejected)
			}
		}
		return nil
	}
	return openCache(f, levee.Config[string, string]{
		Name: "carts", Key: strings.ToLower,
		Write: levee.WriteBehind(write, levee.WriteBehindConfig{AllowVolatile: true, Interval: time.Millisecond, Queue: queue}),
	})
}

func mustSave(f *fixture, cache *levee.Cache[string, string], key, value string) {
	f.Helper()
	_, err := cache.Save(f.Context(), key, value)
	require.NoError(f, err)
}

func testQueue(f *fixture) {
	var unavailable atomic.Bool
	carts := openCarts(f, nil, &unavailable)
	assert.Contains(f, f.runCommand(exitNotFound, "queue", "carts").stderr, "--queue-redis")
	mustSave(f, carts, "good", "apples")
	require.NoError(f, carts.Drain(f.Context()))
	assert.Equal(f, "carts: 0 waiting, 0 failed\n", f.runCommand(exitOK, "queue", "carts").stdout)

	mustSave(f, carts, "bad1", "top secret")
	require.NoError(f, carts.Destroy(f.Context(), "bad2"))
	require.NoError(f, carts.Drain(f.Context()))
	unavailable.Store(true)
	mustSave(f, carts, "pending", "pears")

	r := runJSON[queueReport](f, exitOK, "queue", "carts")
	assert.Equal(f, [2]int{1, 2}, [2]int{r.Waiting, r.Failed})
	require.Len(f, r.Changes, 2)
	assert.Equal(f, "bad1", r.Changes[0].Key)
	assert.Equal(f, "failed", r.Changes[0].State)
	assert.Equal(f, storedValue{}, r.Changes[0].storedValue)
	assert.WithinDuration(f, time.Now(), r.Changes[0].AcceptedAt, testTimeout)
	assert.True(f, r.Changes[1].Deleted)

	output := f.runCommand(exitOK, "queue", "carts").stdout
	assert.Regexp(f, `(?s)^carts: 1 waiting, 2 failed, oldest age.*bad1.*Save of \d+ bytes, failed.*next retry.*bad2.*Destroy, failed`, output)
	assert.NotContains(f, output, "secret")
	assert.NotContains(f, output, "\x1b")
	assert.Contains(f, output, "check violated")
	assert.Contains(f, f.runCommand(exitOK, "queue", "carts", "--values").stdout, "top secret")
	assert.Len(f, runJSON[queueReport](f, exitOK, "queue", "carts", "--waiting").Changes, 3)
	assert.True(f, runJSON[queueReport](f, exitOK, "queue", "carts", "--limit", "1").Truncated)
	assert.False(f, runJSON[queueReport](f, exitOK, "queue", "carts", "--limit", "2").Truncated)

	assert.Equal(f, 2, runJSON[cacheList](f, exitOK, "caches").Caches[0].Queue.Failed)
	assert.Contains(f, f.runCommand(exitOK, "evict", "carts", "pending").stdout, "queued change")
	f.runCommand(exitOK, "clear", "carts")
	assert.Equal(f, "waiting", f.inspectEntry("carts", "pending").Queued.State)
}

func TestQueueOnSeparateRedis(t *testing.T) {
	t.Parallel()
	f, queueFixture := newFixture(t, testenv.StartRedis(t)), newFixture(t, testenv.StartRedis(t))
	var unavailable atomic.Bool
	unavailable.Store(true)
	mustSave(f, openCarts(f, queueFixture.client, &unavailable), "pending", "pears")

	f.runCommand(exitNotFound, "queue", "carts")
	assert.Equal(t, 1, runJSON[queueReport](f, exitOK, "queue", "carts", "--queue-redis", queueFixture.url).Waiting)
	assert.Equal(t, 1, runJSON[cacheList](f, exitOK, "caches", "--queue-redis", queueFixture.url).Caches[0].Queue.Waiting)
	assert.NotNil(t, f.inspectEntry("carts", "pending", "--queue-redis", queueFixture.url).Queued)
}
