package e2e

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/loader"
)

// testTimeout bounds waits for events that must occur. It is not a performance limit.
const testTimeout = 20 * time.Second

var (
	errNoRow    = errors.New("no such row")
	errDatabase = errors.New("the database failed")
)

// A row contains a slice, so that copying it requires a deep copy.
type row struct {
	ID      int
	Version int
	Labels  []string
}

type (
	rowCache  = levee.Cache[int, row]
	rowConfig = levee.Config[int, row]
)

// A database is an in-memory table that counts queries and requested keys.
type database struct {
	callCount, keyCount atomic.Int64
	// afterRead, if set, runs between reading rows and returning them.
	afterRead atomic.Pointer[func(ctx context.Context, ids []int) error]

	mu   sync.Mutex
	rows map[int]row
}

// newDatabase returns a table with rows 1 to n, at version 1.
func newDatabase(n int) *database {
	db := &database{rows: map[int]row{}}
	for id := 1; id <= n; id++ {
		db.rows[id] = row{ID: id, Version: 1}
	}
	return db
}

func (db *database) onRead(hook func(ctx context.Context, ids []int) error) {
	db.afterRead.Store(&hook)
}

func (db *database) loadMany(ctx context.Context, ids []int) (map[int]row, error) {
	db.callCount.Add(1)
	db.keyCount.Add(int64(len(ids)))
	found := map[int]row{}
	db.mu.Lock()
	for _, id := range ids {
		if r, ok := db.rows[id]; ok {
			found[id] = r
		}
	}
	db.mu.Unlock()
	if hook := db.afterRead.Load(); hook != nil && *hook != nil {
		if err := (*hook)(ctx, ids); err != nil {
			return nil, err
		}
	}
	return found, nil
}

func (db *database) loadOne(ctx context.Context, id int) (row, error) {
	found, err := db.loadMany(ctx, []int{id})
	if _, ok := found[id]; err == nil && !ok {
		err = errNoRow
	}
	return found[id], err
}

// put stores r with the next version of row id.
func (db *database) put(_ context.Context, id int, r row) (row, error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	r.ID, r.Version = id, db.rows[id].Version+1
	db.rows[id] = r
	return r, nil
}

func (db *database) save(ctx context.Context, id int, r row) error {
	_, err := db.put(ctx, id, r)
	return err
}

// incrementVersion changes a row externally, without invalidating the cache.
func (db *database) incrementVersion(id int) { _ = db.save(context.Background(), id, row{}) }

func (db *database) remove(_ context.Context, id int) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	delete(db.rows, id)
	return nil
}

// blockNextRead blocks the next load after it has read its rows.
func (db *database) blockNextRead(t *testing.T) *barrier {
	b := newBarrier(t)
	db.onRead(func(context.Context, []int) error {
		b.blockFirst()
		return nil
	})
	return b
}

// newConfig returns a read-through, write-through configuration for db. RedisTimeout
// is long so that a loaded machine does not cause an outage.
func (db *database) newConfig(client redis.UniversalClient) rowConfig {
	return rowConfig{
		Name: "row", Redis: client, TTL: time.Hour, NotFound: errNoRow, RedisTimeout: testTimeout,
		Read:   levee.ReadThrough(loader.Func(db.loadOne)),
		Write:  levee.WriteThrough(db.put, db.remove),
		Logger: slog.New(slog.DiscardHandler),
	}
}

// openCache returns a cache that is closed when the test ends.
func openCache[K comparable, V any](t testing.TB, cfg levee.Config[K, V], edits ...func(*levee.Config[K, V])) *levee.Cache[K, V] {
	t.Helper()
	for _, edit := range edits {
		edit(&cfg)
	}
	cache, err := levee.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
		defer cancel()
		_ = cache.Close(ctx)
	})
	return cache
}

// forEachStore runs test on miniredis, on Redis, and without Redis.
func forEachStore(t *testing.T, test func(t *testing.T, db *database, cfg rowConfig)) {
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		db := newDatabase(100)
		test(t, db, db.newConfig(newClient()))
	})
	t.Run("memory", func(t *testing.T) {
		db := newDatabase(100)
		cfg := db.newConfig(nil)
		cfg.Local.MaxEntries = 100_000
		test(t, db, cfg)
	})
}

func getVersion(t testing.TB, cache *rowCache, id int) int {
	t.Helper()
	r, err := cache.Get(t.Context(), id)
	require.NoError(t, err)
	return r.Version
}

func isCached(t testing.TB, cache *rowCache, id int) bool {
	t.Helper()
	_, ok, err := cache.Peek(t.Context(), id)
	require.NoError(t, err)
	return ok
}

func waitUntil(t testing.TB, condition func() bool, msgAndArgs ...any) {
	t.Helper()
	require.Eventually(t, condition, testTimeout, time.Millisecond, msgAndArgs...)
}

// A barrier blocks the first goroutine that calls blockFirst, until release is called.
type barrier struct {
	t        *testing.T
	used     atomic.Bool
	blocked  chan struct{}
	released chan struct{}
	release  func()
}

func newBarrier(t *testing.T) *barrier {
	b := &barrier{t: t, blocked: make(chan struct{}), released: make(chan struct{})}
	b.release = sync.OnceFunc(func() { close(b.released) })
	t.Cleanup(b.release)
	return b
}

func (b *barrier) blockFirst() {
	if !b.used.Swap(true) {
		close(b.blocked)
		<-b.released
	}
}

func (b *barrier) waitUntilBlocked() {
	b.t.Helper()
	receive(b.t, b.blocked)
}

func receive[T any](t testing.TB, ch <-chan T) T {
	t.Helper()
	select {
	case value := <-ch:
		return value
	case <-time.After(testTimeout):
		require.FailNow(t, "timed out waiting for a channel receive")
		panic("unreachable")
	}
}

type getResult struct {
	row
	err error
}

// getAsync calls Get in a goroutine and returns a channel for its result.
func getAsync(ctx context.Context, cache *rowCache, id int) <-chan getResult {
	ch := make(chan getResult, 1)
	go func() {
		r, err := cache.Get(ctx, id)
		ch <- getResult{r, err}
	}()
	return ch
}

func assertResult(t testing.TB, expectedVersion int, ch <-chan getResult) {
	t.Helper()
	actual := receive(t, ch)
	if assert.NoError(t, actual.err) {
		assert.Equal(t, expectedVersion, actual.Version)
	}
}

// A logBuffer collects log lines.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), text)
}
