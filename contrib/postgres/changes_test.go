package postgres_test

import (
	"context"
	"crypto/rand"
	"errors"
	"iter"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/contrib/postgres"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/loader"
)

func TestEveryChangeTypeInvalidates(t *testing.T) {
	fx := newFixture(t, usersSchema)
	users := fx.newCacheByID("users")
	f := fx.startFollower(postgres.Rows("users", users.Cache))
	users.assertValues("ann bob - -", 1, 2, 3, 4)

	fx.execAndWait(`INSERT INTO users VALUES (3, 'cy')`)
	users.assertValues("ann bob cy -", 1, 2, 3, 4)
	fx.execAndWait(`UPDATE users SET name = 'al' WHERE id = 1`)
	users.assertValues("al bob cy -", 1, 2, 3, 4)
	fx.execAndWait(`UPDATE users SET id = 4 WHERE id = 2`)
	users.assertValues("al - cy bob", 1, 2, 3, 4)
	fx.execAndWait(`BEGIN; UPDATE users SET name = 'x'; ROLLBACK; BEGIN; SAVEPOINT s; DELETE FROM users WHERE id = 3; COMMIT`)
	users.assertValues("al - - bob", 1, 2, 3, 4)
	assert.EqualValues(t, 5, f.Stats().Rows)
	assert.EqualValues(t, 1, f.Stats().Clears, "only slot creation may clear a cache")

	fx.execAndWait(`TRUNCATE users; INSERT INTO users VALUES (2, 'di')`)
	users.assertValues("- di - -", 1, 2, 3, 4)
}

func TestInsertUpdatesBloomFilter(t *testing.T) {
	fx := newFixture(t, usersSchema)
	users := fx.newCacheByID("users", func(cfg *levee.Config[int64, string]) {
		cfg.Guards = append(cfg.Guards, guard.Bloom(guard.BloomConfig[int64]{
			Capacity: 1000,
			Keys: func(context.Context) iter.Seq2[int64, error] {
				return func(yield func(int64, error) bool) { yield(1, nil) }
			},
		}))
	})
	fx.startFollower(postgres.Rows("users", users.Cache))
	fx.waitUntil("the filter to reject the key", func() bool {
		_, _ = users.Get(t.Context(), int64(1000+users.Stats().Loads))
		return users.Stats().Bloom.Rejections > 0
	})
	fx.execAndWait(`INSERT INTO users VALUES (3, 'cy')`)
	users.assertValues("cy", 3)
}

// assertKeyIsInvalidated follows a table whose only row has key.
func assertKeyIsInvalidated[K comparable](t *testing.T, definition, values, where string, key K, args func(K) []any) {
	fx := newFixture(t, `CREATE DOMAIN serial_no AS int; CREATE TYPE color AS ENUM ('red');
		CREATE TABLE t (name text, `+definition+`); INSERT INTO t VALUES ('old', `+values+`);
		DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET DateStyle = German; ALTER DATABASE %1$I SET bytea_output = escape', current_database()); END $$`)
	c := newCache(fx, "t", "SELECT name FROM t WHERE "+where, args)
	f := fx.startFollower(postgres.Rows("t", c.Cache))
	c.assertValues("old", key)
	fx.execAndWait(`UPDATE t SET name = 'new'`)
	c.assertValues("new", key)
	fx.execAndWait(`DELETE FROM t`)
	c.assertValues(notFound, key)
	assert.EqualValues(t, 1, f.Stats().Clears, "only slot creation may clear a cache")
}

func TestKeyTypes(t *testing.T) {
	t.Parallel()
	t.Run("text", func(t *testing.T) {
		const key = `é "a",'b' {\}`
		assertKeyIsInvalidated(t, `id text PRIMARY KEY`, `$$`+key+`$$`, `id = $1`, key, nil)
	})
	t.Run("empty text", func(t *testing.T) { assertKeyIsInvalidated(t, `id text PRIMARY KEY`, `''`, `id = $1`, "", nil) })
	t.Run("text stored out of line", func(t *testing.T) {
		var key string // long and incompressible, so that it is TOASTed
		for len(key) < 2400 {
			key += rand.Text()
		}
		assertKeyIsInvalidated(t, `id text PRIMARY KEY`, "'"+key+"'", `id = $1`, key, nil)
	})
	t.Run("domain", func(t *testing.T) {
		type serial uint32
		assertKeyIsInvalidated(t, `id serial_no PRIMARY KEY`, `7`, `id = $1::int`, serial(7), nil)
	})
	t.Run("enum", func(t *testing.T) {
		assertKeyIsInvalidated(t, `id color PRIMARY KEY`, `'red'`, `id::text = $1`, "red", nil)
	})
	const uuid = `'01000000-0000-0000-0000-0000000000ff'`
	t.Run("UUID", func(t *testing.T) {
		assertKeyIsInvalidated(t, `id uuid PRIMARY KEY`, uuid, `id = $1`, [16]byte{0: 1, 15: 255}, nil)
	})
	t.Run("pgtype.UUID", func(t *testing.T) {
		assertKeyIsInvalidated(t, `id uuid PRIMARY KEY`, uuid, `id = $1`, pgtype.UUID{Bytes: [16]byte{0: 1, 15: 255}, Valid: true}, nil)
	})
	t.Run("composite in another order", func(t *testing.T) {
		type key struct{ id, org int64 }
		assertKeyIsInvalidated(t, `org_no int, id int, PRIMARY KEY (org_no, id) INCLUDE (name)`, `1, 2`, `(org_no, id) = ($1, $2)`,
			key{id: 2, org: 1}, func(k key) []any { return []any{k.org, k.id} })
	})
	t.Run("with a time", func(t *testing.T) {
		type key struct {
			Sensor string
			At     time.Time
		}
		instant := time.Date(2024, 2, 3, 4, 5, 6, 7000, time.FixedZone("", 3600))
		assertKeyIsInvalidated(t, `sensor text, at timestamptz, PRIMARY KEY (sensor, at)`, `'a', '2024-02-03 03:05:06.000007Z'`, `(sensor, at) = ($1, $2)`,
			key{"a", instant}, func(k key) []any { return []any{k.Sensor, k.At} })
	})
}

func TestNonPrimaryKeyColumn(t *testing.T) {
	fx := newFixture(t, `CREATE TABLE users (id int PRIMARY KEY, "Mail" text NOT NULL CONSTRAINT mail UNIQUE, name text);
		ALTER TABLE users REPLICA IDENTITY USING INDEX mail; INSERT INTO users VALUES (1, 'a@x', 'ann')`)
	users := newCache[string](fx, "user", `SELECT name FROM users WHERE "Mail" = $1`, nil)
	fx.startFollower(postgres.Rows("USERS", users.Cache, `"Mail"`))
	users.assertValues("ann -", "a@x", "b@x")
	fx.execAndWait(`UPDATE users SET "Mail" = 'b@x'`)
	users.assertValues("- ann", "a@x", "b@x")
}

func TestQuotedNames(t *testing.T) {
	const table = `"My Schema"."us""er.s'; --"`
	fx := newFixture(t, `CREATE SCHEMA "My Schema"; CREATE TABLE `+table+` ("I d" int PRIMARY KEY, name text)`)
	users := newCache[int](fx, "user", `SELECT name FROM `+table+` WHERE "I d" = $1`, nil)
	fx.startFollower(postgres.Rows(table, users.Cache, "I d"))
	users.assertValues(notFound, 1)
	fx.execAndWait(`INSERT INTO ` + table + ` VALUES (1, 'ann')`)
	users.assertValues("ann", 1)
}

func TestPartitions(t *testing.T) {
	fx := newFixture(t, `
		CREATE TABLE users (id bigint PRIMARY KEY, name text) PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF users FOR VALUES FROM (0) TO (10);
		CREATE TABLE mid PARTITION OF users FOR VALUES FROM (10) TO (20) PARTITION BY RANGE (id);
		CREATE TABLE reordered (name text, id bigint NOT NULL);
		ALTER TABLE mid ATTACH PARTITION reordered DEFAULT;
		INSERT INTO users VALUES (1, 'ann'), (2, 'bob')`)
	users := fx.newCacheByID("users")
	f := fx.startFollower(postgres.Rows("users", users.Cache))
	users.assertValues("ann bob - -", 1, 2, 11, 21)

	fx.execAndWait(`UPDATE users SET id = 11 WHERE id = 1`)
	users.assertValues("- bob ann -", 1, 2, 11, 21)
	fx.execAndWait(`CREATE TABLE high PARTITION OF users FOR VALUES FROM (20) TO (30); INSERT INTO users VALUES (21, 'cy')`)
	users.assertValues("- bob ann cy", 1, 2, 11, 21)
	assert.EqualValues(t, 1, f.Stats().Clears, "only slot creation may clear a cache")
	fx.execAndWait(`TRUNCATE low`)
	users.assertValues("- - ann cy", 1, 2, 11, 21)

	require.NoError(t, f.Close(t.Context()))
	fx.exec(`DELETE FROM users WHERE id = 21; DROP TABLE high`)
	fx.startFollower(postgres.Rows("users", users.Cache))
	fx.waitForReplication()
	users.assertValues("ann -", 11, 21)
}

func TestTableInheritance(t *testing.T) {
	fx := newFixture(t, usersSchema+`CREATE TABLE admins (PRIMARY KEY (id)) INHERITS (users)`)
	users := fx.newCacheByID("users")
	fx.startFollower(postgres.Rows("users", users.Cache))
	users.assertValues(notFound, 3)
	fx.execAndWait(`INSERT INTO admins VALUES (3, 'cy')`)
	users.assertValues("cy", 3)
}

func TestChildTable(t *testing.T) {
	fx := newFixture(t, `CREATE TABLE items (id int PRIMARY KEY, order_id bigint, name text);
		ALTER TABLE items REPLICA IDENTITY FULL; INSERT INTO items VALUES (1, 10, 'tea'), (2, NULL, 'jam')`)
	orders := newCache[int64](fx, "order", `SELECT string_agg(name, '+' ORDER BY id) FROM items WHERE order_id = $1 HAVING count(*) > 0`, nil)
	f := fx.startFollower(postgres.Rows("items", orders.Cache, "order_id"))
	orders.assertValues("tea -", 10, 20)
	fx.execAndWait(`UPDATE items SET order_id = 20`)
	orders.assertValues("- tea+jam", 10, 20)
	assert.EqualValues(t, 1, f.Stats().Clears, "only slot creation may clear a cache")
}

func TestTagsAndMultipleCachesPerTable(t *testing.T) {
	fx := newFixture(t, usersSchema+`ALTER TABLE users REPLICA IDENTITY FULL`)
	users := fx.newCacheByID("users")
	counts := newCache(fx, "count", `SELECT count(*)::text FROM users WHERE name = split_part($1, '/', 1)`, nil, func(cfg *levee.Config[string, string]) {
		cfg.Tags = func(key, _ string) []string { return strings.Split(key, "/")[:1] }
	})
	fx.startFollower(postgres.Rows("users", users.Cache), postgres.Func("users", counts.Cache, counts.InvalidateTags, "name"))
	counts.assertValues("1 1 1", "ann/1", "ann/2", "bob/1")
	users.assertValues("bob", 2)
	fx.execAndWait(`UPDATE users SET name = 'ann' WHERE id = 2`)
	counts.assertValues("2 2 0", "ann/1", "ann/2", "bob/1")
	users.assertValues("ann", 2)
}

func TestIndex(t *testing.T) {
	fx := newFixture(t, usersSchema)
	users := fx.newCacheByID("users")
	byName, err := levee.NewIndex(users.Cache, levee.IndexConfig[string, int64, string]{
		Name: "name", Of: func(name string) string { return name },
		Load: func(ctx context.Context, name string) (id int64, _ string, err error) {
			err = fx.db.QueryRow(ctx, `SELECT id FROM users WHERE name = $1`, name).Scan(&id)
			return id, name, err
		},
	})
	require.NoError(t, err)
	fx.startFollower(postgres.Rows("users", users.Cache))
	findNames := func() (names []string) {
		for _, name := range []string{"ann", "al", "cy"} {
			_, err := byName.Get(t.Context(), name)
			if !errors.Is(err, levee.ErrNotFound) {
				require.NoError(t, err)
				names = append(names, name)
			}
		}
		return names
	}
	assertNames := func(expected ...string) {
		fx.waitUntil("the lookups to be cached", func() bool {
			before := fx.db.Stat().AcquireCount()
			require.Equal(t, expected, findNames())
			return fx.db.Stat().AcquireCount() == before
		})
	}
	assertNames("ann")
	fx.execAndWait(`UPDATE users SET name = 'al' WHERE id = 1`)
	assertNames("al")
	fx.execAndWait(`INSERT INTO users VALUES (3, 'cy')`)
	assertNames("al", "cy")
}

func TestScopes(t *testing.T) {
	fx := newFixture(t, `CREATE TABLE users (tenant text, id bigint, name text, PRIMARY KEY (tenant, id));
		INSERT INTO users VALUES ('a', 1, 'ann'), ('b', 1, 'bob')`)
	scope := levee.Scope{
		Of: func(ctx context.Context) string {
			tenant, _ := ctx.Value(tenantKey{}).(string)
			return tenant
		},
		With: func(ctx context.Context, tenant string) context.Context {
			return context.WithValue(ctx, tenantKey{}, tenant)
		},
	}
	users := fx.newCacheByID("users", func(cfg *levee.Config[int64, string]) {
		cfg.Scope = scope
		cfg.Read = levee.ReadThrough(loader.Func(func(ctx context.Context, id int64) (name string, err error) {
			err = fx.db.QueryRow(ctx, `SELECT name FROM users WHERE (tenant, id) = ($1, $2)`, scope.Of(ctx), id).Scan(&name)
			return name, err
		}))
	})
	assert.Contains(t, fx.requireFollowError(fx.newConfig(postgres.Rows("users", users.Cache, "id"))), "has a Scope")

	type row struct {
		Tenant string
		ID     int64
	}
	f := fx.startFollower(postgres.Func("users", users.Cache, func(ctx context.Context, rows ...row) (err error) {
		for _, r := range rows {
			err = errors.Join(err, users.Invalidate(scope.With(ctx, r.Tenant), r.ID))
		}
		return err
	}))
	assertNames := func(a, b string) {
		users.assertValuesIn(scope.With(t.Context(), "a"), a, 1)
		users.assertValuesIn(scope.With(t.Context(), "b"), b, 1)
	}
	assertNames("ann", "bob")
	fx.execAndWait(`UPDATE users SET name = 'al' WHERE tenant = 'a'`)
	assertNames("al", "bob")
	assert.EqualValues(t, 1, f.Stats().Clears, "only slot creation may clear a cache")
	fx.execAndWait(`TRUNCATE users`)
	assertNames(notFound, notFound)
}

func TestFailingFuncClearsTheCache(t *testing.T) {
	fx := newFixture(t, usersSchema)
	users := fx.newCacheByID("users")
	failures := []func() error{
		func() error { return errors.New("no") },
		func() error { panic("no") },
		func() error { runtime.Goexit(); return nil },
	}
	var callCount atomic.Int64
	fx.startFollower(postgres.Func("users", users.Cache, func(context.Context, ...int64) error { return failures[callCount.Add(1)-1]() }))
	users.assertValues("ann", 1)
	for _, name := range []string{"error", "panic", "exit"} {
		fx.execAndWait(`UPDATE users SET name = $1 WHERE id = 1`, name)
		users.assertValues(name, 1)
	}
	assert.Equal(t, 1, strings.Count(fx.logs.String(), "row invalidation failed; clearing the cache"))
}

func TestInvalidKeyDoesNotStopStream(t *testing.T) {
	fx := newFixture(t, usersSchema+`CREATE TABLE pages (url text, name text); ALTER TABLE pages REPLICA IDENTITY FULL`)
	users := newCache[int16](fx, "user", `SELECT name FROM users WHERE id = $1`, nil)
	pages := newCache[string](fx, "page", `SELECT name FROM pages WHERE url = $1`, nil)
	f := fx.startFollower(postgres.Rows("users", users.Cache), postgres.Rows("pages", pages.Cache, "url"))
	users.assertValues(notFound, 3)
	pages.assertValues(notFound, "/")

	fx.execAndWait(`INSERT INTO pages VALUES (repeat('x', 20000), 'too long'), ('/', 'home')`)
	pages.assertValues("home", "/")
	assert.EqualValues(t, 2, f.Stats().Clears, "only slot creation may clear a cache")

	fx.execAndWait(`INSERT INTO users VALUES (987654321, 'too big'), (3, 'cy')`)
	users.assertValues("cy", 3)
	assert.Contains(t, fx.logs.String(), "(bigint) into int16")
	assert.NotContains(t, fx.logs.String(), "987654321")
}
