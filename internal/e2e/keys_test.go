package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/testenv"
)

func assertDistinctEntries[K comparable](t *testing.T, client redis.UniversalClient, name string, keys ...K) {
	cache := openCache(t, levee.Config[K, int]{
		Name: name, Redis: client, TTL: time.Hour, RedisTimeout: testTimeout, Tags: func(K, int) []string { return []string{"", "}{", "counter"} },
	})
	expected := map[K]int{}
	for i, key := range keys {
		expected[key] = i
		require.NoError(t, cache.Set(t.Context(), key, i))
	}
	actual, err := cache.GetMany(t.Context(), keys)
	require.NoError(t, err)
	assert.Equal(t, expected, actual)
	require.NoError(t, cache.Clear(t.Context()))
	actual, _ = cache.GetMany(t.Context(), keys)
	assert.Empty(t, actual)
}

func TestDistinctKeysNeverCollide(t *testing.T) {
	t.Parallel()
	type pair struct{ tenant, id string }
	testenv.ForEachTopology(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		assertDistinctEntries(t, newClient(), "text", "", ":", "a:b", "{}", "}{", "{a}", "{a}b", "*", "\x00\xff", "\r\n", "键", "'); os.exit() --")
		assertDistinctEntries(t, newClient(), "pair", pair{"a:b", "c"}, pair{"a", "b:c"}, pair{"a%3Ab", "c"}, pair{"", ":"}, pair{":", ""})
		assertDistinctEntries(t, newClient(), "array", [2]int{1, 23}, [2]int{12, 3}, [2]int{-1, 23})
	})
}

func TestClearKeepsUnrelatedKeys(t *testing.T) {
	t.Parallel()
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		db, client := newDatabase(3000), newClient()
		cache, sibling := openCache(t, db.newConfig(client), withBatches(db)), openCache(t, db.newConfig(client), withName("row2"))
		require.NoError(t, cache.Warm(t.Context(), keySeq(intRange(1, 1500)...), levee.WarmConfig{}))
		getVersion(t, sibling, 1)
		require.NoError(t, client.Set(t.Context(), "row:1", "mine", 0).Err())
		require.NoError(t, cache.Clear(t.Context()))
		assert.ElementsMatch(t, []string{"levee:row2:1", "row:1"}, testenv.ListKeys(t, client))
	})
}

func TestInvalidKeysHaveNoSideEffects(t *testing.T) {
	t.Parallel()
	client, errShort := testenv.StartRedis(t).Client(), errors.New("too short")
	cfg := newValueConfig[int](client)
	cfg.Write = levee.CacheAside(func(context.Context, string, int) error { panic("the database was written") }, nil)
	cfg.Guards = []guard.Guard{
		guard.Validate(func(string) error { return nil }),
		guard.Validate(func(key string) error { return map[bool]error{true: errShort}[len(key) < 2] }),
	}
	cache, ctx := openCache(t, cfg), t.Context()
	for _, key := range []string{"x", strings.Repeat("x", 16<<10+1)} {
		for _, ctx := range []context.Context{ctx, levee.Bypass(ctx)} {
			_, err := cache.GetOrLoad(ctx, key, newConstantLoadFunc(1))
			require.ErrorIs(t, err, levee.ErrInvalidKey)
		}
		_, err := cache.Save(ctx, key, 1)
		require.ErrorIs(t, err, levee.ErrInvalidKey)
	}
	assert.EqualValues(t, 6, cache.Stats().Refusals.Validate)
	assert.Empty(t, testenv.ListKeys(t, client))

	longest := strings.Repeat("x", 16<<10)
	_, err := cache.GetOrLoad(ctx, longest, newConstantLoadFunc(1))
	require.NoError(t, err)
	require.ErrorIs(t, cache.Invalidate(ctx, "x", longest), errShort)
	_, ok, err := cache.Peek(ctx, longest)
	require.NoError(t, err)
	assert.False(t, ok, "the valid key is still invalidated")
}

func TestKeysWithSameKeyStringShareEntry(t *testing.T) {
	t.Parallel()
	cfg := newValueConfig[int](testenv.StartRedis(t).Client())
	cfg.Key, cfg.Local.MaxEntries = strings.ToLower, 10
	cache := openCache(t, cfg)
	for expected := range 2 {
		require.NoError(t, cache.Set(t.Context(), "ADA", expected))
		actual, err := cache.Get(t.Context(), "Ada")
		require.NoError(t, err)
		assert.Equal(t, expected, actual)
	}
}

func TestUnhashableKeyWithCustomKeyFunction(t *testing.T) {
	t.Parallel()
	cache := openCache(t, levee.Config[any, string]{
		Name: "any", TTL: time.Hour, Local: levee.Local{MaxEntries: 10}, Key: func(key any) string { return fmt.Sprint(key) },
	})
	_, ok, err := cache.Peek(t.Context(), []int{1})
	require.NoError(t, err)
	assert.False(t, ok)
	for _, ctx := range []context.Context{levee.Bypass(t.Context()), t.Context()} {
		value, err := cache.GetOrLoad(ctx, []int{1}, func(context.Context) (string, error) { return "loaded", nil })
		require.NoError(t, err)
		assert.Equal(t, "loaded", value)
	}
}
