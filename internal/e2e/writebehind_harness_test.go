package e2e

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/loader"
)

type noteChange = levee.Change[int, string]

type (
	noteCache  = levee.Cache[int, string]
	noteConfig = levee.Config[int, string]
)

// A fakeTable is the database of a write-behind cache. Each row is the text of a
// note. A batch is written atomically, and versions are not compared.
type fakeTable struct {
	mu          sync.Mutex
	notes       map[int]string
	batches     [][]noteChange // successfully written batches
	calls       int
	beforeWrite func(ctx context.Context, call int, batch []noteChange) error
}

func newFakeTable() *fakeTable { return &fakeTable{notes: map[int]string{}} }

// onWrite sets a hook that runs before each batch and can fail it. It resets the call
// count, so the next call is 1.
func (table *fakeTable) onWrite(hook func(ctx context.Context, call int, batch []noteChange) error) {
	table.mu.Lock()
	defer table.mu.Unlock()
	table.beforeWrite, table.calls = hook, 0
}

func (table *fakeTable) failAllWrites() {
	table.onWrite(func(context.Context, int, []noteChange) error { return errDatabase })
}

func (table *fakeTable) rejectInvalidRows() {
	table.onWrite(func(_ context.Context, _ int, batch []noteChange) error { return validateNotes(batch) })
}

func validateNotes(batch []noteChange) error {
	if slices.ContainsFunc(batch, func(c noteChange) bool { return c.Value == "bad" }) {
		return errDatabase
	}
	return nil
}

func (table *fakeTable) blockNextWrite(t *testing.T) *barrier {
	b := newBarrier(t)
	table.onWrite(func(context.Context, int, []noteChange) error {
		b.blockFirst()
		return nil
	})
	return b
}

func (table *fakeTable) write(ctx context.Context, batch []noteChange) error {
	table.mu.Lock()
	table.calls++
	before, call := table.beforeWrite, table.calls
	table.mu.Unlock()
	if before != nil {
		if err := before(ctx, call, batch); err != nil {
			return err
		}
	}
	table.mu.Lock()
	defer table.mu.Unlock()
	table.batches = append(table.batches, batch)
	for _, change := range batch {
		if table.notes[change.Key] = change.Value; change.Deleted {
			delete(table.notes, change.Key)
		}
	}
	return nil
}

func (table *fakeTable) load(_ context.Context, id int) (string, error) {
	if note, ok := table.getRows()[id]; ok {
		return note, nil
	}
	return "", errNoRow
}

func (table *fakeTable) getRows() map[int]string {
	table.mu.Lock()
	defer table.mu.Unlock()
	return maps.Clone(table.notes)
}

func (table *fakeTable) getBatches() [][]noteChange {
	table.mu.Lock()
	defer table.mu.Unlock()
	return slices.Clone(table.batches)
}

func (table *fakeTable) callCount() int {
	table.mu.Lock()
	defer table.mu.Unlock()
	return table.calls
}

// flushOnDrain configures a queue that is flushed only by Drain, Close or a full batch.
var flushOnDrain = levee.WriteBehindConfig{Interval: time.Hour}

func (table *fakeTable) newConfig(client redis.UniversalClient, queueConfig levee.WriteBehindConfig) noteConfig {
	queueConfig.AllowVolatile = true
	return noteConfig{
		Name: "note", Redis: client, TTL: time.Hour, NotFound: errNoRow, RedisTimeout: testTimeout,
		Read:   levee.ReadThrough(loader.Func(table.load)),
		Write:  levee.WriteBehind(table.write, queueConfig),
		Logger: slog.New(slog.DiscardHandler),
	}
}

func saveNote(t testing.TB, cache *noteCache, id int, note string) {
	t.Helper()
	_, err := cache.Save(t.Context(), id, note)
	require.NoError(t, err)
}

// saveNotes saves note under each key in [first, end).
func saveNotes(t testing.TB, cache *noteCache, first, end int, note string) {
	t.Helper()
	for id := first; id < end; id++ {
		saveNote(t, cache, id, note)
	}
}

func readNote(t testing.TB, cache *noteCache, id int) string {
	t.Helper()
	note, err := cache.Get(t.Context(), id)
	require.NoError(t, err)
	return note
}

func drainQueue[K comparable, V any](t testing.TB, cache *levee.Cache[K, V]) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*testTimeout)
	defer cancel()
	require.NoError(t, cache.Drain(ctx))
}

func listFailedChanges[K comparable, V any](t testing.TB, cache *levee.Cache[K, V]) (list []levee.FailedChange[K, V]) {
	t.Helper()
	for failed, err := range cache.Failed(t.Context()) {
		require.NoError(t, err)
		list = append(list, failed)
	}
	return list
}

// closeWithoutFlush closes cache with a canceled context, so that its queue is not flushed.
func closeWithoutFlush[K comparable, V any](cache *levee.Cache[K, V]) error {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return cache.Close(ctx)
}

// newWriteBehindConfig is for tests that need other key or value types than fakeTable has.
func newWriteBehindConfig[K comparable, V any](client redis.UniversalClient, write func(context.Context, []levee.Change[K, V]) error) levee.Config[K, V] {
	return levee.Config[K, V]{
		Name: "typed", Redis: client, TTL: time.Hour, RedisTimeout: testTimeout, Logger: slog.New(slog.DiscardHandler),
		Write: levee.WriteBehind(write, levee.WriteBehindConfig{Interval: time.Hour, AllowVolatile: true}),
	}
}

// newRecordingWriter returns a write function that appends to list, which is safe to
// read after a drain.
func newRecordingWriter[K comparable, V any](list *[]levee.Change[K, V]) func(context.Context, []levee.Change[K, V]) error {
	return func(_ context.Context, batch []levee.Change[K, V]) error {
		for _, change := range batch {
			change.Version = 0
			*list = append(*list, change)
		}
		return nil
	}
}
