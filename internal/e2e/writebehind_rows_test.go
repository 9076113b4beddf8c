package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
)

// enqueueNotes leaves count changes in a new queue. The given fraction of them have
// the value special. It returns their number, and the configuration of a cache that
// flushes the queue.
func enqueueNotes(t testing.TB, db *fakeTable, cfg levee.WriteBehindConfig, count int, fraction float64, special string) (int, noteConfig) {
	client := testenv.StartRedis(t).Client()
	producer, err := levee.New(newFakeTable().newConfig(client, levee.WriteBehindConfig{Interval: time.Hour, BatchSize: count + 1}))
	require.NoError(t, err)
	ids, specialCount := rand.New(rand.NewPCG(1, 2)).Perm(count), int(float64(count)*fraction)
	for id := range count {
		note := "good"
		if ids[id] < specialCount {
			note = special
		}
		saveNote(t, producer, id, note)
	}
	require.ErrorIs(t, closeWithoutFlush(producer), levee.ErrPending)
	return specialCount, db.newConfig(client, cfg)
}

// lockRows blocks a batch that contains a "locked" note until its context ends or
// unlock is called. longWaits counts the calls that were blocked for over 1 s.
func (table *fakeTable) lockRows() (longWaits *atomic.Int64, unlock func()) {
	longWaits, unlocked := new(atomic.Int64), make(chan struct{})
	table.onWrite(func(ctx context.Context, _ int, batch []noteChange) error {
		if !slices.ContainsFunc(batch, func(c noteChange) bool { return c.Value == "locked" }) {
			return nil
		}
		start := time.Now()
		select {
		case <-unlocked:
			return nil
		case <-ctx.Done():
		}
		if time.Since(start) > time.Second {
			longWaits.Add(1)
		}
		return ctx.Err()
	})
	return longWaits, func() { close(unlocked) }
}

func TestWriteBehindLockedRowsCauseOneTimeout(t *testing.T) {
	t.Parallel()
	db := newFakeTable()
	longWaits, unlock := db.lockRows()
	locked, cfg := enqueueNotes(t, db, levee.WriteBehindConfig{Interval: time.Hour, Timeout: 3 * time.Second}, 1024, 2.0/1024, "locked")
	cache := openCache(t, cfg)
	drainQueue(t, cache)
	assert.Len(t, db.getRows(), 1024-locked)
	failed := listFailedChanges(t, cache)
	require.Len(t, failed, locked)

	// Saving a locked row again does not repeat the bisection.
	saveNotes(t, cache, 2000, 2100, "good")
	saveNote(t, cache, failed[0].Key, "locked")
	before := len(db.getBatches())
	go func() { _ = cache.Drain(t.Context()) }()
	waitUntil(t, func() bool { return len(db.getRows()) == 1124-locked })
	assert.Len(t, db.getBatches()[before], 100)
	waitUntil(t, func() bool { return cache.Stats().Queue.Depth == 0 })
	assert.EqualValues(t, 1, longWaits.Load())

	unlock()
	for _, change := range listFailedChanges(t, cache) {
		require.NoError(t, change.Retry(t.Context()))
	}
	drainQueue(t, cache)
	assert.Len(t, db.getRows(), 1124)
}

func TestWriteBehindSlowDatabaseIsNotTreatedAsRowLock(t *testing.T) {
	db, cache := openWriteBehind(t, levee.WriteBehindConfig{Interval: time.Hour, Timeout: 2 * time.Second})
	db.onWrite(func(ctx context.Context, _ int, batch []noteChange) error {
		var finished <-chan time.Time
		if len(batch) < 4 {
			finished = time.After(150 * time.Millisecond)
		}
		select {
		case <-finished:
		case <-ctx.Done():
		}
		return ctx.Err()
	})
	saveNotes(t, cache, 0, 4, "good")
	drainQueue(t, cache)
	assert.Len(t, db.getRows(), 4)
}

// With 1% invalid rows, the lower bound is 8.1 calls per invalid row.
func TestWriteBehindIsolatesInvalidRowsInFewCalls(t *testing.T) {
	t.Parallel()
	db := newFakeTable()
	db.rejectInvalidRows()
	invalidCount, cfg := enqueueNotes(t, db, flushOnDrain, 5000, 0.01, "bad")
	cache := openCache(t, cfg)
	drainQueue(t, cache)
	assert.Len(t, db.getRows(), 5000-invalidCount)
	assert.Len(t, listFailedChanges(t, cache), invalidCount)
	assert.Less(t, db.callCount(), 11*invalidCount)
	t.Log(db.callCount())
}

// BenchmarkWriteBehindWithFailingRows drains a queue to a database that takes 5 ms per
// call. Run it with -benchtime 1x.
func BenchmarkWriteBehindWithFailingRows(b *testing.B) {
	for _, test := range []struct {
		note     string
		count    int
		fraction float64
	}{
		{"bad", 5000, 0.01}, {"bad", 50_000, 0.01}, {"bad", 5000, 0.1},
		{"locked", 5000, 0.0002}, {"locked", 50_000, 0.0002}, {"locked", 5000, 0.002},
	} {
		b.Run(fmt.Sprintf("%s-%g-of-%d", test.note, test.fraction*float64(test.count), test.count), func(b *testing.B) {
			for range b.N {
				b.StopTimer()
				db := newFakeTable()
				db.lockRows()
				wait := db.beforeWrite
				db.onWrite(func(ctx context.Context, call int, batch []noteChange) error {
					time.Sleep(5 * time.Millisecond)
					return errors.Join(wait(ctx, call, batch), validateNotes(batch))
				})
				_, cfg := enqueueNotes(b, db, levee.WriteBehindConfig{}, test.count, test.fraction, test.note)
				b.StartTimer()
				cache, err := levee.New(cfg)
				require.NoError(b, err)
				require.NoError(b, cache.Drain(b.Context()))
				b.StopTimer()
				b.ReportMetric(float64(db.callCount()), "calls")
				_ = closeWithoutFlush(cache)
			}
			b.ReportMetric(float64(b.N*test.count)/b.Elapsed().Seconds(), "rows/s")
		})
	}
}
