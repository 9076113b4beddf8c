package conn

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee/internal/pubsub"
)

// closeTimeout is how long closing waits for a background command, so that go-redis
// logs no error if the client is closed next.
const closeTimeout = 50 * time.Millisecond

// clientState is shared by the Conns that have the same clientStateKey.
type clientState struct {
	clientStateKey
	client        redis.UniversalClient
	cluster       clusterClient // nil unless client is a Cluster client
	bus           *pubsub.Bus
	deterministic bool

	start        func() // probes the server and starts the background work, once
	lifecycleCtx context.Context
	cancel       context.CancelFunc

	endpointDetected atomic.Bool
	sharded          atomic.Bool // a command may name keys of only one slot
	replicaReads     atomic.Bool // a proxy sends MGET to replicas

	hints atomic.Pointer[map[string]int64] // from the last probe

	// defaultNode serves a single server, and a Cluster until topologyLoaded.
	defaultNode    *node
	topologyLoaded atomic.Bool
	nodesByMaster  sync.Map // *redis.Client → *node
	slotOwnersMu   sync.Mutex
	slotOwners     []*node // indexed by the argument of formatSlotKey, as of the last propagateValidFrom

	mu           sync.Mutex
	conns        []*Conn
	nodes        map[string]*node // by node.stateKey
	openBreakers int
	outageStart  time.Duration
	outageCause  error
}

// A clientStateKey includes the timeout, because a breaker that opens for one timeout
// must stay closed for a longer one.
type clientStateKey struct {
	clientID any
	prefix   string
	timeout  time.Duration
}

var (
	clientStatesMu sync.Mutex
	clientStates   = map[clientStateKey]*clientState{}
)

func (c *Conn) attachClientState() {
	key := clientStateKey{identifyClient(c.cfg.Client), c.cfg.Prefix, c.cfg.Timeout}
	clientStatesMu.Lock()
	defer clientStatesMu.Unlock()
	s := clientStates[key]
	if s == nil {
		s = newClientState(key, c.cfg.Client)
		clientStates[key] = s
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c.state, s.conns = s, append(s.conns, c)
	if s.openBreakers > 0 {
		c.logOutage(s.outageCause)
	}
}

func (c *Conn) detachClientState() (wasLast bool) {
	s := c.state
	clientStatesMu.Lock()
	defer clientStatesMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns = slices.DeleteFunc(s.conns, func(other *Conn) bool { return other == c })
	if len(s.conns) > 0 {
		return false
	}
	delete(clientStates, s.clientStateKey)
	return true
}

func listClientStates(client redis.UniversalClient) []*clientState {
	id := identifyClient(client)
	clientStatesMu.Lock()
	defer clientStatesMu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(clientStates)), func(s *clientState) bool { return s.clientID != id })
}

func newClientState(key clientStateKey, client redis.UniversalClient) *clientState {
	s := &clientState{clientStateKey: key, client: client, deterministic: isDeterministic(client)}
	s.cluster, _ = client.(clusterClient)
	s.sharded.Store(s.cluster != nil)
	s.endpointDetected.Store(s.cluster != nil)
	s.lifecycleCtx, s.cancel = context.WithCancel(context.Background())
	s.bus = pubsub.NewBus(pubsub.Config{
		Client: client, Prefix: key.prefix,
		ListMasters: func(ctx context.Context) ([]redis.UniversalClient, error) {
			return listMastersWithTimeout(ctx, client, pubsub.MaxStaleness)
		},
	})
	s.defaultNode = newNode(s, s.formatStateKey(0))
	s.nodes = map[string]*node{s.defaultNode.stateKey: s.defaultNode}
	s.start = sync.OnceFunc(func() {
		_ = s.defaultNode.probe(s.lifecycleCtx, probeAlways) // the breaker records the error
		go s.defaultNode.runProbes()
		go s.maintainConns()
	})
	return s
}

func (s *clientState) close() {
	defer s.cancel()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	nodes := s.listNodes()
	for _, n := range nodes {
		n.close()
	}
	s.bus.Close(ctx)
	for _, n := range nodes {
		select {
		case n.probeLock <- struct{}{}:
		case <-ctx.Done():
		}
	}
}

func (s *clientState) listConns() []*Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.conns)
}

func (s *clientState) listNodes() []*node {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.nodes))
}

// findNode does no I/O: once a ClusterClient has its topology, it reloads that in the background.
func (s *clientState) findNode(key string) *node {
	if !s.topologyLoaded.Load() {
		return s.defaultNode
	}
	master := s.findMaster(key)
	if known, ok := s.nodesByMaster.Load(master); ok {
		return known.(*node)
	}
	n := s.getOrCreateNode(s.findStateKey(master))
	s.nodesByMaster.Store(master, n)
	return n
}

// findMaster returns nil if no master of the Cluster serves key.
func (s *clientState) findMaster(key string) *redis.Client {
	master, _ := s.cluster.MasterForKey(s.lifecycleCtx, key)
	return master
}

func (s *clientState) getOrCreateNode(stateKey string) *node {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.nodes[stateKey]
	if n == nil {
		n = newNode(s, stateKey)
		n.skew.Store(s.defaultNode.skew.Load())
		n.rtt.Store(s.defaultNode.rtt.Load())
		s.nodes[stateKey] = n
		go n.runProbes()
	}
	return n
}

func (s *clientState) formatStateKey(number int) string {
	return s.prefix + "levee-server:{" + strconv.Itoa(number) + "}"
}

// findStateKey returns the lowest-numbered server state key that master serves. Every
// process finds the same key, and finds it again on the replica that replaces master.
func (s *clientState) findStateKey(master *redis.Client) string {
	const maxCandidates = 110_000 // the numbers below this cover every slot
	for number := range maxCandidates {
		if key := s.formatStateKey(number); s.findMaster(key) == master {
			return key
		}
	}
	return s.defaultNode.stateKey
}
