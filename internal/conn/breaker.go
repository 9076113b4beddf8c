package conn

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/levee-cache/levee/internal/clock"
)

// maxRecoveryDelay bounds how long reads bypass Redis after an outage, while every process
// delivers its pending invalidations. go-redis itself can take a second to dial again.
const maxRecoveryDelay = time.Second

var errRecovering = wrapUnavailable(errors.New("waiting for other processes to deliver their invalidations"))

// An outage is the state of an open circuit breaker. The first failure opens a node's
// breaker, and a successful probe closes it.
type outage struct {
	err         error
	start       time.Duration
	stateBefore *serverState
}

// checkWritable returns an error while the breaker is open.
func (n *node) checkWritable() error {
	if o := n.outage.Load(); o != nil {
		return o.err
	}
	return nil
}

// checkRecovered returns an error during the recovery delay that follows an outage.
func (n *node) checkRecovered() error {
	if until := n.readsBlockedUntil.Load(); until != 0 {
		if int64(clock.Now()) < until {
			return errRecovering
		}
		n.readsBlockedUntil.CompareAndSwap(until, 0)
	}
	return nil
}

// handleError records the error of a command that was sent under ctx for c, and returns
// the error for its caller.
func (n *node) handleError(ctx context.Context, c *Conn, err error) error {
	switch {
	case ctx.Err() != nil:
		return err // the batch was abandoned, and its callers already have an error
	case isCommandError(err):
		c.recordCommandError(err)
		return fmt.Errorf("levee: Redis returned an error: %w", err)
	}
	return n.tripBreaker(err)
}

// tripBreaker opens the breaker and fails every pending request.
func (n *node) tripBreaker(cause error) error {
	err := wrapUnavailable(cause)
	if n.openBreaker(err, cause) {
		n.probeNow.Send()
	}
	n.reads.Fail(err)
	n.scripts.Fail(err)
	return err
}

// openBreaker reports whether the breaker was closed. Each cache logs one line for an
// outage, however many nodes it affects.
func (n *node) openBreaker(err, cause error) (wasClosed bool) {
	s := n.state
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.conns {
		c.cfg.Counters.RedisErrors.Add(1)
	}
	if o := n.outage.Load(); o != nil {
		// The server may have restarted with an invalid configuration, which needs another log line.
		if asConfigError(o.err) == nil && asConfigError(cause) != nil {
			n.outage.Store(&outage{err, o.start, o.stateBefore})
			s.logOutageLocked(cause)
		}
		return false
	}
	n.outage.Store(&outage{err, clock.Now(), n.serverState.Load()})
	s.openBreakers++
	if s.openBreakers == 1 {
		s.outageStart = clock.Now()
		s.logOutageLocked(cause)
	}
	return true
}

func (s *clientState) logOutageLocked(cause error) {
	s.outageCause = cause
	for _, c := range s.conns {
		c.logOutage(cause)
	}
}

func (c *Conn) logOutage(cause error) {
	if configErr := asConfigError(cause); configErr != nil {
		cause = configErr
	}
	c.cfg.Logger.Warn("levee: Redis is unavailable", "error", cause)
}

// closeBreaker ends an outage. Other processes accumulated pending invalidations for its
// whole duration, so reads stay blocked for that long again, up to maxRecoveryDelay.
func (n *node) closeBreaker(o *outage) {
	s, state, now := n.state, n.serverState.Load(), clock.Now()
	n.readsBlockedUntil.Store(int64(now + min(now-o.start, maxRecoveryDelay)))
	s.mu.Lock()
	defer s.mu.Unlock()
	n.outage.Store(nil)
	s.openBreakers--
	if s.openBreakers > 0 {
		return
	}
	for _, c := range s.conns {
		c.cfg.Logger.Info("levee: Redis is available again", "after", (now - s.outageStart).Round(time.Millisecond),
			"server_changed", state.epoch != o.stateBefore.epoch && o.stateBefore.epoch != "",
			"loaded_entries_dropped", state.validFrom > o.stateBefore.validFrom)
	}
}
