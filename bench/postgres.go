package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
)

const (
	tableRowCount = 1_000_000

	createUsers = `CREATE TABLE users (
		id bigint NOT NULL, name text, email text, bio text, roles text[], active boolean, balance bigint,
		revision bigint, created_at timestamptz, updated_at timestamptz, version bigint NOT NULL DEFAULT 0)`
	userColumns = `id, name, email, bio, roles, active, balance, revision, created_at, updated_at`

	// A revision never decreases, so a read that returns a lower one than was saved is stale.
	updateUser = `UPDATE users SET name = $2, balance = $3, revision = greatest(revision, $4)
		WHERE id = $1 RETURNING ` + userColumns
	updateUsers = `UPDATE users u SET name = c.name, balance = c.balance, revision = greatest(u.revision, c.revision), version = c.version
		FROM unnest($1::bigint[], $2::text[], $3::bigint[], $4::bigint[], $5::bigint[]) AS c (id, name, balance, revision, version)
		WHERE u.id = c.id AND u.version < c.version`
)

// A database is a source of users in PostgreSQL, with its default durability.
type database struct {
	pool       *pgxpool.Pool
	url        string
	statements *atomic.Int64
}

func startDatabase(t testenv.TB, rowCount int) *database {
	ctx := context.Background()
	// The table fits in memory, no checkpoint runs during an iteration, and pgx's default
	// of four connections does not throttle the implementations that query most.
	server := testenv.StartPostgres(t, "shared_buffers=1GB", "max_wal_size=8GB", "checkpoint_timeout=1h", "autovacuum=off")
	pool := mustValue(pgxpool.New(ctx, server.URL+"&pool_max_conns=32&pool_min_conns=32"))
	t.Cleanup(pool.Close)

	mustValue(pool.Exec(ctx, createUsers))
	columns := strings.Split(userColumns, ", ")
	mustValue(pool.CopyFrom(ctx, pgx.Identifier{"users"}, columns, pgx.CopyFromSlice(rowCount, func(i int) ([]any, error) {
		u := users.value(i)
		return u.fieldPointers(), nil
	})))
	for _, statement := range []string{"ALTER TABLE users ADD PRIMARY KEY (id)", "VACUUM ANALYZE users"} {
		mustValue(pool.Exec(ctx, statement))
	}
	return &database{pool: pool, url: server.URL, statements: new(atomic.Int64)}
}

// withLatency returns a client of the database with its own pool and a 1 ms RTT.
func (d *database) withLatency(s *scope, poolSize int) *database {
	address := mustValue(url.Parse(d.url))
	address.Host = testenv.StartLatencyProxy(s, address.Host, time.Millisecond)
	pool := mustValue(pgxpool.New(s.ctx, fmt.Sprintf("%s&pool_max_conns=%d&pool_min_conns=%[2]d", address, poolSize)))
	s.Cleanup(pool.Close)
	for _, conn := range makeSlice(poolSize, func(int) *pgxpool.Conn { return mustValue(pool.Acquire(s.ctx)) }) {
		conn.Release()
	}
	return &database{pool: pool, statements: d.statements}
}

// fieldPointers returns pointers in the order of userColumns.
func (u *user) fieldPointers() []any {
	return []any{&u.ID, &u.Name, &u.Email, &u.Bio, &u.Roles, &u.Active, &u.Balance, &u.Revision, &u.CreatedAt, &u.UpdatedAt}
}

func (d *database) queryUser(ctx context.Context, sql string, args ...any) (u user, err error) {
	d.statements.Add(1)
	if err = d.pool.QueryRow(ctx, sql, args...).Scan(u.fieldPointers()...); errors.Is(err, pgx.ErrNoRows) {
		err = errNotFound
	}
	return u, err
}

func (d *database) Load(ctx context.Context, i int) (user, error) {
	return d.queryUser(ctx, `SELECT `+userColumns+` FROM users WHERE id = $1`, recordID(i))
}

func (d *database) Save(ctx context.Context, i int, u user) (user, error) {
	return d.queryUser(ctx, updateUser, recordID(i), u.Name, u.Balance, u.Revision)
}

func (d *database) LoadMany(ctx context.Context, indexes []int, found func(int, user)) error {
	d.statements.Add(1)
	ids := makeSlice(len(indexes), func(n int) int64 { return recordID(indexes[n]) })
	rows, err := d.pool.Query(ctx, `SELECT `+userColumns+` FROM users WHERE id = ANY($1)`, ids)
	if err != nil {
		return err
	}
	var u user
	_, err = pgx.ForEachRow(rows, u.fieldPointers(), func() error {
		found(intKeys.index(u.ID), u)
		u = user{}
		return nil
	})
	return err
}

func (d *database) SaveMany(ctx context.Context, changes []levee.Change[int, user]) error {
	d.statements.Add(1)
	var names []string
	var ids, balances, revisions, versions []int64
	for _, c := range changes {
		ids, names, balances = append(ids, recordID(c.Key)), append(names, c.Value.Name), append(balances, c.Value.Balance)
		revisions, versions = append(revisions, c.Value.Revision), append(versions, c.Version)
	}
	_, err := d.pool.Exec(ctx, updateUsers, ids, names, balances, revisions, versions)
	return err
}

// expectWrittenSince fails the case unless every record in ids, which must be distinct,
// was written at or after since.
func (d *database) expectWrittenSince(s *scope, ids []int64, since time.Time) {
	var count int
	must(d.pool.QueryRow(s.ctx, `SELECT count(*) FROM users WHERE id = ANY($1) AND revision >= $2`, ids, since.UnixMicro()).Scan(&count))
	if count != len(ids) {
		s.Fatalf("%d of %d saved records reached PostgreSQL", count, len(ids))
	}
}
