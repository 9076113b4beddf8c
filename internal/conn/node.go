package conn

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee-cache/levee/internal/batch"
	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/wait"
)

const (
	// Each rttPerBatch of network latency allows one more batch in flight. On a fast
	// network one is best, because batches are then large. Above maxBatchesInFlight,
	// smaller batches cost more than the shorter waits save.
	rttPerBatch        = 100 * time.Microsecond
	maxBatchesInFlight = 4
)

// A node handles the requests for one master, and for the replicas that replace it.
type node struct {
	state       *clientState
	stateKey    string // of its server state in Redis
	reads       *batch.Batcher[readRequest, Value]
	scripts     *batch.Batcher[scriptRequest, Reply]
	readBuffers sync.Pool // of *readBuffer
	probeNow    wait.Signal
	probeLock   chan struct{} // a mutex that can be used in a select

	skew               atomic.Int64
	rtt                atomic.Int64
	readsBlockedUntil  atomic.Int64                // clock.Now at the end of the recovery delay, or 0
	inheritedValidFrom atomic.Int64                // the maximum of the nodes that it took slots from
	outage             atomic.Pointer[outage]      // nil while the breaker is closed
	serverState        atomic.Pointer[serverState] // from the last probe
}

func newNode(state *clientState, stateKey string) *node {
	n := &node{state: state, stateKey: stateKey, probeNow: wait.NewSignal(), probeLock: make(chan struct{}, 1)}
	n.serverState.Store(&serverState{})
	n.reads = batch.New(batch.Config[readRequest, Value]{Send: n.sendReads, MaxInFlight: n.maxInFlight, ReadOnly: true})
	n.scripts = batch.New(batch.Config[scriptRequest, Reply]{Send: n.sendScripts, MaxInFlight: n.maxInFlight, OnComplete: completeAsyncCalls})
	return n
}

func (n *node) close() {
	n.reads.Close(errs.ErrClosed)
	n.scripts.Close(errs.ErrClosed)
}

func (n *node) loadSkew() clock.Skew { return clock.Skew(n.skew.Load()) }

func (n *node) loadRTT() time.Duration { return time.Duration(n.rtt.Load()) }

// recordRTT lowers the estimate immediately and raises it slowly, because load lengthens
// round trips although the network is no slower.
func (n *node) recordRTT(start time.Duration) {
	sample, estimate := int64(clock.Now()-start), n.rtt.Load()
	if estimate != 0 {
		sample = min(sample, estimate+estimate/256+1)
	}
	n.rtt.Store(sample)
}

func (n *node) maxInFlight() int {
	return min(max(int(n.loadRTT()/rttPerBatch), 1), maxBatchesInFlight)
}

// A poolVersion changes whenever a node's connection pool dials.
type poolVersion struct {
	master    singleClient // nil unless on a Cluster, since a client wrapper may not be comparable
	dialCount uint32
}

// findMaster returns the client of the node's current server, or nil if it has none.
func (n *node) findMaster() singleClient {
	if n.state.cluster == nil {
		return n.state.client.(singleClient)
	}
	if n.state.topologyLoaded.Load() {
		if master := n.state.findMaster(n.stateKey); master != nil {
			return master
		}
	}
	return nil
}

func (n *node) readPoolVersion() poolVersion {
	master := n.findMaster()
	switch {
	case master == nil:
		return poolVersion{}
	case n.state.cluster == nil:
		return poolVersion{dialCount: countDials(master)}
	}
	return poolVersion{master, countDials(master)}
}

// hasReconnected reports whether a connection has been dialed since the last probe. That
// connection may lead to a different server.
func (n *node) hasReconnected() bool {
	probed := n.serverState.Load()
	return probed.epoch == "" || n.readPoolVersion() != probed.poolVersion
}

// hasDialedSince implements [server].
func (n *node) hasDialedSince(since time.Duration) bool {
	return n.hasReconnected() || n.serverState.Load().reconnectedAt >= since
}

// ping implements [server].
func (n *node) ping(ctx context.Context) error {
	if err := n.state.loadClusterTopology(ctx); err != nil {
		return err
	}
	master := n.findMaster()
	if master == nil {
		return errors.New("no master serves the slot")
	}
	return pingClient(ctx, master, n.state.timeout)
}

func (n *node) newWatchdog() *watchdog { return &watchdog{timeout: n.state.timeout, server: n} }

// newBatchWatchdog returns a watchdog that trips the breaker.
func (n *node) newBatchWatchdog(measureBytes func(context.Context) int) *watchdog {
	w := n.newWatchdog()
	w.measureBytes, w.onTimeout = measureBytes, func(err error) { _ = n.tripBreaker(err) }
	return w
}

type nodeSet []*node

func (s *nodeSet) add(n *node) {
	if !slices.Contains(*s, n) {
		*s = append(*s, n)
	}
}
