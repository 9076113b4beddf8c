package testenv

import (
	"context"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"
)

const (
	masterCount = 3
	slotCount   = 16384
)

// clusterConfig keeps the other masters available while one is down, disables replica
// migration, and keeps every replica eligible for promotion.
const clusterConfig = dataConfig + `cluster-enabled yes
cluster-node-timeout 1500
cluster-require-full-coverage no
cluster-replica-validity-factor 0
cluster-allow-replica-migration no
`

// Cluster is a Redis Cluster of three masters.
type Cluster struct {
	t     TB
	nodes serverGroup
}

// StartCluster creates a cluster with the given number of replicas per master, and passes
// args to every node. It takes two seconds, because Redis delays a new master that long.
func StartCluster(t TB, replicas int, args ...string) *Cluster {
	t.Helper()
	c := &Cluster{t: t}
	for i := range masterCount * (1 + replicas) {
		node := startWithConfig(t, ReservePort(t), clusterConfig, args)
		node.mustDo("CLUSTER", "SET-CONFIG-EPOCH", i+1) // avoids epoch collision resolution
		if i < masterCount {
			first, last := i*slotCount/masterCount, (i+1)*slotCount/masterCount-1
			Must(t, "assign slots", node.getAdminClient().ClusterAddSlotsRange(context.Background(), first, last).Err())
		}
		for _, peer := range c.nodes {
			node.mustDo("CLUSTER", "MEET", Host, peer.port)
		}
		c.nodes = append(c.nodes, node)
	}
	for i, replica := range c.nodes[masterCount:] {
		attachReplica(replica, c.nodes[i%masterCount])
	}
	c.nodes.waitUntil("the cluster to form", func(node *Server) error { return checkClusterReady(node, replicas) })
	c.waitUntilStable()
	return c
}

func attachReplica(replica, master *Server) {
	replica.t.Helper()
	id := master.mustDo("CLUSTER", "MYID")
	WaitUntil(replica.t, "a replica to discover its master", func() error {
		return replica.getAdminClient().Do(context.Background(), "CLUSTER", "REPLICATE", id).Err()
	})
	serverGroup{replica}.waitForReplication(master)
	master.mustDo("FLUSHALL") // CLUSTER SLOTS omits a replica that has not received a write
}

// checkClusterReady returns an error unless CLUSTER SLOTS on node lists every master and replica.
func checkClusterReady(node *Server, replicas int) error {
	ranges, err := getSlotRanges(node)
	if err != nil {
		return err
	}
	incomplete := func(r redis.ClusterSlot) bool { return len(r.Nodes) != 1+replicas }
	if len(ranges) != masterCount || slices.ContainsFunc(ranges, incomplete) {
		return fmt.Errorf("incomplete slot ranges: %v", ranges)
	}
	return nil
}

// waitUntilStable waits until all nodes report cluster_state ok and the same epoch. If
// epochs differ, stale gossip can override the next change of a slot's owner.
func (c *Cluster) waitUntilStable() {
	c.t.Helper()
	c.nodes.waitForConsensus(c.t, "the cluster's epoch", func(node *Server) (string, error) {
		info, err := node.queryFields("CLUSTER", "INFO")
		if err == nil && info["cluster_state"] != "ok" {
			err = fmt.Errorf("cluster_state is %s", info["cluster_state"])
		}
		return info["cluster_current_epoch"], err
	})
}

// Addrs returns the address of every node, starting with the original masters.
func (c *Cluster) Addrs() []string { return c.nodes.listAddrs() }

// Client returns a new client with go-redis's defaults, closed when the test ends.
func (c *Cluster) Client() *redis.ClusterClient {
	return closeOnCleanup(c.t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs()}))
}

// MasterOf returns the server that all nodes report as the owner of key's slot.
func (c *Cluster) MasterOf(key string) *Server {
	c.t.Helper()
	return c.waitForSlotOwner(c.getKeySlot(key), nil)
}

// ReplicasOf returns the serving replicas of master.
func (c *Cluster) ReplicasOf(master *Server) []*Server {
	c.t.Helper()
	return slices.DeleteFunc(c.nodes.filterServing(), func(node *Server) bool {
		info, err := node.queryFields("INFO", "replication")
		Must(c.t, "read a node's role", err)
		return !master.isMasterOf(info)
	})
}

// WaitForReplication waits until every serving replica has applied all previous writes.
func (c *Cluster) WaitForReplication() {
	c.t.Helper()
	for _, node := range c.nodes.filterServing() {
		serverGroup(c.ReplicasOf(node)).waitForReplication(node)
	}
}

// Failover kills the master of key, and returns the new master once all nodes report it.
// Unreplicated writes are lost. The old master is not restarted.
func (c *Cluster) Failover(key string) *Server {
	c.t.Helper()
	oldMaster := c.MasterOf(key)
	if len(c.ReplicasOf(oldMaster)) == 0 {
		c.t.Fatalf("%s has no replica to promote: call StartCluster with replicas > 0", oldMaster.Addr)
	}
	oldMaster.Kill()
	newMaster := c.waitForSlotOwner(c.getKeySlot(key), oldMaster)
	c.waitUntilStable()
	return newMaster
}

// MigrateSlot moves key's slot to another master as resharding does, so concurrent clients
// receive ASK and MOVED. It returns the new owner.
func (c *Cluster) MigrateSlot(key string) *Server {
	c.t.Helper()
	slot := c.getKeySlot(key)
	from := c.waitForSlotOwner(slot, nil)
	to := c.findNextMaster(from)
	fromID, toID := from.mustDo("CLUSTER", "MYID"), to.mustDo("CLUSTER", "MYID")

	to.mustDo("CLUSTER", "SETSLOT", slot, "IMPORTING", fromID)
	from.mustDo("CLUSTER", "SETSLOT", slot, "MIGRATING", toID)
	for {
		// Small batches prolong the migrating state.
		keys, _ := from.mustDo("CLUSTER", "GETKEYSINSLOT", slot, 10).([]any)
		if len(keys) == 0 {
			break
		}
		from.mustDo(append([]any{"MIGRATE", Host, to.port, "", 0, 5000, "KEYS"}, keys...)...)
	}
	to.mustDo("CLUSTER", "SETSLOT", slot, "NODE", toID)
	from.mustDo("CLUSTER", "SETSLOT", slot, "NODE", toID)
	c.waitUntilStable()
	return c.waitForSlotOwner(slot, from)
}

// findNextMaster returns the next serving master after master in c.nodes, wrapping around.
func (c *Cluster) findNextMaster(master *Server) *Server {
	c.t.Helper()
	i := slices.Index(c.nodes, master)
	for _, node := range slices.Concat(c.nodes[i+1:], c.nodes[:i]).filterServing() {
		if info, err := node.queryFields("INFO", "replication"); err == nil && info["role"] == "master" {
			return node
		}
	}
	c.t.Fatalf("no master other than %s is serving", master.Addr)
	return nil
}

func (c *Cluster) getKeySlot(key string) int {
	c.t.Helper()
	nodes := c.nodes.filterServing()
	if len(nodes) == 0 {
		c.t.Fatalf("no node of the cluster is serving")
	}
	slot, err := nodes[0].getAdminClient().ClusterKeySlot(context.Background(), key).Result()
	Must(c.t, "find a key's slot", err)
	return int(slot)
}

// waitForSlotOwner waits until all nodes report the same owner of slot, other than oldMaster.
func (c *Cluster) waitForSlotOwner(slot int, oldMaster *Server) *Server {
	c.t.Helper()
	return c.nodes.waitForElection(c.t, c.nodes, oldMaster, func(node *Server) (string, error) {
		ranges, err := getSlotRanges(node)
		for _, r := range ranges {
			if r.Start <= slot && slot <= r.End {
				return r.Nodes[0].Addr, nil
			}
		}
		return "", err
	})
}

func getSlotRanges(node *Server) ([]redis.ClusterSlot, error) {
	return node.getAdminClient().ClusterSlots(context.Background()).Result() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
}

// ManualFailover promotes a replica of the healthy master of key, and returns it once all
// nodes report it. No write is lost.
func (c *Cluster) ManualFailover(key string) *Server {
	c.t.Helper()
	oldMaster := c.MasterOf(key)
	replicas := c.ReplicasOf(oldMaster)
	if len(replicas) == 0 {
		c.t.Fatalf("%s has no replica to promote: call StartCluster with replicas > 0", oldMaster.Addr)
	}
	replicas[0].mustDo("CLUSTER", "FAILOVER")
	newMaster := c.waitForSlotOwner(c.getKeySlot(key), oldMaster)
	c.waitUntilStable()
	return newMaster
}

// StartOneNodeCluster runs a server that owns every slot, but rejects cross-slot commands.
// To a standalone client it behaves like a managed, sharded endpoint.
func StartOneNodeCluster(t TB, args ...string) *Server {
	t.Helper()
	node := startWithConfig(t, ReservePort(t), clusterConfig, args)
	Must(t, "assign slots", node.getAdminClient().ClusterAddSlotsRange(context.Background(), 0, slotCount-1).Err())
	(&Cluster{t: t, nodes: serverGroup{node}}).waitUntilStable()
	return node
}
