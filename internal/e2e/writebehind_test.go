package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
)

func forEachQueueServer(t *testing.T, test func(t *testing.T, db *fakeTable, client redis.UniversalClient)) {
	t.Parallel()
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) { test(t, newFakeTable(), newClient()) })
}

func TestWriteBehindLastChangeWins(t *testing.T) {
	forEachQueueServer(t, func(t *testing.T, db *fakeTable, client redis.UniversalClient) {
		db.notes[1], db.notes[2] = "old", "old"
		a, b := openCache(t, db.newConfig(client, flushOnDrain)), openCache(t, db.newConfig(client, flushOnDrain))
		saveNote(t, a, 1, "first")
		saveNote(t, b, 1, "second")
		require.NoError(t, a.Destroy(t.Context(), 1))
		require.NoError(t, b.Destroy(t.Context(), 2))
		saveNote(t, a, 2, "first")
		saveNote(t, b, 2, "second")
		assert.Empty(t, db.getBatches())

		drainQueue(t, a)
		assert.Equal(t, map[int]string{2: "second"}, db.getRows())
		assert.Len(t, slices.Concat(db.getBatches()...), 2, "changes to a key coalesce")
		assert.Zero(t, a.Stats().Queue.Depth)
	})
}

func TestWriteBehindOnEveryTopology(t *testing.T) {
	t.Parallel()
	testenv.ForEachTopology(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		db := newFakeTable()
		db.rejectInvalidRows()
		a, b := openCache(t, db.newConfig(newClient(), flushOnDrain)), openCache(t, db.newConfig(newClient(), flushOnDrain))
		var writers sync.WaitGroup
		for w := range 8 {
			writers.Go(func() { saveNotes(t, a, 25*w, 25*w+25, "good") })
		}
		writers.Wait()
		saveNote(t, a, 7, "bad")
		require.NoError(t, b.Clear(t.Context()))
		assert.Equal(t, "good", readNote(t, b, 199))

		drainQueue(t, b)
		assert.Len(t, db.getRows(), 199)
		failed := listFailedChanges(t, a)
		require.Len(t, failed, 1)
		require.NoError(t, failed[0].Discard(t.Context()))
		assert.Empty(t, listFailedChanges(t, b))
	})
}

func TestWriteBehindKeepsASaveMadeDuringAFlush(t *testing.T) {
	forEachQueueServer(t, func(t *testing.T, db *fakeTable, client redis.UniversalClient) {
		cache := openCache(t, db.newConfig(client, levee.WriteBehindConfig{Interval: time.Millisecond}))
		flush := db.blockNextWrite(t)
		saveNote(t, cache, 1, "first")
		flush.waitUntilBlocked()
		saveNote(t, cache, 1, "second")
		flush.release()

		drainQueue(t, cache)
		changes := slices.Concat(db.getBatches()...)
		require.Len(t, changes, 2)
		assert.Equal(t, "second", changes[1].Value)
		assert.Greater(t, changes[1].Version, changes[0].Version)
	})
}

func TestWriteBehindFlushesFullBatchesImmediately(t *testing.T) {
	forEachQueueServer(t, func(t *testing.T, db *fakeTable, client redis.UniversalClient) {
		cache := openCache(t, db.newConfig(client, levee.WriteBehindConfig{Interval: time.Hour, BatchSize: 10}))
		saveNotes(t, cache, 0, 35, "note")
		waitUntil(t, func() bool { return len(db.getRows()) == 30 })
		for _, batch := range db.getBatches() {
			assert.Len(t, batch, 10)
		}
		waitUntil(t, func() bool { return cache.Stats().Queue.Depth == 5 })
		stats := cache.Stats().Queue
		assert.Positive(t, stats.OldestAge)
		assert.EqualValues(t, 30, stats.Flushed)
	})
}

func TestWriteBehindBatchesLargerThanOneScript(t *testing.T) {
	t.Parallel()
	db := newFakeTable()
	cache := openCache(t, db.newConfig(testenv.StartRedis(t).Client(), levee.WriteBehindConfig{Interval: time.Hour, BatchSize: 10_000}))
	var writers sync.WaitGroup
	for w := range 50 {
		writers.Go(func() { saveNotes(t, cache, 100*w, 100*w+100, "note") })
	}
	writers.Wait()
	drainQueue(t, cache)
	require.Len(t, db.getBatches(), 1)
	assert.Len(t, db.getRows(), 5000)
}

func TestWriteBehindBoundsTheBytesOfABatch(t *testing.T) {
	t.Parallel()
	db, large := newFakeTable(), strings.Repeat("x", 1<<20)
	cache := openCache(t, db.newConfig(testenv.StartRedis(t).Client(), flushOnDrain))
	saveNotes(t, cache, 0, 24, large)
	require.NoError(t, cache.Clear(t.Context()))
	notes, err := cache.GetMany(levee.Bypass(t.Context()), []int{0, 1, 2, 3, 4, 5, 6})
	require.NoError(t, err)
	assert.Len(t, notes, 7)

	drainQueue(t, cache)
	assert.Len(t, db.getRows(), 24)
	for _, batch := range db.getBatches() {
		assert.LessOrEqual(t, len(batch), 18)
	}
}

func TestWriteBehindRejectsWhenQueueIsFull(t *testing.T) {
	forEachQueueServer(t, func(t *testing.T, db *fakeTable, client redis.UniversalClient) {
		cache := openCache(t, db.newConfig(client, levee.WriteBehindConfig{Interval: time.Hour, MaxPending: 10}))
		saveNotes(t, cache, 0, 10, "note")
		_, err := cache.Save(t.Context(), 10, "rejected")
		require.ErrorIs(t, err, levee.ErrOverloaded)
		assert.ErrorContains(t, err, "MaxPending")
		saveNote(t, cache, 3, "replaces a queued change")
		assert.EqualValues(t, 1, cache.Stats().Queue.Refused)

		drainQueue(t, cache)
		assert.NotContains(t, db.getRows(), 10)
		saveNotes(t, cache, 10, 20, "note")
	})
}

func TestWriteBehindFlushesARedisThatIsOutOfMemory(t *testing.T) {
	t.Parallel()
	db, client := newFakeTable(), testenv.StartRedis(t).Client()
	db.rejectInvalidRows()
	cache := openCache(t, db.newConfig(client, flushOnDrain))
	saveNotes(t, cache, 0, 20, "note")
	saveNote(t, cache, 20, "bad")
	require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "1").Err())
	_, err := cache.Save(t.Context(), 21, "note")
	require.ErrorIs(t, err, levee.ErrOverloaded)

	drainQueue(t, cache)
	assert.Len(t, db.getRows(), 20)
	assert.Len(t, listFailedChanges(t, cache), 1)
}

func TestWriteBehindRejectsOversizedValueAndTx(t *testing.T) {
	forEachQueueServer(t, func(t *testing.T, db *fakeTable, client redis.UniversalClient) {
		cache := openCache(t, db.newConfig(client, flushOnDrain))
		saveNote(t, cache, 1, "kept")
		_, err := cache.Save(t.Context(), 1, strings.Repeat("x", 9<<20))
		assert.ErrorContains(t, err, "larger than 8 MiB")

		saveNote(t, cache, 2, "kept")
		err = levee.Tx(t.Context(), func(ctx context.Context) error { return cache.Destroy(ctx, 2) })
		assert.ErrorContains(t, err, "inside Tx")

		drainQueue(t, cache)
		assert.Equal(t, map[int]string{1: "kept", 2: "kept"}, db.getRows())
	})
}

func TestWriteBehindOmitsValuesFromErrors(t *testing.T) {
	errEncode := errors.New("cannot encode secret")
	cfg := newFakeTable().newConfig(testenv.StartRedis(t).Client(), flushOnDrain)
	cfg.Codec = levee.CodecFunc("v1", func(string) ([]byte, error) { return nil, errEncode }, func([]byte) (string, error) { return "", nil })
	_, err := openCache(t, cfg).Save(t.Context(), 1, "secret")
	require.ErrorIs(t, err, errEncode)
	assert.NotContains(t, err.Error(), "secret")
}

func TestWriteBehindCloseDrains(t *testing.T) {
	forEachQueueServer(t, func(t *testing.T, db *fakeTable, client redis.UniversalClient) {
		cache := openCache(t, db.newConfig(client, flushOnDrain))
		saveNotes(t, cache, 0, 20, "note")
		require.NoError(t, cache.Close(t.Context()))
		assert.Len(t, db.getRows(), 20)
		assert.ErrorIs(t, cache.Drain(t.Context()), levee.ErrClosed)
		for _, err := range cache.Failed(t.Context()) {
			assert.ErrorIs(t, err, levee.ErrClosed)
		}
	})
}

func TestWriteBehindCloseReportsPendingCount(t *testing.T) {
	t.Parallel()
	db, client := newFakeTable(), testenv.StartRedis(t).Client()
	db.failAllWrites()
	cache := openCache(t, db.newConfig(client, levee.WriteBehindConfig{}))
	saveNotes(t, cache, 0, 7, "note")
	err := cache.Close(context.Background())
	require.ErrorIs(t, err, levee.ErrPending)
	assert.ErrorContains(t, err, " 7 write-behind changes")

	db.onWrite(nil)
	openCache(t, db.newConfig(client, levee.WriteBehindConfig{}))
	waitUntil(t, func() bool { return len(db.getRows()) == 7 }, "another process must flush the queue without Drain")
}

func TestWriteBehindDrainReturnsOnCancellation(t *testing.T) {
	forEachQueueServer(t, func(t *testing.T, db *fakeTable, client redis.UniversalClient) {
		cache := openCache(t, db.newConfig(client, flushOnDrain))
		ctx, cancel := context.WithCancel(t.Context())
		db.onWrite(func(context.Context, int, []noteChange) error {
			cancel()
			return errDatabase
		})
		saveNote(t, cache, 1, "note")
		err := cache.Drain(ctx)
		assert.ErrorIs(t, err, levee.ErrPending)
		assert.ErrorIs(t, err, context.Canceled)
	})
}

func TestWriteBehindDrainIsNotBlockedByHotKey(t *testing.T) {
	forEachQueueServer(t, func(t *testing.T, db *fakeTable, client redis.UniversalClient) {
		cache := openCache(t, db.newConfig(client, flushOnDrain))
		db.onWrite(func(ctx context.Context, call int, _ []noteChange) error {
			_, _ = cache.Save(ctx, 1, fmt.Sprint(call)) // keeps the key in the queue
			return nil
		})
		saveNote(t, cache, 1, "note")
		drainQueue(t, cache)
		assert.Equal(t, "note", db.getBatches()[0][0].Value)
	})
}

func TestWriteBehindSharesOneStrategyBetweenCaches(t *testing.T) {
	forEachQueueServer(t, func(t *testing.T, db *fakeTable, client redis.UniversalClient) {
		cfg := db.newConfig(client, flushOnDrain)
		a, b := openCache(t, cfg), openCache(t, cfg, func(cfg *noteConfig) { cfg.Name = "other" })
		saveNote(t, a, 1, "a")
		saveNote(t, b, 2, "b")
		drainQueue(t, a)
		assert.Equal(t, map[int]string{1: "a"}, db.getRows())
	})
}

func TestDrainAndFailedWithoutWriteBehind(t *testing.T) {
	cache := openCache(t, newDatabase(1).newConfig(testenv.StartRedis(t).Client()))
	drainQueue(t, cache)
	assert.Empty(t, listFailedChanges(t, cache))
	assert.ErrorContains(t, levee.FailedChange[int, row]{}.Discard(t.Context()), "did not come from")
}
