package postgres_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/contrib/postgres"
	"github.com/levee-cache/levee/internal/testenv"
)

// requireFollowError requires Follow to fail, and returns its error message.
func (fx *fixture) requireFollowError(cfg postgres.Config) string {
	fx.t.Helper()
	f, err := postgres.Follow(fx.t.Context(), cfg)
	if err == nil {
		_ = f.Close(fx.t.Context())
	}
	require.Error(fx.t, err)
	return err.Error()
}

func TestInvalidConfigErrorNamesField(t *testing.T) {
	fx := newFixture(t, usersSchema)
	for expected, edit := range map[string]func(*postgres.Config){
		`Config.Name: must be 1 to 50 lower-case letters, digits and "_", got ""`:      func(cfg *postgres.Config) { cfg.Name = "" },
		`Config.Name: must be 1 to 50 lower-case letters, digits and "_", got "a'; b"`: func(cfg *postgres.Config) { cfg.Name = "a'; b" },

		"Config.URL: must not be empty":    func(cfg *postgres.Config) { cfg.URL = "" },
		"Config.URL: cannot":               func(cfg *postgres.Config) { cfg.URL = "postgres://u:secret@127.0.0.1:port" },
		"Config.Tables: must not be empty": func(cfg *postgres.Config) { cfg.Tables = nil },
		"Config.Tables[0]":                 func(cfg *postgres.Config) { cfg.Tables[0] = postgres.Table{} },
		"must not be nil":                  func(cfg *postgres.Config) { cfg.Tables[0] = postgres.Rows[int, int]("users", nil) },
	} {
		cfg := fx.newConfig(postgres.Rows("users", fx.newCacheByID("users").Cache))
		edit(&cfg)
		message := fx.requireFollowError(cfg)
		assert.Contains(t, message, expected)
		assert.NotContains(t, message, "secret")
	}
}

func TestUnsupportedTableIsRejectedWithoutSideEffects(t *testing.T) {
	fx := newFixture(t, usersSchema+`
		CREATE TABLE no_identity (id bigint);
		CREATE TABLE deferred (id bigint PRIMARY KEY DEFERRABLE);
		CREATE TABLE identity_nothing (id bigint PRIMARY KEY); ALTER TABLE identity_nothing REPLICA IDENTITY NOTHING;
		CREATE TABLE keyless (id bigint); ALTER TABLE keyless REPLICA IDENTITY FULL;
		CREATE TABLE partitioned (id bigint) PARTITION BY RANGE (id); ALTER TABLE partitioned REPLICA IDENTITY FULL;
		CREATE TABLE parent (id bigint PRIMARY KEY); CREATE TABLE child () INHERITS (parent);
		CREATE UNLOGGED TABLE unlogged (id bigint PRIMARY KEY);
		CREATE VIEW users_view AS TABLE users;
		CREATE TABLE pair (a int, b int, PRIMARY KEY (a, b));
		CREATE TABLE tokens (id uuid PRIMARY KEY, twice int GENERATED ALWAYS AS (2) STORED)`)
	c := fx.newCacheByID("users").Cache
	for _, test := range []struct{ table, column, expected string }{
		{"missing", "", "no such table"},
		{"a b", "", "Config.Tables: a b"},
		{"no_identity", "id", "ALTER TABLE public.no_identity REPLICA IDENTITY FULL"},
		{"deferred", "", "updates would fail"},
		{"identity_nothing", "", "updates would fail"},
		{"keyless", "", "specify the key columns"},
		{"partitioned", "id", "add a primary key to the table"},
		{"parent", "", "ALTER TABLE public.child REPLICA IDENTITY FULL"},
		{"unlogged", "", "follow ordinary tables"},
		{"users_view", "id", "follow ordinary tables"},
		{"users", "nam", `no column "nam"`},
		{"users", "name", `old value of column "name": run ALTER TABLE public.users REPLICA IDENTITY FULL`},
		{"pair", "", "the columns are [a b]"},
		{"tokens", "", `cannot scan column "id" (uuid) into int64`},
		{"tokens", "twice", "generated column"},
	} {
		cfg := fx.newConfig(postgres.Rows("users", c), postgres.Rows(test.table, c, strings.Fields(test.column)...))
		assert.Contains(t, fx.requireFollowError(cfg), test.expected, test.table)
	}
	assert.Empty(t, fx.listReplicationObjects())
}

// From PostgreSQL 18, publishing such a table makes its updates fail.
func TestGeneratedColumnInReplicaIdentity(t *testing.T) {
	fx := newFixture(t, usersSchema+`ALTER TABLE users ADD twice int GENERATED ALWAYS AS (2 * id) STORED, REPLICA IDENTITY FULL`)
	users := fx.newCacheByID("users")
	if fx.queryText(`current_setting('server_version_num')::int >= 180000`) == "true" {
		assert.Contains(t, fx.requireFollowError(fx.newConfig(postgres.Rows("users", users.Cache))), "updates would fail")
		return
	}
	fx.startFollower(postgres.Rows("users", users.Cache))
	users.assertValues("ann", 1)
	fx.execAndWait(`UPDATE users SET name = 'al'`)
	users.assertValues("al", 1)
}

func TestMisconfiguredServerErrorNamesSetting(t *testing.T) {
	t.Parallel()
	fx := newFixtureOn(t, testenv.StartPostgres(t, "fsync=off", "synchronous_commit=local"), usersSchema)
	cfg := fx.newConfig(postgres.Rows("users", fx.newCacheByID("users").Cache))
	message := fx.requireFollowError(cfg)
	assert.Contains(t, message, "wal_level is replica")
	assert.Contains(t, message, "max_slot_wal_keep_size is -1")

	applySettings := func(settings ...string) {
		for _, setting := range settings {
			fx.exec("ALTER SYSTEM SET " + setting)
		}
		fx.restartPostgres()
	}
	applySettings("wal_level = logical", "max_slot_wal_keep_size = '1GB'", "synchronous_standby_names = 'ANY 1 (a, *)'")
	assert.Contains(t, fx.requireFollowError(cfg), "synchronous_standby_names")
	assert.Empty(t, fx.listReplicationObjects())
	applySettings("synchronous_standby_names = ''", "max_replication_slots = 1")
	assert.Contains(t, fx.requireFollowError(cfg), "max_replication_slots")
	assert.NotContains(t, fx.listReplicationObjects(), "slot")
}

func TestPrivilegeErrorSuggestsValidSQL(t *testing.T) {
	fx := newFixture(t, usersSchema+`CREATE TABLE pets (LIKE users INCLUDING ALL)`)
	fx.exec(`CREATE ROLE "Role_` + fx.name + `" LOGIN`)
	users, pets := fx.newCacheByID("users"), fx.newCacheByID("pets")
	var cfg postgres.Config
	for _, table := range []postgres.Table{postgres.Rows("users", users.Cache), postgres.Rows("pets", pets.Cache)} {
		cfg = fx.newConfig(append(cfg.Tables, table)...)
		cfg.URL = strings.Replace(cfg.URL, "postgres@", "Role_"+fx.name+"@", 1)
		_, sql, found := strings.Cut(fx.requireFollowError(cfg), "administrator run:\n")
		require.True(t, found)
		fx.exec(sql)
		fx.startFollowerWith(cfg)
	}
	users.assertValues("ann", 1)
	pets.assertValues(notFound, 1)
	fx.execAndWait(`UPDATE users SET name = 'al'; INSERT INTO pets VALUES (1, 'rex')`)
	users.assertValues("al", 1)
	pets.assertValues("rex", 1)
}

func TestFilteredPublicationIsRejected(t *testing.T) {
	fx := newFixture(t, usersSchema)
	fx.exec(`CREATE PUBLICATION ` + fx.slotName() + ` FOR TABLE users WITH (publish = 'insert')`)
	assert.Contains(t, fx.requireFollowError(fx.newConfig(postgres.Rows("users", fx.newCacheByID("users").Cache))), "omit changes")
}

func TestSlotOfAnotherDatabaseIsRejected(t *testing.T) {
	fx := newFixture(t, usersSchema)
	fx.startFollower(postgres.Rows("users", fx.newCacheByID("users").Cache))
	other := newFixtureOn(t, fx.server, usersSchema)
	cfg := other.newConfig(postgres.Rows("users", other.newCacheByID("users").Cache))
	cfg.Name = fx.name
	assert.Contains(t, other.requireFollowError(cfg), "Config.Name")
	require.NoError(t, postgres.Remove(t.Context(), cfg))
	assert.Contains(t, fx.listReplicationObjects(), "slot")
}

func TestConcurrentStartAndRemove(t *testing.T) {
	fx := newFixture(t, usersSchema)
	users := fx.newCacheByID("users")
	users.assertValues("ann", 1)
	fx.exec(`UPDATE users SET name = 'al'`)

	followers := make([]*postgres.Follower, 5)
	var started sync.WaitGroup
	for i := range followers {
		started.Go(func() { followers[i] = fx.startFollower(postgres.Rows("users", users.Cache)) })
	}
	started.Wait()
	users.assertValues("al", 1)
	fx.execAndWait(`UPDATE users SET name = 'amy'`)
	var leaders, clears uint64
	for _, f := range followers {
		clears += f.Stats().Clears
		if f.Stats().Leading {
			leaders++
		}
	}
	assert.EqualValues(t, 1, leaders)
	assert.EqualValues(t, 1, clears)

	assert.ErrorContains(t, postgres.Remove(t.Context(), fx.newConfig()), "close every instance")
	assert.Equal(t, "slot "+fx.slotName()+", publication "+fx.slotName(), fx.listReplicationObjects())
	for _, f := range followers {
		require.NoError(t, f.Close(t.Context()))
	}
	require.NoError(t, postgres.Remove(t.Context(), fx.newConfig()))
	require.NoError(t, postgres.Remove(t.Context(), fx.newConfig()))
	assert.Empty(t, fx.listReplicationObjects())
}

func TestFollowWaitsForInProgressWriters(t *testing.T) {
	fx := newDedicatedFixture(t, usersSchema+`CREATE TABLE pets (LIKE users INCLUDING ALL); INSERT INTO pets VALUES (1, 'ann')`)
	var tables []postgres.Table
	// The first table creates the slot, and the second is added to the existing publication.
	for _, name := range []string{"users", "pets"} {
		c := fx.newCacheByID(name)
		tables = append(tables, postgres.Rows(name, c.Cache))
		tx, err := fx.db.Begin(t.Context())
		require.NoError(t, err)
		_, err = tx.Exec(t.Context(), `UPDATE `+name+` SET name = 'al'`)
		require.NoError(t, err)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		_, err = postgres.Follow(ctx, fx.newConfig(tables...))
		cancel()
		if !assert.ErrorIs(t, err, context.DeadlineExceeded) {
			require.NoError(t, tx.Rollback(t.Context()))
			return
		}
		c.assertValues("ann", 1)
		require.NoError(t, tx.Commit(t.Context()))

		require.NoError(t, fx.startFollower(tables...).Close(t.Context()))
		c.assertValues("al", 1)
	}
}

func TestDeployAddsAndRemovesTables(t *testing.T) {
	fx := newFixture(t, usersSchema+`CREATE TABLE pets (LIKE users INCLUDING ALL)`)
	users, pets := fx.newCacheByID("users"), fx.newCacheByID("pets")
	upperNames := newCache[int64](fx, "upper_name", `SELECT upper(name) FROM users WHERE id = $1`, nil)
	v1 := []postgres.Table{postgres.Rows("users", users.Cache)}
	v2 := []postgres.Table{v1[0], postgres.Rows("pets", pets.Cache)}
	v3 := []postgres.Table{v2[0], v2[1], postgres.Rows("users", upperNames.Cache)}
	first := fx.startFollower(v1...)
	fx.waitForReplication()

	second := fx.startFollower(v2...)
	pets.assertValues(notFound, 1)
	fx.execAndWait(`INSERT INTO pets VALUES (1, 'rex')`)
	pets.assertValues("rex", 1)
	assert.EqualValues(t, 1, second.Stats().Clears, "only the new table's cache may be cleared")

	third := fx.startFollower(v3...)
	upperNames.assertValues("ANN", 1)
	fx.execAndWait(`UPDATE users SET name = 'al'`)
	upperNames.assertValues("AL", 1)

	// The deploy is rolled back.
	require.NoError(t, third.Close(t.Context()))
	require.NoError(t, second.Close(t.Context()))
	users.assertValues("al", 1)
	fx.execAndWait(`UPDATE users SET name = 'amy'; DELETE FROM pets`)
	users.assertValues("amy", 1)
	assert.True(t, first.Stats().Leading)
	fx.waitUntil("the table to be unpublished", func() bool { return fx.listPublishedTables() == "users" })
}

func TestReconnectedInstanceClearsSkippedCaches(t *testing.T) {
	fx := newFixture(t, usersSchema)
	users := fx.newCacheByID("users")
	upperNames := newCache[int64](fx, "upper_name", `SELECT upper(name) FROM users WHERE id = $1`, nil)
	fx.startFollower(postgres.Rows("users", users.Cache))
	role := "role_" + fx.name
	fx.exec(`CREATE ROLE ` + role + ` LOGIN SUPERUSER`)
	cfg := fx.newConfig(postgres.Rows("users", users.Cache), postgres.Rows("users", upperNames.Cache))
	cfg.URL = strings.Replace(cfg.URL, "postgres@", role+"@", 1)
	newer := fx.startFollowerWith(cfg)
	upperNames.assertValues("ANN", 1)

	fx.exec(`ALTER ROLE ` + role + ` NOLOGIN`)
	fx.exec(`SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = $1`, role)
	fx.execAndWait(`UPDATE users SET name = 'al'`)
	fx.exec(`ALTER ROLE ` + role + ` LOGIN`)
	fx.waitUntil("the instance to become the leader again", func() bool { return newer.Stats().Leading })
	upperNames.assertValues("AL", 1)
}

func TestRestartedInstanceClearsSkippedCaches(t *testing.T) {
	fx := newFixture(t, usersSchema)
	upperNames := newCache[int64](fx, "upper_name", `SELECT upper(name) FROM users WHERE id = $1`, nil)
	v1 := []postgres.Table{postgres.Rows("users", fx.newCacheByID("users").Cache)}
	v2 := []postgres.Table{v1[0], postgres.Rows("users", upperNames.Cache)}
	fx.startFollower(v1...)
	newer := fx.startFollower(v2...)
	upperNames.assertValues("ANN", 1)
	require.NoError(t, newer.Close(t.Context()))

	fx.execAndWait(`UPDATE users SET name = 'al'`)
	fx.startFollower(v2...)
	fx.waitForReplication()
	upperNames.assertValues("AL", 1)
}

// The older instance starts to acquire the slot before the newer one registers, and
// acquires it afterwards.
func TestInstanceMissingCacheYieldsAfterAcquiringSlot(t *testing.T) {
	fx := newFixture(t, usersSchema)
	users := postgres.Rows("users", fx.newCacheByID("users").Cache)
	upperNames := newCache[int64](fx, "upper_name", `SELECT upper(name) FROM users WHERE id = $1`, nil)
	_, older := fx.followThroughProxy(users)
	fx.waitUntil("the older instance to open a stream connection", older.blocked.Load)
	_, newer := fx.followThroughProxy(users, postgres.Rows("users", upperNames.Cache))
	upperNames.assertValues("ANN", 1)
	fx.exec(`UPDATE users SET name = 'al'`)
	position := fx.markWALPosition()

	older.unblock()
	fx.waitUntil("the older instance to confirm the position or yield leadership", func() bool { return fx.isConfirmed(position) || older.closedCount.Load() > 0 })
	newer.unblock()
	fx.waitForReplication()
	upperNames.assertValues("AL", 1)
}

func TestUnpublishableChildTableDoesNotStopStream(t *testing.T) {
	fx := newFixture(t, usersSchema+`CREATE TABLE pets (LIKE users INCLUDING ALL)`)
	role := "role_" + fx.name
	fx.exec(`CREATE ROLE ` + role + ` LOGIN REPLICATION; CREATE PUBLICATION ` + fx.slotName() + ` FOR TABLE users, pets`)
	users, pets := fx.newCacheByID("users"), fx.newCacheByID("pets")
	cfg := fx.newConfig(postgres.Rows("users", users.Cache), postgres.Rows("pets", pets.Cache))
	cfg.URL = strings.Replace(cfg.URL, "postgres@", role+"@", 1)
	f := fx.startFollowerWith(cfg)
	users.assertValues("ann", 1)
	pets.assertValues(notFound, 1)

	fx.exec(`CREATE TABLE admins (PRIMARY KEY (id)) INHERITS (users)`)
	fx.waitUntil("the child to be detected", func() bool { return f.Stats().UnfollowedTables == 1 })
	fx.execAndWait(`UPDATE users SET name = 'al'; INSERT INTO pets VALUES (1, 'rex')`)
	users.assertValues("al", 1)
	pets.assertValues("rex", 1)
}

func TestNameConflictBetweenServicesIsLogged(t *testing.T) {
	fx := newFixture(t, usersSchema+`CREATE TABLE pets (LIKE users INCLUDING ALL)`)
	users := fx.newCacheByID("users")
	fx.startFollower(postgres.Rows("users", users.Cache))
	other := fx.startFollower(postgres.Rows("pets", fx.newCacheByID("pets").Cache))
	users.assertValues("ann", 1)
	fx.exec(`INSERT INTO pets VALUES (1, 'rex'); UPDATE users SET name = 'al'`)
	fx.waitUntil("the log line", func() bool { return strings.Contains(fx.logs.String(), "a distinct Name") })
	require.NoError(t, other.Close(t.Context()))
	fx.waitForReplication()
	users.assertValues("al", 1)
}

func TestReplacedTableAndDroppedPrimaryKey(t *testing.T) {
	fx := newFixture(t, usersSchema+`CREATE TABLE pets (LIKE users INCLUDING ALL)`)
	users, pets := fx.newCacheByID("users"), fx.newCacheByID("pets")
	f := fx.startFollower(postgres.Rows("users", users.Cache), postgres.Rows("pets", pets.Cache))
	users.assertValues("ann", 1)
	pets.assertValues(notFound, 1)

	fx.exec(`CREATE TABLE users_new (LIKE users INCLUDING ALL); INSERT INTO users_new VALUES (1, 'al');
		ALTER TABLE users RENAME TO users_old; ALTER TABLE users_new RENAME TO users;
		ALTER TABLE pets DROP CONSTRAINT pets_pkey`)
	fx.waitUntil("the change to be detected", func() bool { return f.Stats().UnfollowedTables == 1 })
	assert.Equal(t, "users", fx.listPublishedTables())
	assert.Contains(t, fx.logs.String(), "a table is not followed")
	users.assertValues("al", 1)
	fx.execAndWait(`UPDATE users SET name = 'amy'; INSERT INTO pets VALUES (1, 'x'); UPDATE pets SET name = 'rex'`)
	users.assertValues("amy", 1)

	fx.exec(`ALTER TABLE pets ADD PRIMARY KEY (id)`)
	fx.waitUntil("the table to be followed", func() bool { return f.Stats().UnfollowedTables == 0 })
	pets.assertValues("rex", 1)
	fx.execAndWait(`DELETE FROM pets`)
	pets.assertValues(notFound, 1)
}

func TestChangeBeforeColumnRename(t *testing.T) {
	fx := newFixture(t, usersSchema)
	users := newCache[int64](fx, "user", `SELECT name FROM users AS u(id, name) WHERE id = $1`, nil)
	require.NoError(t, fx.startFollower(postgres.Rows("users", users.Cache)).Close(t.Context()))
	users.assertValues("ann", 1)
	fx.exec(`UPDATE users SET name = 'al'; ALTER TABLE users RENAME id TO user_id`)
	fx.startFollower(postgres.Rows("users", users.Cache))
	fx.waitForReplication()
	users.assertValues("al", 1)
}
