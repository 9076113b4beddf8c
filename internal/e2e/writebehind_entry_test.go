package e2e

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
)

// forEachQueueLocation runs test with the queue on the cache's client, where the
// enqueue script updates the entry, and on a separate client, where a write marker and
// a fill do.
func forEachQueueLocation(t *testing.T, test func(t *testing.T, db *fakeTable, cfg noteConfig)) {
	t.Parallel()
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		separateQueue := flushOnDrain
		separateQueue.Queue = newClient()
		for name, queueConfig := range map[string]levee.WriteBehindConfig{"colocated": flushOnDrain, "separate": separateQueue} {
			t.Run(name, func(t *testing.T) {
				db := newFakeTable()
				cfg := db.newConfig(newClient(), queueConfig)
				cfg.Name = name
				test(t, db, cfg)
			})
		}
	})
}

func TestWriteBehindCachesQueuedChanges(t *testing.T) {
	forEachQueueLocation(t, func(t *testing.T, _ *fakeTable, cfg noteConfig) {
		writer, reader := openCache(t, cfg), openCache(t, cfg)
		saveNote(t, writer, 1, "note")
		assert.Equal(t, "note", readNote(t, reader, 1))
		assert.Zero(t, reader.Stats().RedisMisses)
		require.NoError(t, writer.Destroy(t.Context(), 1))
		_, err := reader.Get(t.Context(), 1)
		assert.ErrorIs(t, err, levee.ErrNotFound)
	})
}

func TestWriteBehindOverwritesReplicaLagMarker(t *testing.T) {
	forEachQueueLocation(t, func(t *testing.T, _ *fakeTable, cfg noteConfig) {
		cfg.ReplicaLag = time.Hour
		cache := openCache(t, cfg)
		require.NoError(t, cache.Invalidate(t.Context(), 1))
		saveNote(t, cache, 1, "note")
		assert.Equal(t, "note", readNote(t, cache, 1))
		assert.Zero(t, cache.Stats().RedisMisses)
	})
}

func TestWriteBehindSupersedesInFlightLoad(t *testing.T) {
	forEachQueueLocation(t, func(t *testing.T, _ *fakeTable, cfg noteConfig) {
		writer, reader, load, done := openCache(t, cfg), openCache(t, cfg), newBarrier(t), make(chan error)
		go func() {
			_, err := reader.GetOrLoad(t.Context(), 1, func(context.Context) (string, error) {
				load.blockFirst()
				return "old", nil
			})
			done <- err
		}()
		load.waitUntilBlocked()
		saveNote(t, writer, 1, "new")
		load.release()
		require.NoError(t, receive(t, done))
		assert.Equal(t, "new", readNote(t, reader, 1))
	})
}

func TestWriteBehindInvalidatesLocalTiers(t *testing.T) {
	forEachQueueLocation(t, func(t *testing.T, _ *fakeTable, cfg noteConfig) {
		cfg.Local.MaxEntries = 10
		writer, reader := openCache(t, cfg), openCache(t, cfg)
		saveNote(t, writer, 1, "old")
		for _, cache := range []*noteCache{writer, reader} {
			waitUntil(t, func() bool { return readNote(t, cache, 1) == "old" && cache.Stats().LocalHits > 0 })
		}
		saveNote(t, writer, 1, "new")
		assert.Equal(t, "new", readNote(t, writer, 1))
		waitUntil(t, func() bool { return readNote(t, reader, 1) == "new" })
	})
}

func TestWriteBehindEntriesAreTagged(t *testing.T) {
	forEachQueueLocation(t, func(t *testing.T, db *fakeTable, cfg noteConfig) {
		cfg.Tags = func(int, string) []string { return []string{"all"} }
		cache := openCache(t, cfg)
		saveNote(t, cache, 1, "saved")
		drainQueue(t, cache)
		require.NoError(t, db.write(t.Context(), []noteChange{{Key: 1, Value: "changed externally"}}))
		assert.Equal(t, "saved", readNote(t, cache, 1))
		require.NoError(t, cache.InvalidateTags(t.Context(), "all"))
		assert.Equal(t, "changed externally", readNote(t, cache, 1))
	})
}
