package e2e

import (
	"context"
	"iter"
	"maps"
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

// noteReadMethods returns a function for each method that reads one key.
func noteReadMethods(db *fakeTable) map[string]func(context.Context, *noteCache, int) (string, error) {
	getMany := func(ctx context.Context, cache *noteCache, id int) (string, error) {
		notes, err := cache.GetMany(ctx, []int{id})
		if _, ok := notes[id]; err == nil && !ok {
			err = levee.ErrNotFound
		}
		return notes[id], err
	}
	peek := func(ctx context.Context, cache *noteCache, id int) (string, error) {
		note, _, err := cache.Peek(ctx, id)
		return note, err
	}
	return map[string]func(context.Context, *noteCache, int) (string, error){
		"Get":     func(ctx context.Context, cache *noteCache, id int) (string, error) { return cache.Get(ctx, id) },
		"GetMany": getMany,
		"Peek":    peek,
		"GetOrLoad": func(ctx context.Context, cache *noteCache, id int) (string, error) {
			return cache.GetOrLoad(ctx, id, func(ctx context.Context) (string, error) { return db.load(ctx, id) })
		},
	}
}

func TestWriteBehindEveryReadReturnsQueuedChanges(t *testing.T) {
	forEachQueueServer(t, func(t *testing.T, db *fakeTable, client redis.UniversalClient) {
		db.notes[1], db.notes[2] = "old", "old"
		writer := openCache(t, db.newConfig(client, flushOnDrain))
		saveNote(t, writer, 1, "queued")
		require.NoError(t, writer.Destroy(t.Context(), 2))

		withLoader := openCache(t, db.newConfig(client, flushOnDrain))
		withoutLoader := openCache(t, db.newConfig(client, flushOnDrain), func(cfg *noteConfig) { cfg.Read = nil })
		for name, read := range noteReadMethods(db) {
			for _, reader := range []*noteCache{withLoader, withoutLoader} {
				check := func(ctx context.Context) error {
					require.NoError(t, writer.Clear(t.Context()))
					note, err := read(ctx, reader, 1)
					assert.NoError(t, err, name)
					assert.Equal(t, "queued", note, name)
					_, err = read(ctx, reader, 2)
					assert.ErrorIs(t, err, levee.ErrNotFound, name)
					return nil
				}
				require.NoError(t, check(t.Context()))
				require.NoError(t, check(levee.Bypass(t.Context())))
				require.NoError(t, levee.Tx(t.Context(), check))
			}
		}
		assert.Zero(t, withLoader.Stats().Loads+withoutLoader.Stats().Loads)
		assert.Empty(t, db.getBatches())

		_, err := withoutLoader.Get(t.Context(), 3)
		assert.ErrorContains(t, err, "Config.Read is nil")
		_, ok, err := withoutLoader.Peek(t.Context(), 3)
		assert.NoError(t, err)
		assert.False(t, ok)
	})
}

func TestWriteBehindWarmReadsQueueAndEnqueuesNothing(t *testing.T) {
	forEachQueueServer(t, func(t *testing.T, db *fakeTable, client redis.UniversalClient) {
		db.notes[1], db.notes[2] = "old", "old"
		cache := openCache(t, db.newConfig(client, flushOnDrain))
		saveNote(t, cache, 1, "queued")
		require.NoError(t, cache.Clear(t.Context()))
		require.NoError(t, cache.Warm(t.Context(), keySeq(1, 2), levee.WarmConfig{}))
		assert.Equal(t, "queued", readNote(t, cache, 1))
		assert.Equal(t, "old", readNote(t, cache, 2))
		assert.EqualValues(t, 2, cache.Stats().RedisHits)

		drainQueue(t, cache)
		require.Len(t, db.getBatches(), 1)
		assert.Len(t, db.getBatches()[0], 1)
	})
}

func TestWriteBehindLoaderFailureDoesNotAffectQueuedKeys(t *testing.T) {
	forEachQueueServer(t, func(t *testing.T, db *fakeTable, client redis.UniversalClient) {
		cache := openCache(t, db.newConfig(client, flushOnDrain), func(cfg *noteConfig) {
			cfg.Read = levee.ReadThrough(loader.Batch(func(context.Context, []int) (map[int]string, error) { return nil, errDatabase }))
		})
		saveNote(t, cache, 1, "queued")
		require.NoError(t, cache.Clear(t.Context()))
		notes, err := cache.GetMany(t.Context(), []int{1, 2})
		assert.ErrorIs(t, err, errDatabase)
		assert.Equal(t, map[int]string{1: "queued"}, notes)
	})
}

func TestWriteBehindReadsAChangeThatIsBeingWritten(t *testing.T) {
	forEachQueueServer(t, func(t *testing.T, db *fakeTable, client redis.UniversalClient) {
		cache := openCache(t, db.newConfig(client, levee.WriteBehindConfig{Interval: time.Millisecond}))
		flush := db.blockNextWrite(t)
		saveNote(t, cache, 1, "queued")
		flush.waitUntilBlocked()
		require.NoError(t, cache.Clear(t.Context()))
		assert.Equal(t, "queued", readNote(t, cache, 1))
	})
}

func TestWriteBehindWithItsQueueUnreachable(t *testing.T) {
	t.Parallel()
	db, queue := newFakeTable(), testenv.StartRedis(t)
	db.notes[1] = "old"
	cache := openCache(t, db.newConfig(testenv.StartRedis(t).Client(), levee.WriteBehindConfig{Interval: time.Hour, Queue: queue.Client()}),
		func(cfg *noteConfig) { cfg.Guards = []guard.Guard{guard.Breaker(guard.BreakerConfig{})} })
	saveNote(t, cache, 2, "cached")
	queue.Kill()

	_, err := cache.Save(t.Context(), 3, "note")
	assert.ErrorIs(t, err, levee.ErrUnavailable)
	assert.ErrorIs(t, cache.Destroy(t.Context(), 4), levee.ErrUnavailable)
	for name, read := range noteReadMethods(db) {
		for range 20 {
			_, err := read(t.Context(), cache, 1)
			assert.ErrorIs(t, err, levee.ErrUnavailable, name)
		}
	}
	assert.Equal(t, "cached", readNote(t, cache, 2))
	assert.False(t, cache.Stats().BreakerOpen)
	assert.Zero(t, cache.Stats().Loads)

	err = cache.Close(context.Background())
	assert.ErrorIs(t, err, levee.ErrUnavailable)
	assert.ErrorContains(t, err, " 1 write-behind changes")
}

func TestWriteBehindCoversReplicaLag(t *testing.T) {
	forEachQueueServer(t, func(t *testing.T, db *fakeTable, client redis.UniversalClient) {
		cache := openCache(t, db.newConfig(client, flushOnDrain), func(cfg *noteConfig) {
			cfg.ReplicaLag = time.Hour
			cfg.Read = levee.ReadThrough(loader.Func(func(context.Context, int) (string, error) { return "stale replica value", nil }))
		})
		for _, note := range []string{"first", "second"} {
			saveNote(t, cache, 1, note)
			drainQueue(t, cache)
			require.NoError(t, cache.Invalidate(t.Context(), 1))
			assert.Equal(t, note, readNote(t, cache, 1))
			assert.Equal(t, note, db.getRows()[1])
			assert.Zero(t, cache.Stats().Queue.Depth)
		}
	})
}

func TestWriteBehindKeysSurviveABloomRebuild(t *testing.T) {
	t.Parallel()
	db, client := newFakeTable(), testenv.StartRedis(t).Client()
	db.rejectInvalidRows()
	// This writer has no filter, so only the scan of the queue can find its keys.
	writer := openCache(t, db.newConfig(client, flushOnDrain))
	saveNote(t, writer, 0, "bad")
	saveNote(t, writer, 1, "written")
	drainQueue(t, writer)
	saveNotes(t, writer, 2, 20, "queued")

	reader := openCache(t, db.newConfig(client, flushOnDrain), func(cfg *noteConfig) {
		cfg.Guards = []guard.Guard{guard.Bloom(guard.BloomConfig[int]{Capacity: 1000, Keys: func(context.Context) iter.Seq2[int, error] {
			return func(yield func(int, error) bool) {
				stored := db.getRows()
				assert.NoError(t, writer.Drain(t.Context())) // the database scan misses these changes
				maps.Keys(stored)(func(id int) bool { return yield(id, nil) })
			}
		}})}
	})
	require.NoError(t, reader.WaitBloom(t.Context()))
	for id := range 20 {
		require.NoError(t, writer.Invalidate(t.Context(), id))
		readNote(t, reader, id)
	}
	assert.Zero(t, reader.Stats().Bloom.Rejections)
	assert.True(t, reader.Stats().Bloom.Ready)
}
