package e2e

import (
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
)

func rowEntryKey(id int) string { return "levee:row:" + strconv.Itoa(id) }

// runTopologyChange calls change while the history check is running.
func runTopologyChange[C redis.UniversalClient](t *testing.T, newClient func() C, change func(*historyRun)) {
	setup, totals := historySetups["tags"], &historyTotals{}
	setup.Faulty = true
	h := startHistory(t, setup, *historySeed, totals, nil, newClient(), newClient())
	h.runWorkload(300 * time.Millisecond)
	change(h)
	h.waitForRecovery()
	before, _ := h.processes[1].countHits()
	h.runWorkload(historyLag + 200*time.Millisecond)
	h.stop()
	totals.assertTotals(t)
	after, _ := h.processes[1].countHits()
	assert.Greater(t, after, before)
}

// killReplicated kills master after all writes are replicated, because a failover can
// lose the others. Reads continue throughout, and writes resume immediately.
func (h *historyRun) killReplicated(master *testenv.Server, waitForReplication func()) {
	h.writeLock.Lock()
	defer h.writeLock.Unlock()
	h.waitForRecovery()
	waitForReplication()
	master.Kill()
}

func TestTopologyChangesPassHistoryCheck(t *testing.T) {
	testenv.SkipUnlessLong(t)
	t.Run("Sentinel failover", testSentinelFailover)
	t.Run("Cluster failover", testClusterFailover)
	t.Run("slot migration", testSlotMigration)
}

func testSentinelFailover(t *testing.T) {
	t.Parallel()
	group := testenv.StartSentinel(t)
	runTopologyChange(t, group.Client, func(h *historyRun) {
		old := group.Master()
		h.killReplicated(old, group.WaitForReplication)
		waitUntil(t, func() bool { return group.Master() != old })
	})
}

func testClusterFailover(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartCluster(t, 1)
	runTopologyChange(t, cluster.Client, func(h *historyRun) {
		old := cluster.MasterOf(rowEntryKey(0))
		h.killReplicated(old, cluster.WaitForReplication)
		waitUntil(t, func() bool { return cluster.MasterOf(rowEntryKey(0)) != old })
	})
}

func TestTopologyReplacedMasterIsIgnored(t *testing.T) {
	t.Parallel()
	cluster, db := testenv.StartCluster(t, 1), newDatabase(1)
	cluster.Failover(rowEntryKey(1))
	cache := openCache(t, db.newConfig(cluster.Client()), func(cfg *rowConfig) { cfg.Local.MaxEntries = 10 })
	waitUntil(t, func() bool { return cache.Clear(t.Context()) == nil }, "Clear must not wait for the failed master")
	waitUntil(t, func() bool {
		getVersion(t, cache, 1)
		return cache.Stats().LocalHits > 0
	}, "heartbeats must not wait for the failed master")
}

func testSlotMigration(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartCluster(t, 0)
	runTopologyChange(t, cluster.Client, func(*historyRun) {
		for _, key := range []string{rowEntryKey(0), rowEntryKey(1), "{row}"} { // the last is the tags' slot
			cluster.MigrateSlot(key)
		}
	})
}

func TestTopologyFailedNodeDegradesOnlyItsKeys(t *testing.T) {
	t.Parallel()
	for _, fault := range redisFaults[:2] {
		t.Run(fault.name, func(t *testing.T) {
			t.Parallel()
			cluster, db, log := testenv.StartCluster(t, 0), newDatabase(30), &logBuffer{}
			// The worst case is the failure of the node that a new cache contacts first.
			failedMaster := cluster.MasterOf("levee:row:")
			var allIDs, affectedIDs, unaffectedIDs []int
			for id := 1; id <= 30; id++ {
				if allIDs = append(allIDs, id); cluster.MasterOf(rowEntryKey(id)) == failedMaster {
					affectedIDs = append(affectedIDs, id)
				} else {
					unaffectedIDs = append(unaffectedIDs, id)
				}
			}
			edit := func(cfg *rowConfig) { cfg.RedisTimeout, cfg.StrictWrites = time.Second, true }
			running := openCache(t, db.newConfig(cluster.Client()), edit, func(cfg *rowConfig) { cfg.Logger = log.logger() })
			_, err := running.GetMany(t.Context(), allIDs)
			require.NoError(t, err)

			clearFault := fault.inject(t, failedMaster)
			started := openCache(t, db.newConfig(cluster.Client()), edit)
			waitUntil(t, func() bool { return areAllCached(t, started, unaffectedIDs) }, "a cache opened during the fault must use the other nodes")
			for _, cache := range []*rowCache{running, started} {
				before := db.keyCount.Load()
				rows, err := cache.GetMany(t.Context(), allIDs)
				require.NoError(t, err)
				assert.Len(t, rows, len(allIDs))
				assert.EqualValues(t, len(affectedIDs), db.keyCount.Load()-before)
				assert.True(t, cache.Stats().RedisDown)
				assert.ErrorIs(t, cache.Invalidate(t.Context(), affectedIDs[0]), levee.ErrPending)
				mustSaveRow(t, cache, unaffectedIDs[0])
			}
			assert.ErrorIs(t, started.Clear(t.Context()), levee.ErrPending, "Clear must wait for a failed master that has no replacement")
			assert.Equal(t, 1, log.count("Redis is unavailable")) // checked before the recovery, when the Cluster may still mark the node as failed

			clearFault()
			waitForRedisUp(t, running, started)
			waitUntilCached(t, running, affectedIDs[0])
		})
	}
}

func areAllCached(t *testing.T, cache *rowCache, ids []int) bool {
	for _, id := range ids {
		if _, ok, _ := cache.Peek(t.Context(), id); !ok {
			return false
		}
	}
	return true
}

func TestTopologyRejectsClientsThatReadStaleData(t *testing.T) {
	t.Parallel()
	group := testenv.StartSentinel(t)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"only": group.Master().Addr}})
	defer ring.Close()
	for client, cause := range map[redis.UniversalClient]string{
		ring:                         "Ring",
		group.ReplicaClient():        "replica",
		group.Replicas()[0].Client(): "replica",
	} {
		_, err := levee.New(newDatabase(1).newConfig(client))
		assert.ErrorContains(t, err, "Config.Redis")
		assert.ErrorContains(t, err, cause)
	}
}

// assertNoStaleReads checks guarantee 1 on a client whose own reads can be stale.
func assertNoStaleReads(t *testing.T, client redis.UniversalClient, makeReplicasStale func()) {
	db := newDatabase(1)
	cache := openCache(t, db.newConfig(client))
	getVersion(t, cache, 1)
	makeReplicasStale()
	for expected := 2; expected < 50; expected++ {
		mustSaveRow(t, cache, 1)
		assert.Equal(t, expected, getVersion(t, cache, 1))
		rows, err := cache.GetMany(t.Context(), []int{1})
		require.NoError(t, err)
		assert.Equal(t, expected, rows[1].Version)
	}
	assert.EqualValues(t, 1, db.callCount.Load(), "every read was a hit")
}

func TestTopologyReplicaRouting(t *testing.T) {
	t.Parallel()
	pause := func(t *testing.T, replicas []*testenv.Server) {
		for _, replica := range replicas {
			runRedisCommand(t, replica, "CLIENT", "PAUSE", time.Minute.Milliseconds(), "WRITE")
		}
	}
	assertStaleClient := func(t *testing.T, client redis.UniversalClient) {
		distinctValues := map[string]bool{}
		waitUntil(t, func() bool {
			distinctValues[client.Get(t.Context(), rowEntryKey(1)).Val()] = true
			return len(distinctValues) == 2
		}, "direct reads by the client must reach both the master and a stale replica")
	}
	t.Run("sentinel", func(t *testing.T) {
		t.Parallel()
		group := testenv.StartSentinel(t)
		client := group.RoutingClient()
		assertNoStaleReads(t, client, func() {
			group.WaitForReplication()
			pause(t, group.Replicas())
		})
		assertStaleClient(t, client)
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		cluster := testenv.StartCluster(t, 1)
		client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), RouteRandomly: true})
		t.Cleanup(func() { _ = client.Close() })
		assertNoStaleReads(t, client, func() {
			cluster.WaitForReplication()
			pause(t, cluster.ReplicasOf(cluster.MasterOf(rowEntryKey(1))))
		})
		assertStaleClient(t, client)
	})
}

func TestTopologyClientSideCaching(t *testing.T) {
	t.Parallel()
	client := redis.NewClient(&redis.Options{Addr: testenv.StartRedis(t).Addr, ClientSideCacheConfig: &redis.ClientSideCacheConfig{MaxEntries: 100}})
	t.Cleanup(func() { _ = client.Close() })
	assertNoStaleReads(t, client, func() {})
}
