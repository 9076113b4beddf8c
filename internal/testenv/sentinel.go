package testenv

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

const masterName = "levee"

// Sentinel is a master and two replicas, monitored by three sentinels that mark a master as
// down after one second.
type Sentinel struct {
	t         TB
	nodes     serverGroup // the master and its replicas
	sentinels serverGroup
}

// StartSentinel returns once the sentinels are able to fail over. It passes args to the
// master and its replicas.
func StartSentinel(t TB, args ...string) *Sentinel {
	t.Helper()
	master := StartRedis(t, args...)
	s := &Sentinel{t: t, nodes: serverGroup{master}}
	replicaConfig := fmt.Sprintf("replicaof %s %d\n", Host, master.port)
	for range 2 {
		s.nodes = append(s.nodes, startWithConfig(t, ReservePort(t), dataConfig+replicaConfig, args))
	}
	s.nodes[1:].waitForReplication(master)

	ports := []int{ReservePort(t), ReservePort(t), ReservePort(t)}
	for _, port := range ports {
		s.sentinels = append(s.sentinels, startWithConfig(t, port, s.buildConfig(port, ports), []string{"--sentinel"}))
	}
	s.sentinels.waitUntil("connections to every server", checkSentinelReady)
	return s
}

// buildConfig returns the configuration of the sentinel on port. It lists all replicas and
// sentinels, since discovery takes seconds.
func (s *Sentinel) buildConfig(port int, sentinels []int) string {
	var b strings.Builder
	set := func(option, format string, args ...any) {
		fmt.Fprintln(&b, "sentinel", option, masterName, fmt.Sprintf(format, args...))
	}
	fmt.Fprintf(&b, "sentinel myid %040d\n", port)
	set("monitor", "%s %d 2", Host, s.nodes[0].port)
	set("down-after-milliseconds", "1000")
	set("failover-timeout", "3000")
	set("parallel-syncs", "2")
	for _, replica := range s.nodes[1:] {
		set("known-replica", "%s %d", Host, replica.port)
	}
	for _, peer := range sentinels {
		if peer != port {
			set("known-sentinel", "%s %d %040[2]d", Host, peer)
		}
	}
	return b.String()
}

// checkSentinelReady returns an error unless sentinel reports every replica and peer as healthy.
func checkSentinelReady(sentinel *Server) error {
	for kind, healthy := range map[string]string{"replicas": "slave", "sentinels": "sentinel"} {
		cmd := redis.NewMapStringStringSliceCmd(context.Background(), "SENTINEL", kind, masterName)
		if err := sentinel.getAdminClient().Process(context.Background(), cmd); err != nil {
			return err
		}
		for _, peer := range cmd.Val() {
			if peer["flags"] != healthy || peer["runid"] == "" {
				return fmt.Errorf("peer on port %s has flags %s", peer["port"], peer["flags"])
			}
		}
	}
	return nil
}

// Options returns new options for a client of this deployment.
func (s *Sentinel) Options() *redis.FailoverOptions {
	return &redis.FailoverOptions{MasterName: masterName, SentinelAddrs: s.sentinels.listAddrs()}
}

// Client returns a new client that follows the master. Like those below, it is
// closed when the test ends.
func (s *Sentinel) Client() *redis.Client {
	return closeOnCleanup(s.t, redis.NewFailoverClient(s.Options()))
}

// ReplicaClient returns a new client that sends everything to replicas.
func (s *Sentinel) ReplicaClient() *redis.Client {
	opt := s.Options()
	opt.ReplicaOnly = true
	return closeOnCleanup(s.t, redis.NewFailoverClient(opt))
}

// RoutingClient returns a new client that distributes reads over master and replicas.
func (s *Sentinel) RoutingClient() *redis.ClusterClient {
	opt := s.Options()
	opt.RouteRandomly = true
	return closeOnCleanup(s.t, redis.NewFailoverClusterClient(opt))
}

// Master returns the server that all sentinels report as master.
func (s *Sentinel) Master() *Server {
	s.t.Helper()
	return s.nodes.waitForElection(s.t, s.sentinels, nil, getMasterAddr)
}

// Replicas returns the servers other than the master, including stopped ones.
func (s *Sentinel) Replicas() []*Server {
	s.t.Helper()
	master := s.Master()
	return slices.DeleteFunc(slices.Clone(s.nodes), func(node *Server) bool { return node == master })
}

// WaitForReplication waits until every serving replica has applied all previous writes.
func (s *Sentinel) WaitForReplication() {
	s.t.Helper()
	serverGroup(s.Replicas()).waitForReplication(s.Master())
}

// Failover kills the master, and returns the new master once all sentinels report it.
// Unreplicated writes are lost. The old master is not restarted.
func (s *Sentinel) Failover() *Server {
	s.t.Helper()
	oldMaster := s.Master()
	oldMaster.Kill()
	return s.nodes.waitForElection(s.t, s.sentinels, oldMaster, getMasterAddr)
}

func getMasterAddr(sentinel *Server) (string, error) {
	addr, err := sentinel.getAdminClient().Do(context.Background(), "SENTINEL", "get-master-addr-by-name", masterName).StringSlice()
	if err != nil {
		return "", err
	}
	return net.JoinHostPort(addr[0], addr[1]), nil
}

// PlannedFailover makes the sentinels replace a healthy master, and returns the new master
// once they all report it. The old master accepts writes until it is demoted, and those are
// lost.
func (s *Sentinel) PlannedFailover() *Server {
	s.t.Helper()
	oldMaster := s.Master()
	WaitUntil(s.t, "a sentinel to start a failover", func() error {
		return s.sentinels[0].getAdminClient().Do(context.Background(), "SENTINEL", "FAILOVER", masterName).Err()
	})
	return s.nodes.waitForElection(s.t, s.sentinels, oldMaster, getMasterAddr)
}
