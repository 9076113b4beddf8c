package conn

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/errs"
)

const (
	// probeInterval lets every process observe a change of the server state within a second.
	probeInterval       = 900 * time.Millisecond
	outageProbeInterval = 50 * time.Millisecond
)

// probeScript writes, so it fails on a server that could not apply an invalidation.
var probeScript = luaDir.Script("probe")

// A serverState is the result of a probe. lua/probe.lua describes the stored fields.
type serverState struct {
	epoch, runID               string
	time, changedAt, validFrom int64 // Unix milliseconds on the server's clock

	sentAt        time.Duration // clock.Now when the probe was sent
	poolVersion   poolVersion   // just before that
	reconnectedAt time.Duration // clock.Now when a probe last found a new poolVersion
}

type probeKind int

const (
	probeAlways        probeKind = iota
	probeIfReconnected           // is skipped if another probe has covered the new connection
	probeDropLoaded              // also sets validFrom to the current time
)

// verifyServer ensures that the replies that just arrived came from the server that the
// last probe saw, or else that the change is handled before they are used.
func (n *node) verifyServer(ctx context.Context) error {
	if !n.hasReconnected() {
		return nil
	}
	return n.probe(ctx, probeIfReconnected)
}

// probe reads the node's clock and server state, and opens or closes the breaker.
func (n *node) probe(ctx context.Context, kind probeKind) error {
	s := n.state
	select {
	case n.probeLock <- struct{}{}:
		defer func() { <-n.probeLock }()
	case <-ctx.Done():
		return ctx.Err()
	case <-s.lifecycleCtx.Done():
		return errs.ErrClosed
	}
	if kind == probeIfReconnected && !n.hasReconnected() {
		return nil
	}
	o := n.outage.Load()
	if o != nil && s.topologyLoaded.Load() {
		s.cluster.ReloadState(ctx)
	}
	err := n.updateServerState(ctx, kind)
	if err == nil && !s.endpointDetected.Load() {
		err = n.detectEndpointType(ctx)
		s.endpointDetected.Store(err == nil)
	}
	if s.cluster == nil && isServerError(err, "MOVED") {
		err = errClusterNode
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return n.tripBreaker(err)
	case o != nil:
		n.closeBreaker(o)
	}
	return nil
}

func (n *node) updateServerState(ctx context.Context, kind probeKind) error {
	s, previous := n.state, n.serverState.Load()
	if s.cluster != nil && !s.topologyLoaded.Load() {
		if _, err := runWatched(ctx, n.newWatchdog(), func(ctx context.Context) (any, error) { return nil, s.loadClusterTopology(ctx) }); err != nil {
			return err
		}
	}
	next := &serverState{sentAt: clock.Now(), poolVersion: n.readPoolVersion(), reconnectedAt: previous.reconnectedAt}
	args := []any{previous.epoch, previous.runID, previous.time, n.loadValidFrom(), s.deterministic, kind == probeDropLoaded}
	if n == s.defaultNode {
		args = s.appendHints(args)
	}
	replies, err := n.runUnbatched(ctx, Call{Script: probeScript, Keys: []string{n.stateKey}, Args: args})
	if err != nil {
		return err
	}
	reply := replies[0]
	fields, _ := reply.Value.([]any)
	if len(fields) < 6 {
		return fmt.Errorf("a probe returned %d values", len(fields))
	}
	changed, lostFrom := asInt64(fields[0]) == 1, asInt64(fields[1])
	next.epoch, _ = fields[2].(string)
	next.runID, _ = fields[3].(string)
	next.time, next.changedAt, next.validFrom = parseTimestampMillis(reply.Timestamp), asInt64(fields[4]), asInt64(fields[5])
	if next.poolVersion != previous.poolVersion {
		next.reconnectedAt = clock.Now()
	}
	n.skew.Store(int64(reply.Skew))
	n.serverState.Store(next)

	loadedDropped := next.validFrom > previous.validFrom
	if changed || loadedDropped && previous.epoch != "" {
		s.resetListeners()
	}
	if n == s.defaultNode || loadedDropped {
		s.propagateValidFrom()
	}
	if changed {
		n.notifyServerChange(previous, next, lostFrom)
	}
	if n == s.defaultNode {
		s.applyHints(fields[6:])
	}
	return nil
}

func asInt64(field any) int64 {
	n, _ := field.(int64)
	return n
}

// runProbes probes even an idle node, to keep its clock offset current and to detect the
// outages after which other processes have pending invalidations.
func (n *node) runProbes() {
	defer n.close()
	s := n.state
	for {
		interval := probeInterval
		if n.outage.Load() != nil {
			interval = outageProbeInterval
		}
		select {
		case <-s.lifecycleCtx.Done():
			return
		case <-n.probeNow:
		case <-time.After(interval):
		}
		s.nodesByMaster.Clear() // slots may have moved
		_ = n.probe(s.lifecycleCtx, probeAlways)
	}
}

// loadClusterTopology enables routing even if a master is down. Otherwise a process that
// starts then would bypass the whole Cluster.
func (s *clientState) loadClusterTopology(ctx context.Context) error {
	if s.cluster == nil || s.topologyLoaded.Load() {
		return nil
	}
	_, err := s.cluster.MasterForKey(ctx, s.defaultNode.stateKey)
	if err == nil || errors.Is(err, redis.ErrClusterTopologyUnhealthy) {
		s.topologyLoaded.Store(true)
	}
	return err
}
