package integration

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/loader"
)

// testTimeout bounds waits for events that must occur.
const testTimeout = 2 * time.Minute

type change = levee.Change[int64, int64]

// The schema and the upsert are those of docs/write-behind.md.
const (
	schema = `CREATE TABLE scores (
    id      bigint PRIMARY KEY,
    points  bigint NOT NULL CHECK (points >= 0),
    deleted boolean NOT NULL,
    version bigint NOT NULL
)`
	upsert = `INSERT INTO scores (id, points, deleted, version)
SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::boolean[], $4::bigint[])
ON CONFLICT (id) DO UPDATE
SET points = excluded.points, deleted = excluded.deleted, version = excluded.version
WHERE scores.version < excluded.version`
)

type table struct{ *pgxpool.Pool }

func (db table) write(ctx context.Context, changes []change) error {
	var ids, points, versions []int64
	var deleted []bool
	for _, c := range changes {
		ids, points = append(ids, c.Key), append(points, c.Value)
		deleted, versions = append(deleted, c.Deleted), append(versions, c.Version)
	}
	_, err := db.Exec(ctx, upsert, ids, points, deleted, versions)
	return err
}

// writeOrReject is write, but wraps an integrity violation in levee.ErrRejected.
func (db table) writeOrReject(ctx context.Context, changes []change) error {
	err := db.write(ctx, changes)
	if pg, ok := errors.AsType[*pgconn.PgError](err); ok && strings.HasPrefix(pg.Code, "23") {
		return fmt.Errorf("%w: %w", levee.ErrRejected, err)
	}
	return err
}

func (db table) load(ctx context.Context, id int64) (points int64, err error) {
	err = db.QueryRow(ctx, `SELECT points FROM scores WHERE id = $1 AND NOT deleted`, id).Scan(&points)
	return points, err
}

// readRows returns the points of each row that is not deleted.
func (db table) readRows(t *testing.T) map[int64]int64 {
	t.Helper()
	db.Reset() // connections may predate a restart
	rows, _ := db.Query(t.Context(), `SELECT id, points FROM scores WHERE NOT deleted`)
	all := map[int64]int64{}
	var id, points int64
	_, err := pgx.ForEachRow(rows, []any{&id, &points}, func() error {
		all[id] = points
		return nil
	})
	require.NoError(t, err)
	return all
}

func newCache(client redis.UniversalClient, db table, write func(context.Context, []change) error, cfg levee.WriteBehindConfig) (*levee.Cache[int64, int64], error) {
	return levee.New(levee.Config[int64, int64]{
		Name: "score", Redis: client, TTL: time.Hour, NotFound: pgx.ErrNoRows, RedisTimeout: 5 * time.Second,
		Read:   levee.ReadThrough(loader.Func(db.load)),
		Write:  levee.WriteBehind(write, cfg),
		Logger: slog.New(slog.DiscardHandler),
	})
}

// A fixture is a durable Redis and a database with an empty table.
type fixture struct {
	redis    *testenv.Server
	postgres *testenv.Postgres
	db       table
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{redis: testenv.StartRedis(t, "--appendonly", "yes", "--appendfsync", "always"), postgres: testenv.StartPostgres(t)}
	pool, err := pgxpool.New(t.Context(), f.postgres.URL)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	_, err = pool.Exec(t.Context(), schema)
	require.NoError(t, err)
	f.db = table{pool}
	return f
}

func (f *fixture) openCache(t *testing.T, write func(context.Context, []change) error) *levee.Cache[int64, int64] {
	cache, err := newCache(f.redis.Client(), f.db, write, levee.WriteBehindConfig{})
	require.NoError(t, err)
	t.Cleanup(func() { _ = cache.Close(t.Context()) })
	return cache
}

func drainQueue(t *testing.T, cache *levee.Cache[int64, int64]) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	require.NoError(t, cache.Drain(ctx))
}

func listFailed(t *testing.T, cache *levee.Cache[int64, int64]) (list []levee.FailedChange[int64, int64]) {
	t.Helper()
	for failedChange, err := range cache.Failed(t.Context()) {
		require.NoError(t, err)
		list = append(list, failedChange)
	}
	return list
}

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, testTimeout, time.Millisecond, "waiting for %s", description)
}
