package e2e

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/testenv"
)

// A failoverFixture is a proxy that switches from a master to its replica.
type failoverFixture struct {
	*testenv.Proxy
	master, replica *testenv.Server
}

func newFailoverFixture(t *testing.T) *failoverFixture {
	master := testenv.StartRedis(t)
	return &failoverFixture{Proxy: testenv.NewProxy(t, master.Addr), master: master, replica: master.StartReplica()}
}

// promoteReplica stops replication, so that the failover loses all later writes.
func (failover *failoverFixture) promoteReplica() {
	failover.master.WaitForReplica(failover.replica)
	failover.replica.Promote()
}

func (failover *failoverFixture) switchToReplica() { failover.SetUpstream(failover.replica.Addr) }

// waitForVersion waits until row id has the version expected. A failed read counts as
// version 0.
func waitForVersion(t *testing.T, cache *rowCache, id, expected int) {
	t.Helper()
	waitUntil(t, func() bool {
		actual, _ := cache.Get(t.Context(), id)
		return actual.Version == expected && !cache.Stats().RedisDown
	}, "row %d never had version %d", id, expected)
}

func TestReplayRepeatsEveryKindOfInvalidation(t *testing.T) {
	t.Parallel()
	for name, invalidate := range rowInvalidations {
		for state, maxMemory := range map[string]int{"without a memory limit": 0, "when Redis is out of memory": 1} {
			t.Run(name+" "+state, func(t *testing.T) {
				t.Parallel()
				failover, db := newFailoverFixture(t), newDatabase(2)
				writer, reader := openCache(t, db.newConfig(failover.Client()), withUncommittedWrites), openCache(t, db.newConfig(failover.Client()), withTags())
				waitUntilCached(t, reader, 1)
				waitUntilCached(t, reader, 2)
				failover.promoteReplica()
				db.incrementVersion(1)
				require.NoError(t, invalidate(t.Context(), writer))
				runRedisCommand(t, failover.replica, "CONFIG", "SET", "maxmemory", maxMemory)
				failover.switchToReplica()

				waitForVersion(t, reader, 1, 2)
				require.NoError(t, writer.Close(t.Context()), "the replay has completed")
				assert.Equal(t, name != "Clear", isCached(t, reader, 2))
			})
		}
	}
}

func TestReplayRestoresLastSetAndPreservesLaterWrites(t *testing.T) {
	t.Parallel()
	const lost, setAgain, invalidated, setAfterInvalidation = 1, 2, 3, 4
	failover, db := newFailoverFixture(t), newDatabase(0)
	otherProxy := testenv.NewProxy(t, failover.master.Addr)
	writer, other := openCache(t, db.newConfig(failover.Client()), withoutStrategies), openCache(t, db.newConfig(otherProxy.Client()), withoutStrategies)
	set := func(cache *rowCache, id, version int) {
		require.NoError(t, cache.Set(t.Context(), id, row{Version: version}))
	}
	set(writer, lost, 1)
	failover.promoteReplica()
	for _, id := range []int{lost, setAgain, invalidated} {
		set(writer, id, 2)
	}
	require.NoError(t, writer.Invalidate(t.Context(), setAfterInvalidation))

	// The other process reaches the new server first.
	otherProxy.SetUpstream(failover.replica.Addr)
	waitForVersion(t, other, lost, 1)
	waitForNextMillisecond(t, failover.replica)
	set(other, setAgain, 3)
	set(other, setAfterInvalidation, 3)
	require.NoError(t, other.Invalidate(t.Context(), invalidated))
	failover.switchToReplica()

	waitForVersion(t, other, lost, 2)
	require.NoError(t, writer.Close(t.Context()))
	assert.Equal(t, 3, getVersion(t, other, setAgain))
	assert.Equal(t, 3, getVersion(t, other, setAfterInvalidation))
	assert.False(t, isCached(t, other, invalidated))
}

// waitForNextMillisecond waits for the clock of server to advance, because a replay
// orders writes by that clock.
func waitForNextMillisecond(t *testing.T, server *testenv.Server) {
	client := server.Client()
	now := func() int64 { return client.Time(t.Context()).Val().UnixMilli() }
	start := now()
	waitUntil(t, func() bool { return now() > start+1 })
}

func TestReplayReadsLargeValuesInSmallBatches(t *testing.T) {
	t.Parallel()
	const rows = 12
	failover, db := newFailoverFixture(t), newDatabase(0)
	var maxKeysPerScript atomic.Int64
	router := testenv.NewRouter(t, func(cmd testenv.Command) string {
		if cmd.Is("eval", "evalsha") {
			maxKeysPerScript.Store(max(maxKeysPerScript.Load(), int64(strings.Count(strings.Join(cmd, " "), "levee:row:"))))
		}
		return failover.replica.Addr
	})
	cache := openCache(t, db.newConfig(failover.Client()))
	for id := 1; id <= rows; id++ {
		require.NoError(t, extractError(cache.Save(t.Context(), id, row{Labels: []string{strings.Repeat("x", 1<<20)}})))
	}
	failover.promoteReplica()
	require.NoError(t, cache.Invalidate(t.Context(), intRange(1, rows)...))
	failover.SetUpstream(router.Addr)

	client := failover.replica.Client()
	for id := 1; id <= rows; id++ {
		waitUntil(t, func() bool { return client.StrLen(t.Context(), rowEntryKey(id)).Val() < 1<<20 })
	}
	assert.LessOrEqual(t, maxKeysPerScript.Load(), int64(2))
}

func TestSnapshotRestoreAfterWriterExitLeavesNoStaleEntry(t *testing.T) {
	t.Parallel()
	server, db, ids := testenv.StartRedis(t), newDatabase(100), intRange(1, 100)
	writer := openCache(t, db.newConfig(server.Client()))
	require.NoError(t, extractError(writer.GetMany(t.Context(), ids)))
	require.True(t, areAllCached(t, writer, ids))
	server.Snapshot()
	for _, id := range ids {
		mustSaveRow(t, writer, id)
	}
	require.NoError(t, writer.Close(t.Context()))
	server.Restart()

	reader := openCache(t, db.newConfig(server.Client()))
	for _, id := range ids {
		assert.Equal(t, 2, getVersion(t, reader, id))
	}
}

func TestEmptyRestartReportsNoLossWithCompleteJournal(t *testing.T) {
	t.Parallel()
	server, log := testenv.StartRedis(t), &logBuffer{}
	cache := openCache(t, newDatabase(1).newConfig(server.Client()), func(cfg *rowConfig) { cfg.Logger = log.logger() })
	require.NoError(t, cache.Invalidate(t.Context(), 1))
	server.Restart()
	client := server.Client()
	waitUntil(t, func() bool { return client.Exists(t.Context(), rowEntryKey(1)).Val() == 1 }, "the replay must write a tombstone")
	assert.Zero(t, log.count("lost more writes"))
}
