package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
)

// openWithFailedChange returns a cache whose change to key 1 is in the failed list.
func openWithFailedChange(t *testing.T, db *fakeTable, client redis.UniversalClient) (*noteCache, levee.FailedChange[int, string]) {
	db.notes[1] = "old"
	db.rejectInvalidRows()
	cache := openCache(t, db.newConfig(client, flushOnDrain), func(cfg *noteConfig) { cfg.Local.MaxEntries = 100 })
	saveNotes(t, cache, 2, 30, "good")
	saveNote(t, cache, 1, "bad")
	drainQueue(t, cache)
	failed := listFailedChanges(t, cache)
	require.Len(t, failed, 1)
	return cache, failed[0]
}

func openWriteBehind(t *testing.T, cfg levee.WriteBehindConfig) (*fakeTable, *noteCache) {
	t.Parallel()
	db := newFakeTable()
	return db, openCache(t, db.newConfig(testenv.StartRedis(t).Client(), cfg))
}

func TestWriteBehindDeadLettersInvalidRow(t *testing.T) {
	forEachQueueServer(t, func(t *testing.T, db *fakeTable, client redis.UniversalClient) {
		cache, failed := openWithFailedChange(t, db, client)
		assert.Equal(t, noteChange{Key: 1, Value: "bad", Version: failed.Version}, failed.Change)
		assert.EqualError(t, failed.Err, errDatabase.Error())
		assert.Len(t, db.getRows(), 29)
		stats := cache.Stats().Queue
		assert.Equal(t, levee.QueueStats{Failed: 1, Flushed: 28, FlushErrors: stats.FlushErrors}, stats)
		assert.Positive(t, stats.FlushErrors)

		require.NoError(t, cache.Clear(t.Context()))
		assert.Equal(t, "bad", readNote(t, cache, 1))
		require.NoError(t, failed.Discard(t.Context()))
		assert.Equal(t, "old", readNote(t, cache, 1))
		assert.Empty(t, listFailedChanges(t, cache))
		assert.Zero(t, cache.Stats().Queue.Failed)
	})
}

func TestWriteBehindRetry(t *testing.T) {
	forEachQueueServer(t, func(t *testing.T, db *fakeTable, client redis.UniversalClient) {
		cache, failed := openWithFailedChange(t, db, client)
		db.onWrite(func(context.Context, int, []noteChange) error { return fmt.Errorf("still: %w", errDatabase) })
		require.NoError(t, failed.Retry(t.Context()))
		drainQueue(t, cache)
		again := listFailedChanges(t, cache)
		require.Len(t, again, 1)
		assert.ErrorContains(t, again[0].Err, "still")

		db.onWrite(nil)
		require.NoError(t, again[0].Retry(t.Context()))
		drainQueue(t, cache)
		assert.Equal(t, "bad", db.getRows()[1])
		assert.Empty(t, listFailedChanges(t, cache))
	})
}

func TestWriteBehindNewerChangeSupersedesAFailedOne(t *testing.T) {
	forEachQueueServer(t, func(t *testing.T, db *fakeTable, client redis.UniversalClient) {
		cache, failed := openWithFailedChange(t, db, client)
		saveNote(t, cache, 1, "corrected")
		assert.Empty(t, listFailedChanges(t, cache))
		require.NoError(t, failed.Discard(t.Context()))
		require.NoError(t, failed.Retry(t.Context()))
		drainQueue(t, cache)
		assert.Equal(t, "corrected", db.getRows()[1])
	})
}

func TestWriteBehindRetriesFailedChangesAutomatically(t *testing.T) {
	t.Parallel()
	db := newFakeTable()
	cache, failed := openWithFailedChange(t, db, testenv.StartRedis(t).Client())
	retry := db.blockNextWrite(t)
	retry.waitUntilBlocked()

	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, failed.Discard(ctx), context.DeadlineExceeded, "Discard must wait for a write in progress")
	retry.release()
	waitUntil(t, func() bool { return len(listFailedChanges(t, cache)) == 0 })
	assert.Equal(t, "bad", db.getRows()[1])
}

func TestWriteBehindDatabaseOutageDeadLettersNothing(t *testing.T) {
	db, cache := openWriteBehind(t, levee.WriteBehindConfig{Interval: time.Hour, BatchSize: 50})
	db.failAllWrites()
	saveNotes(t, cache, 0, 120, "good")
	waitUntil(t, func() bool { return db.callCount() > 20 })
	assert.Empty(t, listFailedChanges(t, cache))
	assert.Equal(t, 120, cache.Stats().Queue.Depth)

	db.onWrite(nil)
	drainQueue(t, cache)
	assert.Len(t, db.getRows(), 120)
}

// No valid row is dead-lettered, regardless of the call at which an outage begins. The
// outage lasts until the flusher has detected it.
func TestWriteBehindOutageDuringBisection(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	for outageStartCall := 2; outageStartCall <= 18; outageStartCall++ {
		t.Run(fmt.Sprint(outageStartCall), func(t *testing.T) {
			t.Parallel()
			db, log := newFakeTable(), &logBuffer{}
			cache := openCache(t, db.newConfig(client, flushOnDrain), func(cfg *noteConfig) { cfg.Name, cfg.Logger = fmt.Sprint("note", outageStartCall), log.logger() })
			saveNotes(t, cache, 0, 16, "good")
			saveNote(t, cache, 5, "bad")
			saveNotes(t, cache, 16, 32, "good")
			var deadLetteredCount int
			db.onWrite(func(_ context.Context, call int, batch []noteChange) error {
				if call < outageStartCall || log.count("flush failed") > 0 {
					return validateNotes(batch)
				}
				return errDatabase
			})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			go func() { _ = cache.Drain(ctx) }() // Drain does not return if only the invalid row remains
			waitUntil(t, func() bool {
				for failed, err := range cache.Failed(ctx) {
					if err == nil && failed.Value == "good" {
						deadLetteredCount++
					}
				}
				return len(db.getRows()) == 31 || deadLetteredCount > 0
			})
			assert.Zero(t, deadLetteredCount)
		})
	}
}

func TestWriteBehindSingleFailureRequiresCanary(t *testing.T) {
	db, cache := openWriteBehind(t, levee.WriteBehindConfig{Interval: time.Millisecond})
	db.rejectInvalidRows()
	saveNote(t, cache, 1, "bad")
	waitUntil(t, func() bool { return db.callCount() >= 4 })
	assert.Empty(t, listFailedChanges(t, cache))
	assert.Equal(t, 1, cache.Stats().Queue.Depth)

	saveNote(t, cache, 2, "good")
	drainQueue(t, cache)
	assert.Equal(t, map[int]string{2: "good"}, db.getRows())
	assert.Len(t, listFailedChanges(t, cache), 1)
}

func TestWriteBehindErrRejectedRequiresNoCanary(t *testing.T) {
	db, cache := openWriteBehind(t, flushOnDrain)
	db.onWrite(func(_ context.Context, _ int, batch []noteChange) error {
		if err := validateNotes(batch); err != nil {
			return fmt.Errorf("%w: %w", levee.ErrRejected, err)
		}
		return nil
	})
	saveNote(t, cache, 0, "bad")
	drainQueue(t, cache)
	saveNotes(t, cache, 1, 40, "bad")
	saveNote(t, cache, 20, "good")
	drainQueue(t, cache)
	assert.Len(t, listFailedChanges(t, cache), 39)
	assert.Equal(t, map[int]string{20: "good"}, db.getRows())
}

func TestWriteBehindInvalidBatchesDoNotBlockQueue(t *testing.T) {
	db, cache := openWriteBehind(t, levee.WriteBehindConfig{Interval: time.Hour, BatchSize: 10})
	db.rejectInvalidRows()
	saveNotes(t, cache, 0, 30, "bad")
	saveNotes(t, cache, 30, 35, "good")
	saveNotes(t, cache, 35, 45, "bad")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() { _ = cache.Drain(ctx) }()
	waitUntil(t, func() bool { return len(db.getRows()) == 5 })

	next := 100
	waitUntil(t, func() bool {
		next++
		saveNote(t, cache, next, "good")
		return len(listFailedChanges(t, cache)) == 40
	}, "further writes must move every invalid row to the failed list")
	for failed, err := range cache.Failed(t.Context()) {
		require.NoError(t, err)
		require.Equal(t, "bad", failed.Value)
		require.NoError(t, failed.Discard(t.Context()))
	}
	assert.Empty(t, listFailedChanges(t, cache))
}

// No canary is found among the newest changes, and the valid ones share their batch with
// invalid ones.
func TestWriteBehindInvalidNewestRowsDoNotBlockOlderRows(t *testing.T) {
	db, cache := openWriteBehind(t, flushOnDrain)
	db.rejectInvalidRows()
	saveNotes(t, cache, 0, 20, "good")
	saveNotes(t, cache, 20, 400, "bad")
	go func() { _ = cache.Drain(t.Context()) }()
	waitUntil(t, func() bool { return len(db.getRows()) == 20 })
}

func TestWriteBehindPeriodicErrorsDeadLetterNothing(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	for _, pattern := range []string{"x.", "xx.", "xx..", "xxx.", "x..", "xxx..."} {
		t.Run(pattern, func(t *testing.T) {
			t.Parallel()
			db := newFakeTable()
			db.onWrite(func(_ context.Context, call int, _ []noteChange) error {
				if pattern[(call-1)%len(pattern)] == 'x' {
					return errDatabase
				}
				return nil
			})
			cache := openCache(t, db.newConfig(client, flushOnDrain), func(cfg *noteConfig) { cfg.Name = fmt.Sprintf("%x", pattern) })
			saveNotes(t, cache, 0, 20, "good")
			drainQueue(t, cache)
			assert.Len(t, db.getRows(), 20)
		})
	}
}

func TestWriteBehindFlakyDatabaseLosesNothing(t *testing.T) {
	db, cache := openWriteBehind(t, levee.WriteBehindConfig{Interval: time.Millisecond, BatchSize: 20})
	random := rand.New(rand.NewPCG(1, 2))
	db.onWrite(func(context.Context, int, []noteChange) error {
		if random.IntN(10) < 4 {
			return errDatabase
		}
		return nil
	})
	saveNotes(t, cache, 0, 300, "first")
	saveNotes(t, cache, 0, 300, "second")
	drainQueue(t, cache)
	waitUntil(t, func() bool { return len(listFailedChanges(t, cache)) == 0 })
	for id, notes := 0, db.getRows(); id < 300; id++ {
		assert.Equal(t, "second", notes[id])
	}
}

func TestWriteBehindRecoversFromWriterPanicOrHang(t *testing.T) {
	t.Parallel()
	unblock := make(chan struct{})
	t.Cleanup(func() { close(unblock) })
	for name, test := range map[string]struct {
		injectFault func()
		reported    string
	}{
		"panic":  {func() { panic("oops") }, "panicked: oops"},
		"Goexit": {runtime.Goexit, "Goexit"},
		"hang":   {func() { <-unblock }, "WriteBehindConfig.Timeout"},
	} {
		t.Run(name, func(t *testing.T) {
			db, cache := openWriteBehind(t, levee.WriteBehindConfig{Interval: time.Hour, Timeout: 200 * time.Millisecond})
			db.onWrite(func(_ context.Context, _ int, batch []noteChange) error {
				if validateNotes(batch) != nil {
					test.injectFault()
					return errDatabase
				}
				return nil
			})
			saveNote(t, cache, 1, "bad")
			saveNote(t, cache, 2, "good")
			drainQueue(t, cache)
			assert.Equal(t, map[int]string{2: "good"}, db.getRows())
			failed := listFailedChanges(t, cache)
			require.Len(t, failed, 1)
			assert.ErrorContains(t, failed[0].Err, test.reported)
		})
	}
}

func TestWriteBehindWriterMayMutateBatch(t *testing.T) {
	t.Parallel()
	var actual [][]int
	write := func(_ context.Context, batch []levee.Change[int, []int]) error {
		actual = append(actual, slices.Clone(batch[0].Value))
		if batch[0].Value[0] = -1; len(actual) == 1 {
			return errDatabase
		}
		return nil
	}
	cache := openCache(t, newWriteBehindConfig(testenv.StartRedis(t).Client(), write))
	value := []int{7}
	_, err := cache.Save(t.Context(), 1, value)
	require.NoError(t, err)
	value[0] = 8
	drainQueue(t, cache)
	assert.Equal(t, [][]int{{7}, {7}}, actual)
}
