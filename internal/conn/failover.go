package conn

import (
	"context"
	"slices"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/pubsub"
)

// dataLossMargin covers a reply's latency, and the drift between two clocks.
const dataLossMargin = time.Second

// A ServerChange is a failover or restart of one node.
type ServerChange struct {
	// LostSince is a value of [clock.Now]. Writes that Redis acknowledged to this process
	// after it may be lost.
	LostSince time.Duration
	// HoldsKey reports whether a key is on the changed node.
	HoldsKey func(key string) bool

	node *node
}

// OnServerChange registers fn, which is called in a new goroutine for each change that
// is detected before Close.
func (c *Conn) OnServerChange(fn func(ServerChange)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onServerChange = append(c.onServerChange, fn)
}

// TimeSinceServerChange returns the time since the last change of the node that holds
// key, or [clock.MaxDuration] if there was none.
func (c *Conn) TimeSinceServerChange(key string) time.Duration {
	n := c.state.findNode(key)
	changedAt := n.serverState.Load().changedAt
	if changedAt == 0 {
		return clock.MaxDuration
	}
	return time.Duration(max(n.loadSkew().Now()-changedAt, 0)) * time.Millisecond
}

// DropLoadedEntries sets the changed node's ValidFrom to the current time. Every process
// observes that within a second.
func (c *Conn) DropLoadedEntries(ctx context.Context, change ServerChange) error {
	return change.node.probe(ctx, probeDropLoaded)
}

// notifyServerChange runs every cache's callbacks. lostFrom is the time, on the previous
// server's clock, after which the new server may lack writes.
func (n *node) notifyServerChange(previous, current *serverState, lostFrom int64) {
	gap := time.Duration(max(previous.time-lostFrom, 0)) * time.Millisecond
	change := ServerChange{
		LostSince: max(previous.sentAt-gap-dataLossMargin, 0),
		HoldsKey:  func(key string) bool { return n.state.findNode(key) == n },
		node:      n,
	}
	for _, c := range n.state.listConns() {
		if n.outage.Load() == nil { // otherwise closeBreaker logs the change
			c.cfg.Logger.Info("levee: the Redis server has changed", "loaded_entries_dropped", current.validFrom > previous.validFrom)
		}
		c.mu.Lock()
		callbacks := slices.Clone(c.onServerChange)
		c.mu.Unlock()
		for _, fn := range callbacks {
			go fn(change)
		}
	}
}

// resetListeners empties every cache's local tier.
func (s *clientState) resetListeners() {
	for _, c := range s.listConns() {
		s.bus.ResetListeners(c.cfg.Channel + pubsub.WaitersSuffix)
	}
}

func (n *node) loadValidFrom() int64 {
	return max(n.serverState.Load().validFrom, n.inheritedValidFrom.Load())
}

// propagateValidFrom makes a node that gains a slot inherit the ValidFrom of the slot's
// previous owner. Otherwise the slot's dropped entries would become valid again.
func (s *clientState) propagateValidFrom() {
	if !s.topologyLoaded.Load() || !slices.ContainsFunc(s.listNodes(), func(n *node) bool { return n.loadValidFrom() > 0 }) {
		return
	}
	s.slotOwnersMu.Lock()
	defer s.slotOwnersMu.Unlock()
	if s.slotOwners == nil {
		s.slotOwners = make([]*node, slotCount)
	}
	for number, previous := range s.slotOwners {
		owner := s.findNode(formatSlotKey(number))
		s.slotOwners[number] = owner
		if previous != nil && previous != owner {
			storeMax(&owner.inheritedValidFrom, previous.loadValidFrom())
			owner.probeNow.Send()
		}
	}
}
