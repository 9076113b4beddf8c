package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/contrib/postgres"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/loader"
)

func TestMain(m *testing.M) {
	if spec := os.Getenv(instanceEnv); spec != "" {
		log.Fatal(runInstance(spec))
	}
	testenv.RaiseParallelism()
	m.Run()
	for _, cleanup := range slices.Backward(shared.cleanups) {
		cleanup()
	}
}

// shared is the server for tests that do not stop or reconfigure it, which avoids an
// initdb per test.
var shared struct {
	sync.Mutex
	server   *testenv.Postgres
	cleanups []func()
}

// noCleanupTB defers cleanups to TestMain, so that a server outlives the test that starts it.
type noCleanupTB struct{ testing.TB }

func (noCleanupTB) Cleanup(f func()) { shared.cleanups = append(shared.cleanups, f) }

func getSharedServer(t testing.TB) *testenv.Postgres {
	shared.Lock()
	defer shared.Unlock()
	if shared.server == nil {
		shared.server = testenv.StartLogicalPostgres(noCleanupTB{t}, "fsync=off", "max_replication_slots=200", "max_wal_senders=100", "max_connections=400")
	}
	return shared.server
}

// A fixture is one test's database and Redis.
type fixture struct {
	t      testing.TB
	name   string // of the database and the follower
	url    string
	server *testenv.Postgres
	db     *pgxpool.Pool
	redis  *testenv.Server
	client *redis.Client
	logs   logBuffer
}

var fixtureCount atomic.Int64

const usersSchema = `CREATE TABLE users (id bigint PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'ann'), (2, 'bob');`

// newFixture marks the test as parallel, and creates its database on the shared server.
func newFixture(t *testing.T, schema string) *fixture {
	t.Parallel()
	return newFixtureOn(t, getSharedServer(t), schema)
}

// newDedicatedFixture is newFixture for a test that stops or reconfigures its
// server, or keeps a transaction open, which would block slot creation in other
// tests.
func newDedicatedFixture(t *testing.T, schema string, settings ...string) *fixture {
	t.Parallel()
	return newFixtureOn(t, testenv.StartLogicalPostgres(t, append(settings, "fsync=off")...), schema)
}

func newFixtureOn(t testing.TB, server *testenv.Postgres, schema string) *fixture {
	fx := &fixture{t: t, name: fmt.Sprint("db", fixtureCount.Add(1)), server: server, redis: testenv.StartRedis(t)}
	fx.client = fx.redis.Client()
	admin, err := pgx.Connect(t.Context(), server.URL)
	require.NoError(t, err)
	defer admin.Close(t.Context())
	_, err = admin.Exec(t.Context(), "CREATE DATABASE "+fx.name)
	require.NoError(t, err)

	fx.url = strings.Replace(server.URL, "/postgres?", "/"+fx.name+"?", 1) + "&pool_max_conns=8"
	fx.db, err = pgxpool.New(t.Context(), fx.url)
	require.NoError(t, err)
	t.Cleanup(func() {
		fx.db.Close()
		if t.Failed() {
			t.Log(fx.logs.String())
		}
	})
	fx.exec(schema)
	return fx
}

func (fx *fixture) exec(sql string, args ...any) {
	fx.t.Helper()
	_, err := fx.db.Exec(fx.t.Context(), sql, args...)
	require.NoError(fx.t, err, sql)
}

// queryText returns the single value of a query as text.
func (fx *fixture) queryText(sql string, args ...any) (value string) {
	fx.t.Helper()
	require.NoError(fx.t, fx.db.QueryRow(fx.t.Context(), "SELECT coalesce(("+sql+")::text, '')", args...).Scan(&value), sql)
	return value
}

func (fx *fixture) slotName() string { return "levee_" + fx.name }

// listReplicationObjects lists the slots and the publications of the database.
func (fx *fixture) listReplicationObjects() string {
	return fx.queryText(`SELECT string_agg(name, ', ') FROM (
		SELECT 'slot ' || slot_name FROM pg_replication_slots WHERE database = current_database()
		UNION ALL SELECT 'publication ' || pubname FROM pg_publication) AS objects(name)`)
}

func (fx *fixture) listPublishedTables() string {
	return fx.queryText(`SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_publication_tables`)
}

func (fx *fixture) newConfig(tables ...postgres.Table) postgres.Config {
	return postgres.Config{URL: fx.url, Name: fx.name, Tables: tables, Logger: slog.New(slog.NewTextHandler(&fx.logs, nil))}
}

func (fx *fixture) startFollower(tables ...postgres.Table) *postgres.Follower {
	fx.t.Helper()
	return fx.startFollowerWith(fx.newConfig(tables...))
}

func (fx *fixture) startFollowerWith(cfg postgres.Config) *postgres.Follower {
	fx.t.Helper()
	ctx, cancel := context.WithTimeout(fx.t.Context(), time.Minute)
	defer cancel()
	f, err := postgres.Follow(ctx, cfg)
	require.NoError(fx.t, err)
	fx.t.Cleanup(func() { assert.NoError(fx.t, f.Close(context.Background())) })
	return f
}

func (fx *fixture) waitUntil(description string, condition func() bool) {
	fx.t.Helper()
	testenv.WaitUntil(fx.t, description, func() error {
		if !condition() {
			return errors.New("condition is false")
		}
		return nil
	})
}

// markWALPosition returns a WAL position after every previous commit. It commits a
// message, so that the position is flushed to disk.
func (fx *fixture) markWALPosition() (position string) {
	fx.t.Helper()
	return fx.queryText(`SELECT pg_logical_emit_message(true, 'test', '') FROM set_config('synchronous_commit', 'local', true)`)
}

func (fx *fixture) isConfirmed(position string) bool {
	fx.t.Helper()
	return fx.queryText(`SELECT confirmed_flush_lsn >= $2 FROM pg_replication_slots WHERE slot_name = $1`, fx.slotName(), position) == "true"
}

// waitForReplication waits until the slot has confirmed every previous commit.
// Subsequent reads must be fresh immediately, which also tests that positions are
// not confirmed early.
func (fx *fixture) waitForReplication() {
	fx.t.Helper()
	position := fx.markWALPosition()
	fx.waitUntil("the follower to confirm the position", func() bool { return fx.isConfirmed(position) })
}

// execAndWait runs sql and waits for replication.
func (fx *fixture) execAndWait(sql string, args ...any) {
	fx.t.Helper()
	fx.exec(sql, args...)
	fx.waitForReplication()
}

// A testCache caches one text column. Only the follower invalidates it.
type testCache[K comparable] struct {
	*levee.Cache[K, string]
	t testing.TB
}

func newCacheConfig[K comparable](name string, client redis.UniversalClient, load func(context.Context, K) (string, error)) levee.Config[K, string] {
	return levee.Config[K, string]{
		Name: name, Redis: client, TTL: time.Hour, NotFound: pgx.ErrNoRows, RedisTimeout: time.Second,
		Read: levee.ReadThrough(loader.Func(load)), Logger: slog.New(slog.DiscardHandler),
		// Only the follower may remove an entry.
		Guards: []guard.Guard{guard.Null(time.Hour), guard.DoubleDelete(guard.Off)},
	}
}

// newCache creates a cache that loads with sql. args converts a key to the query
// arguments; if args is nil, the key is the only argument.
func newCache[K comparable](fx *fixture, name, sql string, args func(K) []any, edits ...func(*levee.Config[K, string])) testCache[K] {
	if args == nil {
		args = func(key K) []any { return []any{key} }
	}
	cfg := newCacheConfig(name, fx.client, func(ctx context.Context, key K) (value string, err error) {
		err = fx.db.QueryRow(ctx, sql, args(key)...).Scan(&value)
		return value, err
	})
	for _, edit := range edits {
		edit(&cfg)
	}
	c, err := levee.New(cfg)
	require.NoError(fx.t, err)
	fx.t.Cleanup(func() { _ = c.Close(fx.t.Context()) })
	return testCache[K]{c, fx.t}
}

// newCacheByID caches the name column of a table with the same schema as users.
func (fx *fixture) newCacheByID(table string, edits ...func(*levee.Config[int64, string])) testCache[int64] {
	return newCache(fx, table, "SELECT name FROM "+table+" WHERE id = $1", nil, edits...)
}

const notFound = "-"

// assertValues reads keys, and compares their space-separated values with expected.
// It repeats until all reads are hits, so that a missed invalidation would cause a
// stale read.
func (c testCache[K]) assertValues(expected string, keys ...K) {
	c.t.Helper()
	c.assertValuesIn(c.t.Context(), expected, keys...)
}

func (c testCache[K]) assertValuesIn(ctx context.Context, expected string, keys ...K) {
	c.t.Helper()
	testenv.WaitUntil(c.t, "the keys to be cached", func() error {
		c.t.Helper()
		before := c.Stats().RedisHits
		var actual []string
		for _, key := range keys {
			value, err := c.Get(ctx, key)
			if errors.Is(err, levee.ErrNotFound) {
				value, err = notFound, nil
			}
			require.NoError(c.t, err)
			actual = append(actual, value)
		}
		require.Equal(c.t, expected, strings.Join(actual, " "))
		if c.Stats().RedisHits-before < uint64(len(keys)) {
			return errors.New("some keys were misses")
		}
		return nil
	})
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
