package postgres_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/contrib/follow"
	"github.com/levee-cache/levee/contrib/postgres"
	"github.com/levee-cache/levee/internal/testenv"
)

func (fx *fixture) restartPostgres() {
	fx.server.Restart()
	fx.db.Reset()
}

// Measuring elapsed time would be flaky on a loaded machine, so this test sums the timers instead.
func TestTakeover(t *testing.T) {
	t.Parallel()
	for name, startLeader := range map[string]func(*fixture) (failLeader func()){
		"killed": func(fx *fixture) func() {
			leader := fx.startInstance()
			return func() { leader.Signal(syscall.SIGKILL) }
		},
		"suspended": func(fx *fixture) func() {
			leader := fx.startInstance()
			return func() { leader.Signal(syscall.SIGSTOP) }
		},
		"partitioned": func(fx *fixture) func() {
			_, proxy := fx.followThroughProxy(postgres.Rows("users", fx.newCacheByID("users").Cache))
			proxy.unblock()
			return func() { proxy.partitioned.Store(true) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			fx := newFixture(t, usersSchema)
			// Only the follower's wal_sender_timeout can release the slot.
			fx.exec(`ALTER DATABASE ` + fx.name + ` SET wal_sender_timeout = '1h'`)
			takeoverDelay, err := postgres.MaxTakeoverDelay(t.Context(), fx.newConfig())
			require.NoError(t, err)
			const timeToConnect = 500 * time.Millisecond
			require.LessOrEqual(t, takeoverDelay+timeToConnect, 5*time.Second)

			failLeader := startLeader(fx)
			fx.waitForReplication()
			users := fx.newCacheByID("users")
			standby := fx.startFollower(postgres.Rows("users", users.Cache))
			users.assertValues("ann", 1)
			require.False(t, standby.Stats().Leading)

			failLeader()
			fx.execAndWait(`UPDATE users SET name = 'al'`)
			users.assertValues("al", 1)
			assert.True(t, standby.Stats().Leading)
			assert.Zero(t, standby.Stats().Clears)
		})
	}
}

// The leader keeps sending heartbeats, so no other instance would take over.
func TestBlockedFuncDoesNotStopStream(t *testing.T) {
	fx := newFixture(t, usersSchema)
	users := fx.newCacheByID("users")
	fx.startFollower(postgres.Func("users", users.Cache, func(ctx context.Context, _ ...int64) error {
		<-ctx.Done()
		return ctx.Err()
	}))
	users.assertValues("ann", 1)
	fx.execAndWait(`UPDATE users SET name = 'al'`)
	users.assertValues("al", 1)
}

// The partitioned instance's retries never reach Redis, as if it had crashed.
func TestPositionIsConfirmedOnlyAfterInvalidation(t *testing.T) {
	fx := newFixture(t, usersSchema)
	proxy := testenv.NewProxy(t, fx.redis.Addr)
	partitionedCache := fx.newCacheByID("users", func(cfg *levee.Config[int64, string]) { cfg.Redis = proxy.Client() })
	leader := fx.startFollower(postgres.Rows("users", partitionedCache.Cache))
	fx.waitForReplication()
	users := fx.newCacheByID("users")
	users.assertValues("ann", 1)

	proxy.RefuseConnections()
	proxy.CloseConnections()
	fx.exec(`UPDATE users SET name = 'al'`)
	position := fx.markWALPosition()
	fx.waitUntil("the leader to release the slot", func() bool { return leader.Stats().Errors > 0 })
	assert.False(t, fx.isConfirmed(position))
	assert.Greater(t, leader.Stats().Lag, time.Second)
	assert.Positive(t, leader.Stats().LagBytes)

	fx.startFollower(postgres.Rows("users", users.Cache))
	fx.waitForReplication()
	users.assertValues("al", 1)
}

func TestClosedCachePreventsConfirmation(t *testing.T) {
	fx := newFixture(t, usersSchema)
	users := fx.newCacheByID("users")
	f := fx.startFollower(postgres.Rows("users", users.Cache))
	require.NoError(t, users.Close(t.Context()))
	fx.exec(`UPDATE users SET name = 'al'`)
	position := fx.markWALPosition()
	fx.waitUntil("the leader to release the slot", func() bool { return strings.Contains(fx.logs.String(), levee.ErrClosed.Error()) })
	require.NoError(t, f.Close(t.Context()))
	assert.False(t, fx.isConfirmed(position))
}

func TestPostgresRestart(t *testing.T) {
	fx := newDedicatedFixture(t, usersSchema)
	users := fx.newCacheByID("users")
	f := fx.startFollower(postgres.Rows("users", users.Cache))
	users.assertValues("ann", 1)
	fx.server.Stop()
	fx.waitUntil("the lag to increase", func() bool { return f.Stats().Lag > time.Second && !f.Stats().Leading })
	fx.restartPostgres()
	fx.execAndWait(`UPDATE users SET name = 'al'`)
	users.assertValues("al", 1)
	assert.EqualValues(t, 1, f.Stats().Clears, "only slot creation may clear a cache")
}

func TestLostSlotClearsTheCaches(t *testing.T) {
	t.Parallel()
	const update = `UPDATE users SET name = 'al'`
	for name, loseSlot := range map[string]func(*fixture){
		"dropped": func(fx *fixture) { fx.exec(`SELECT pg_drop_replication_slot($1)`, fx.slotName()) },
		"WAL limit exceeded": func(fx *fixture) {
			fx.waitUntil("the slot to be lost", func() bool {
				fx.exec(`SELECT pg_switch_wal(); CHECKPOINT`)
				return fx.queryText(`SELECT wal_status FROM pg_replication_slots`) == "lost"
			})
		},
		"publication dropped": func(fx *fixture) { fx.exec(`DROP PUBLICATION ` + fx.slotName() + `;` + update) },
		"publication recreated": func(fx *fixture) {
			fx.exec(`DROP PUBLICATION ` + fx.slotName())
			fx.exec(update)
			fx.exec(`CREATE PUBLICATION ` + fx.slotName() + ` FOR TABLE users`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			var fx *fixture
			if name == "WAL limit exceeded" {
				fx = newDedicatedFixture(t, usersSchema, "max_slot_wal_keep_size=32MB")
			} else {
				fx = newFixture(t, usersSchema)
			}
			users := fx.newCacheByID("users")
			require.NoError(t, fx.startFollower(postgres.Rows("users", users.Cache)).Close(t.Context()))
			fx.waitUntil("the slot to be inactive", func() bool {
				return fx.queryText(`SELECT active FROM pg_replication_slots WHERE slot_name = $1`, fx.slotName()) == "false"
			})
			users.assertValues("ann bob", 1, 2)
			fx.exec(update)
			loseSlot(fx)

			f := fx.startFollower(postgres.Rows("users", users.Cache))
			fx.waitForReplication()
			users.assertValues("al al", 1, 2)
			assert.EqualValues(t, 1, f.Stats().Clears)
			fx.execAndWait(`DELETE FROM users`)
			users.assertValues(notFound, 1)
		})
	}
}

// After a failover, the server may have neither the slot nor max_slot_wal_keep_size.
func TestSlotIsNotRecreatedWithoutWALLimit(t *testing.T) {
	t.Parallel()
	fx := newFixtureOn(t, testenv.StartPostgres(t, "fsync=off", "wal_level=logical"), usersSchema)
	setWALLimit := func(size string) {
		fx.exec(`ALTER SYSTEM SET max_slot_wal_keep_size = '` + size + `'`)
		fx.restartPostgres()
	}
	setWALLimit("1GB")
	users := fx.newCacheByID("users")
	f := fx.startFollower(postgres.Rows("users", users.Cache))
	users.assertValues("ann", 1)

	setWALLimit("-1")
	fx.exec(`DROP PUBLICATION ` + fx.slotName() + `; UPDATE users SET name = 'al'`)
	fx.waitUntil("a settings error or a new slot", func() bool {
		return strings.Contains(fx.logs.String(), "max_slot_wal_keep_size is -1") || f.Stats().Clears > 1
	})
	require.NotContains(t, fx.listReplicationObjects(), "slot")

	setWALLimit("1GB")
	fx.waitForReplication()
	users.assertValues("al", 1)
}

func TestNewSlotDoesNotExistUntilTheCachesAreCleared(t *testing.T) {
	fx := newFixture(t, usersSchema)
	proxy := testenv.NewProxy(t, fx.redis.Addr)
	partitionedCache := fx.newCacheByID("users", func(cfg *levee.Config[int64, string]) { cfg.Redis = proxy.Client() })
	f := fx.startFollower(postgres.Rows("users", partitionedCache.Cache))
	users := fx.newCacheByID("users")
	users.assertValues("ann", 1)

	proxy.RefuseConnections()
	proxy.CloseConnections()
	fx.exec(`DROP PUBLICATION ` + fx.slotName() + `; UPDATE users SET name = 'al'`)
	fx.waitUntil("the repair to fail", func() bool { return strings.Contains(fx.logs.String(), "clear the caches") })
	require.NoError(t, f.Close(t.Context()))
	assert.NotContains(t, fx.listReplicationObjects(), "slot "+fx.slotName())

	fx.startFollower(postgres.Rows("users", users.Cache))
	users.assertValues("al", 1)
}

func TestInvalidationIsDeferredUntilCommitIsVisible(t *testing.T) {
	fx := newDedicatedFixture(t, usersSchema, "synchronous_standby_names=missing_standby", "synchronous_commit=local")
	users := fx.newCacheByID("users")
	f := fx.startFollower(postgres.Rows("users", users.Cache))
	users.assertValues("ann bob", 1, 2)

	writer, err := pgx.ConnectConfig(t.Context(), fx.db.Config().ConnConfig)
	require.NoError(t, err)
	defer writer.Close(t.Context())
	pid := writer.PgConn().PID()
	committed := make(chan error, 1)
	go func() {
		_, err := writer.Exec(t.Context(), `SET synchronous_commit = on; UPDATE users SET name = 'al' WHERE id = 1`)
		committed <- err
	}()
	fx.waitUntil("the commit to wait for the standby", func() bool {
		return fx.queryText(`SELECT wait_event FROM pg_stat_activity WHERE pid = $1`, pid) == "SyncRep"
	})
	position := fx.markWALPosition()

	// A later commit is not deferred, and proves that the follower has read the first commit.
	fx.exec(`UPDATE users SET name = 'bo' WHERE id = 2`)
	fx.waitUntil("the later commit", func() bool { return f.Stats().Rows > 0 })
	fx.waitUntil("the first commit to increase the lag", func() bool { return f.Stats().Lag > time.Second || fx.isConfirmed(position) })
	users.assertValues("ann bo", 1, 2)
	assert.False(t, fx.isConfirmed(position))

	fx.exec(`SELECT pg_cancel_backend($1)`, pid) // cancels the wait, but not the commit
	require.NoError(t, <-committed)
	fx.waitForReplication()
	users.assertValues("al bo", 1, 2)
}

func TestIdleTableRetainsNoWAL(t *testing.T) {
	fx := newDedicatedFixture(t, usersSchema+`CREATE TABLE busy (n int)`)
	f := fx.startFollower(postgres.Rows("users", fx.newCacheByID("users").Cache))
	fx.exec(`INSERT INTO busy SELECT generate_series(1, 10000)`)
	position := fx.markWALPosition()
	fx.waitUntil("the slot to release the WAL", func() bool {
		fx.exec(`INSERT INTO busy VALUES (1); CHECKPOINT`)
		return fx.queryText(`SELECT restart_lsn >= $1 FROM pg_replication_slots`, position) == "true"
	})
	fx.waitUntil("Stats to report the position", func() bool {
		s := f.Stats()
		return s.Lag == 0 && s.LagBytes == 0 && fx.queryText(`$1::bigint >= $2::pg_lsn - '0/0'`, s.Position, position) == "true"
	})
}

// This test is not parallel, because it measures the heap.
func TestLargeUpdateUsesBoundedMemory(t *testing.T) {
	fx := newFixtureOn(t, getSharedServer(t), `CREATE TABLE users (id bigint PRIMARY KEY, name text)`)
	fx.exec(`INSERT INTO users SELECT generate_series(1, $1::int), 'old'`, *bulkRows)
	users := fx.newCacheByID("users")
	readHeapSize := func() int64 {
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	var peak, batchCount atomic.Int64
	f := fx.startFollower(postgres.Func("users", users.Cache, func(ctx context.Context, ids ...int64) error {
		if batchCount.Add(1)%4 == 0 {
			peak.Store(max(peak.Load(), readHeapSize()))
		}
		assert.LessOrEqual(t, len(ids), 4096)
		return users.Invalidate(ctx, ids...)
	}))
	users.assertValues("old old", 1, int64(*bulkRows))
	// Fill the cache's replay journal of 100,000 invalidations, so that it does not
	// count as follower memory.
	others := make([]int64, 100_000)
	for i := range others {
		others[i] = int64(-i)
	}
	require.NoError(t, users.Invalidate(t.Context(), others...))
	before := readHeapSize()
	fx.execAndWait(`UPDATE users SET name = 'new'`)
	users.assertValues("new new", 1, int64(*bulkRows))
	assert.GreaterOrEqual(t, f.Stats().Rows, uint64(*bulkRows))
	t.Logf("the heap grew by %d KiB", (peak.Load()-before)>>10)
	assert.Less(t, peak.Load()-before, int64(8<<20))
}

type observer struct{ attached, detached atomic.Value }

func (o *observer) AttachFollower(name string, stats func() follow.Stats) func() {
	o.attached.Store(fmt.Sprint(name, " ", stats().Clears))
	return func() { o.detached.Store(name) }
}

// This test is not parallel, because it counts goroutines.
func TestCloseLeaksNoGoroutineOrConnection(t *testing.T) {
	fx := newFixtureOn(t, getSharedServer(t), usersSchema)
	users := fx.newCacheByID("users")
	users.assertValues("ann", 1)
	var o observer
	cfg := fx.newConfig(postgres.Rows("users", users.Cache))
	cfg.Observer = &o
	f := fx.startFollowerWith(cfg)
	fx.execAndWait(`UPDATE users SET name = 'al'`)
	assert.Equal(t, fx.name+" 1", o.attached.Load())

	require.NoError(t, f.Close(t.Context()))
	require.NoError(t, f.Close(t.Context()))
	assert.Equal(t, fx.name, o.detached.Load())
	fx.waitUntil("the follower's goroutines to exit", func() bool { return !strings.Contains(fmt.Sprint(goleak.Find()), "contrib/postgres.") })
	fx.waitUntil("the follower's connections to close", func() bool {
		return fx.queryText(`SELECT count(*) FROM pg_stat_activity WHERE application_name = $1`, fx.slotName()) == "0"
	})
	assert.Zero(t, f.Stats().Errors)
}
