package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
)

// newDurableConfig is newConfig without AllowVolatile.
func (table *fakeTable) newDurableConfig(client, queue redis.UniversalClient) noteConfig {
	cfg := table.newConfig(client, flushOnDrain)
	cfg.Write = levee.WriteBehind(table.write, levee.WriteBehindConfig{Queue: queue})
	return cfg
}

func TestWriteBehindRejectsInvalidConfig(t *testing.T) {
	db, client := newFakeTable(), testenv.StartRedis(t).Client()
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	for expected, queueConfig := range map[string]levee.WriteBehindConfig{
		"Interval must be at least 1ms, or 0 for the default, got -1s":   {Interval: -time.Second},
		"Interval must be at least 1ms, or 0 for the default, got 100ns": {Interval: 100},
		"Timeout must be at least 1ms, or 0 for the default, got 5ns":    {Timeout: 5},
		"BatchSize must be positive, or 0 for the default, got -1":       {BatchSize: -1},
		"MaxPending must be positive, or 0 for the default, got -1":      {MaxPending: -1},
		"Queue must not be a nil pointer":                                {Queue: (*redis.Client)(nil)},
		"Queue: a Ring moves":                                            {Queue: ring},
	} {
		_, err := levee.New(db.newConfig(client, queueConfig))
		assert.ErrorContains(t, err, "Config.Write: WriteBehindConfig."+expected)
	}

	cfg := db.newConfig(nil, flushOnDrain)
	cfg.Local.MaxEntries = 10
	_, err := levee.New(cfg)
	assert.ErrorContains(t, err, "needs Config.Redis")
	_, _, err = cfg.Write.Write(t.Context(), noteChange{})
	assert.ErrorContains(t, err, "only as Config.Write itself")
	_, err = levee.New(newWriteBehindConfig[int, int](client, nil))
	assert.ErrorContains(t, err, "function must not be nil")
}

func TestWriteBehindRejectsVolatileRedis(t *testing.T) {
	t.Parallel()
	db, durableClient := newFakeTable(), testenv.StartRedis(t, "--appendonly", "yes", "--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru").Client()
	for suggestion, args := range map[string][]string{
		"appendonly yes": nil,
		"noeviction":     {"--appendonly", "yes", "--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"},
	} {
		volatile := testenv.StartRedis(t, args...).Client()
		_, err := levee.New(db.newDurableConfig(volatile, nil))
		for _, expected := range []string{suggestion, "WriteBehindConfig.Queue", "WriteBehindConfig.AllowVolatile"} {
			assert.ErrorContains(t, err, expected)
		}
		_, err = levee.New(db.newDurableConfig(durableClient, volatile))
		assert.ErrorContains(t, err, suggestion)

		saveNote(t, openCache(t, db.newDurableConfig(volatile, durableClient)), 1, "note")
		assert.Empty(t, volatile.Keys(t.Context(), "levee-queue:*").Val())
	}
}

func TestWriteBehindAcceptsReplicaInsteadOfAOF(t *testing.T) {
	t.Parallel()
	saveNote(t, openCache(t, newFakeTable().newDurableConfig(testenv.StartSentinel(t).Client(), nil)), 1, "note")
}

func TestWriteBehindLogsOnceIfDurabilityIsUnverified(t *testing.T) {
	t.Parallel()
	restricted := testenv.StartRedis(t).Client()
	require.NoError(t, restricted.Do(t.Context(), "acl", "setuser", "default", "-info").Err())
	mini := redis.NewClient(&redis.Options{Addr: testenv.StartMiniredis(t).Addr()})
	t.Cleanup(func() { _ = mini.Close() })
	for _, client := range []*redis.Client{restricted, mini} {
		var log logBuffer
		cache := openCache(t, newFakeTable().newDurableConfig(client, nil), func(cfg *noteConfig) { cfg.Logger = log.logger() })
		saveNotes(t, cache, 0, 3, "note")
		assert.Equal(t, 1, log.count("durability is unverified"))
	}
}

func TestWriteBehindChecksDurabilityAfterOutageAtNew(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	server.Kill()
	var log logBuffer
	cache := openCache(t, newFakeTable().newDurableConfig(server.Client(), nil), func(cfg *noteConfig) { cfg.Logger = log.logger() })
	server.Restart()
	waitUntil(t, func() bool {
		_, err := cache.Save(t.Context(), 1, "note")
		return assert.ErrorIs(t, err, levee.ErrUnavailable) && strings.Contains(err.Error(), "AllowVolatile")
	})
	assert.Equal(t, 1, log.count("AllowVolatile"))

	require.NoError(t, server.Client().ConfigSet(t.Context(), "appendonly", "yes").Err())
	waitUntil(t, func() bool {
		_, err := cache.Save(t.Context(), 1, "note")
		return err == nil
	})
}

func assertKeyReachesWriter[K comparable](t *testing.T, client redis.UniversalClient, key K, formatKey func(K) string) {
	t.Helper()
	var actual []levee.Change[K, int]
	cache := openCache(t, newWriteBehindConfig(client, newRecordingWriter(&actual)), func(cfg *levee.Config[K, int]) { cfg.Key = formatKey })
	_, err := cache.Save(t.Context(), key, 1)
	require.NoError(t, err)
	require.NoError(t, cache.Close(t.Context()))
	assert.Equal(t, []levee.Change[K, int]{{Key: key, Value: 1}}, actual)
}

func TestWriteBehindPreservesKeys(t *testing.T) {
	forEachQueueServer(t, func(t *testing.T, _ *fakeTable, client redis.UniversalClient) {
		type pair struct{ a, b string }
		type point struct{ X, Y float64 }
		assertKeyReachesWriter(t, client, "", nil)
		assertKeyReachesWriter(t, client, "{a} \x00\xff%:", nil)
		assertKeyReachesWriter(t, client, pair{"a:b", "c"}, nil)
		assertKeyReachesWriter(t, client, "MiXed", strings.ToLower)
		assertKeyReachesWriter(t, client, point{0.1, -2}, func(p point) string { return fmt.Sprint(p) })

		type private struct{ x float64 }
		assertKeyReachesWriter(t, client, private{0.5}, func(p private) string { return fmt.Sprint(p.x) })

		type opaque struct{ x chan int }
		cfg := newWriteBehindConfig(client, func(context.Context, []levee.Change[opaque, int]) error { return nil })
		cfg.Key = func(o opaque) string { return fmt.Sprint(o.x) }
		_, err := levee.New(cfg)
		assert.ErrorContains(t, err, "must store each key")
	})
}

func TestWriteBehindAcrossApplicationVersions(t *testing.T) {
	type before struct{ Name string }
	type after struct{ Email, Name string }
	forEachQueueServer(t, func(t *testing.T, _ *fakeTable, client redis.UniversalClient) {
		var byOld []levee.Change[int, before]
		var byNew []levee.Change[int, after]
		old := openCache(t, newWriteBehindConfig(client, newRecordingWriter(&byOld)))
		_, err := old.Save(t.Context(), 1, before{"Ada"})
		require.NoError(t, err)
		require.ErrorIs(t, closeWithoutFlush(old), levee.ErrPending)

		next := openCache(t, newWriteBehindConfig(client, newRecordingWriter(&byNew)))
		drainQueue(t, next)
		_, err = next.Save(t.Context(), 2, after{"b@example.com", "Bo"})
		require.NoError(t, err)
		require.ErrorIs(t, closeWithoutFlush(next), levee.ErrPending)

		old = openCache(t, newWriteBehindConfig(client, newRecordingWriter(&byOld)))
		drainQueue(t, old)
		failed := listFailedChanges(t, old)
		require.Len(t, failed, 1)
		assert.Equal(t, 2, failed[0].Key)
		assert.ErrorContains(t, failed[0].Err, `"Email" would be dropped`)
		_, err = old.Get(t.Context(), 2)
		assert.ErrorContains(t, err, `"Email" would be dropped`)
		require.NoError(t, old.Close(t.Context()))

		require.NoError(t, openCache(t, newWriteBehindConfig(client, newRecordingWriter(&byNew))).Close(t.Context()))
		assert.Empty(t, byOld)
		assert.Equal(t, []levee.Change[int, after]{{Key: 1, Value: after{Name: "Ada"}}, {Key: 2, Value: after{"b@example.com", "Bo"}}}, byNew)
	})
}

func TestWriteBehindRetainsChangesWhenKeyFieldsAreReordered(t *testing.T) {
	type before struct{ Org, User int }
	type renamed struct{ OrgID, User int }
	type reordered struct{ User, Org int }
	forEachQueueServer(t, func(t *testing.T, _ *fakeTable, client redis.UniversalClient) {
		var byRenamed []levee.Change[renamed, string]
		var byReordered []levee.Change[reordered, string]
		old := openCache(t, newWriteBehindConfig(client, newRecordingWriter(new([]levee.Change[before, string]))))
		_, err := old.Save(t.Context(), before{Org: 1, User: 2}, "admin")
		require.NoError(t, err)
		require.ErrorIs(t, closeWithoutFlush(old), levee.ErrPending)

		cfg := newWriteBehindConfig(client, newRecordingWriter(&byReordered))
		cfg.Write = levee.WriteBehind(newRecordingWriter(&byReordered), levee.WriteBehindConfig{Interval: time.Millisecond, AllowVolatile: true})
		next := openCache(t, cfg)
		sameKeyString := reordered{User: 1, Org: 2}
		_, err = next.Get(t.Context(), sameKeyString)
		require.ErrorContains(t, err, "fields in another order")
		_, err = next.Save(t.Context(), sameKeyString, "guest")
		require.ErrorContains(t, err, "fields in another order")
		errorCount := next.Stats().RedisErrors
		waitUntil(t, func() bool { return next.Stats().RedisErrors > errorCount }, "the flusher must also be rejected")
		require.ErrorIs(t, closeWithoutFlush(next), levee.ErrPending)
		assert.Empty(t, byReordered)

		require.NoError(t, openCache(t, newWriteBehindConfig(client, newRecordingWriter(&byRenamed))).Close(t.Context()))
		assert.Equal(t, []levee.Change[renamed, string]{{Key: renamed{OrgID: 1, User: 2}, Value: "admin"}}, byRenamed)

		next = openCache(t, newWriteBehindConfig(client, newRecordingWriter(&byReordered)))
		_, err = next.Save(t.Context(), sameKeyString, "guest")
		require.NoError(t, err)
		drainQueue(t, next)
		assert.Equal(t, []levee.Change[reordered, string]{{Key: sameKeyString, Value: "guest"}}, byReordered)
	})
}
