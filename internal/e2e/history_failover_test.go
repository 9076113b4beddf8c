package e2e

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/testenv"
)

// replayTime is how long stale reads are allowed after a server change.
const replayTime = 2 * time.Second

// A deployment is a Redis setup that can lose its most recent writes.
type deployment struct {
	newClient func() redis.UniversalClient
	// persistWrites replicates or snapshots all previous writes.
	persistWrites func()
	// loseWrites returns once a server that lacks some writes has taken over.
	loseWrites func(h *historyRun, stopWrites func())
	// keepsEntries is set if unmodified entries must still be cached afterwards.
	keepsEntries bool
}

var deployments = map[string]func(t *testing.T) deployment{
	"planned Sentinel failover": func(t *testing.T) deployment {
		group := testenv.StartSentinel(t)
		return deployment{
			newClient: func() redis.UniversalClient { return group.Client() }, persistWrites: group.WaitForReplication, keepsEntries: true,
			loseWrites: func(_ *historyRun, stopWrites func()) {
				group.PlannedFailover()
				stopWrites()
			},
		}
	},
	"Sentinel master crash": func(t *testing.T) deployment {
		group := testenv.StartSentinel(t)
		return deployment{
			newClient: func() redis.UniversalClient { return group.Client() }, persistWrites: group.WaitForReplication, keepsEntries: true,
			loseWrites: func(h *historyRun, stopWrites func()) {
				old := group.Master()
				h.killUnreplicated(old, group.Replicas(), stopWrites)
				waitUntil(t, func() bool { return group.Master() != old })
			},
		}
	},
	"Cluster master crash": func(t *testing.T) deployment {
		cluster := testenv.StartCluster(t, 1)
		return deployment{
			newClient: func() redis.UniversalClient { return cluster.Client() }, persistWrites: cluster.WaitForReplication, keepsEntries: true,
			loseWrites: func(h *historyRun, stopWrites func()) {
				const key = "{row}" // its master has the tags and a third of the entries
				old := cluster.MasterOf(key)
				h.killUnreplicated(old, cluster.ReplicasOf(old), stopWrites)
				waitUntil(t, func() bool { return cluster.MasterOf(key) != old })
			},
		}
	},
	"restart from a snapshot":                  func(t *testing.T) deployment { return newSnapshotDeployment(testenv.StartRedis(t)) },
	"sharded endpoint restart from a snapshot": func(t *testing.T) deployment { return newSnapshotDeployment(testenv.StartOneNodeCluster(t)) },
}

func newSnapshotDeployment(server *testenv.Server) deployment {
	return deployment{
		newClient: func() redis.UniversalClient { return server.Client() }, persistWrites: server.Snapshot,
		loseWrites: func(h *historyRun, stopWrites func()) {
			h.runWorkload(500 * time.Millisecond)
			stopWrites()
			server.Restart()
		},
	}
}

// killUnreplicated kills master before replicas have received its last writes.
func (h *historyRun) killUnreplicated(master *testenv.Server, replicas []*testenv.Server, stopWrites func()) {
	setPassword := func(password string) {
		for _, replica := range replicas {
			runRedisCommand(h.t, replica, "CONFIG", "SET", "masterauth", password)
		}
	}
	setPassword("wrong") // prevents the replicas from reconnecting
	runRedisCommand(h.t, master, "CLIENT", "KILL", "TYPE", "replica")
	// Keep the gap short: a replica with a large lag is not promoted, or has its entries
	// invalidated.
	targetCount := h.totals.writes.Load() + 20
	time.Sleep(500 * time.Millisecond)
	waitUntil(h.t, func() bool { return h.totals.writes.Load() >= targetCount })
	stopWrites()
	master.Kill()
	setPassword("")
}

// runDataLossHistory runs the history check on two processes through one data loss.
func runDataLossHistory(t *testing.T, d deployment, setup historySetup, seed uint64, totals *historyTotals) {
	unmodifiedDB, ids := newDatabase(30), intRange(1, 30)
	unrelatedCache := openCache(t, unmodifiedDB.newConfig(d.newClient()), withName("unmodified"))
	require.NoError(t, extractError(unrelatedCache.GetMany(t.Context(), ids)))
	require.True(t, areAllCached(t, unrelatedCache, ids))

	setup.Faulty = true
	h := startHistory(t, setup, seed, totals, nil, d.newClient(), d.newClient())
	h.runWorkload(300 * time.Millisecond)
	d.persistWrites()
	h.staleAllowed.Store(true)
	// Writes are paused, because a later write would mask a lost invalidation.
	d.loseWrites(h, func() {
		h.writeLock.Lock()
		h.waitForRecovery()
	})
	totals.faults.Add(1)
	time.Sleep(replayTime)
	h.staleAllowed.Store(false)
	h.waitForRecovery()
	h.runWorkload(500 * time.Millisecond)
	h.writeLock.Unlock()

	before, _ := h.processes[1].countHits()
	h.runWorkload(historyLag + 200*time.Millisecond)
	h.stop()
	after, _ := h.processes[1].countHits()
	assert.Greater(t, after, before)
	if d.keepsEntries {
		waitUntil(t, func() bool { return areAllCached(t, unrelatedCache, ids) }, "unmodified entries were invalidated")
	}
}

func TestHistoryUnderDataLoss(t *testing.T) {
	testenv.SkipUnlessLong(t)
	for name, start := range deployments {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			totals := &historyTotals{}
			// A double delete would repair some stale entries that only the replay should.
			setup := historySetup{TTL: time.Hour, WriteThrough: true, Tags: true, Index: true, Local: true, NoDoubleDelete: true, Caches: 2}
			runDataLossHistory(t, start(t), setup, *historySeed, totals)
			totals.assertTotals(t)
		})
	}
}
