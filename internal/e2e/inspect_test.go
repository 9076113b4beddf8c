package e2e

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/leveetest"
	"github.com/levee-cache/levee/loader"
)

func mustInspect[V any](t testing.TB, cache *levee.Cache[int, V], id int) levee.EntryInfo {
	t.Helper()
	info, err := cache.Inspect(t.Context(), id)
	require.NoError(t, err)
	return info
}

func TestInspectReportsEntryLifecycle(t *testing.T) {
	t.Parallel()
	runInBubbleWithRedis(t, func(t *testing.T, db *database, cfg rowConfig) {
		cfg.Read = levee.RefreshAhead(loader.Func(db.loadOne), 0.5)
		cache := openCache(t, cfg, withPrefix("app:"), withTags("all"), withExactTTL(2*time.Second),
			withGuards(guard.LogicalExpiry(2*time.Second), guard.StaleIfError(4*time.Second)))
		assert.Equal(t, levee.EntryInfo{RedisKey: "app:levee:row:1", State: "missing"}, mustInspect(t, cache, 1))

		start := time.Now()
		getVersion(t, cache, 1)
		time.Sleep(500 * time.Millisecond)
		info := mustInspect(t, cache, 1)
		assert.Equal(t, 500*time.Millisecond, info.Age)
		assert.ElementsMatch(t, []string{"row:1", "all"}, info.Tags)
		assert.Positive(t, info.Size)
		assert.False(t, info.FromSet)
		for seconds, deadline := range map[int]time.Time{1: info.RefreshAt, 2: info.Expires, 4: info.ServeUntil, 6: info.RescueUntil} {
			assert.WithinDuration(t, start.Add(time.Duration(seconds)*time.Second), deadline, time.Millisecond)
		}
		for _, expected := range [][2]string{{"fresh", "redis"}, {"stale", "redis"}, {"expired", ""}, {"missing", ""}} {
			info := mustInspect(t, cache, 1)
			assert.Equal(t, expected, [2]string{info.State, info.Tier})
			time.Sleep(2 * time.Second)
		}
		stats := cache.Stats()
		assert.EqualValues(t, 1, stats.Loads, "Inspect neither loads nor refreshes")
		assert.Zero(t, stats.RedisHits)
	})
}

func TestInspectReportsNonValueStates(t *testing.T) {
	t.Parallel()
	runInBubbleWithRedis(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache, ctx := openCache(t, cfg, withTags()), t.Context()
		require.ErrorIs(t, getError(t, cache, 404), errNoRow)
		assert.Equal(t, "absent", mustInspect(t, cache, 404).State)

		getVersion(t, cache, 1)
		getVersion(t, cache, 2)
		require.NoError(t, cache.Invalidate(ctx, 1))
		require.NoError(t, cache.InvalidateTags(ctx, "row:2"))
		assert.Equal(t, "invalidated", mustInspect(t, cache, 1).State)
		assert.Equal(t, "invalidated", mustInspect(t, cache, 2).State)

		tx, end := levee.Begin(ctx)
		require.NoError(t, cache.Invalidate(tx, 3))
		assert.Equal(t, "writing", mustInspect(t, cache, 3).State)
		require.NoError(t, end(nil))

		require.NoError(t, openCache(t, convertConfig[int, string](cfg)).Set(ctx, 4, "text"))
		assert.Equal(t, "other type", mustInspect(t, cache, 4).State)

		require.NoError(t, cfg.Redis.Set(ctx, rowEntryKey(5), "junk", 0).Err())
		assert.Equal(t, "corrupt", mustInspect(t, cache, 5).State)
		assert.Equal(t, "junk", cfg.Redis.Get(ctx, rowEntryKey(5)).Val())

		loadBarrier := db.blockNextRead(t)
		loading := getAsync(ctx, cache, 6)
		loadBarrier.waitUntilBlocked()
		assert.Equal(t, "loading", mustInspect(t, cache, 6).State)
		loadBarrier.release()
		assertResult(t, 1, loading)
	})
}

func TestInspectReportsTier(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, _ *database, cfg rowConfig) {
		cache := openCache(t, cfg, withoutStrategies, withExactTTL(levee.NoExpiry))
		require.NoError(t, cache.Set(t.Context(), 1, row{}))
		synctest.Wait()
		getVersion(t, cache, 1)
		info := mustInspect(t, cache, 1)
		assert.Equal(t, map[bool]string{true: "local", false: "redis"}[cfg.Local.MaxEntries > 0], info.Tier)
		assert.True(t, info.FromSet)
		assert.Zero(t, info.Expires)
	})
}

func TestInspectReportsQueuedChange(t *testing.T) {
	t.Parallel()
	db := newFakeTable()
	cache := openCache(t, db.newConfig(leveetest.NewRedis(t).Client(), flushOnDrain))
	require.NoError(t, cache.Destroy(t.Context(), 1))
	queued := mustInspect(t, cache, 1).Queued
	require.NotNil(t, queued)
	assert.True(t, queued.Deleted)
	assert.Positive(t, queued.Version)
	drainQueue(t, cache)
	assert.Nil(t, mustInspect(t, cache, 1).Queued)

	db.onWrite(func(context.Context, int, []noteChange) error { return fmt.Errorf("%w: too long", levee.ErrRejected) })
	saveNote(t, cache, 1, "bad")
	drainQueue(t, cache)
	queued = mustInspect(t, cache, 1).Queued
	require.NotNil(t, queued)
	assert.Contains(t, queued.Failure, "too long")
}

func TestInspectDuringAnOutage(t *testing.T) {
	t.Parallel()
	cache, server := leveetest.New(t, newDatabase(1).newConfig(nil))
	server.Stop()
	info, err := cache.Inspect(t.Context(), 1)
	assert.ErrorIs(t, err, levee.ErrUnavailable)
	assert.Equal(t, levee.EntryInfo{RedisKey: rowEntryKey(1)}, info)
}
