package load

import (
	"errors"
	"slices"
	"time"

	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/bisect"
	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/errs"
)

const (
	// If the first failuresBeforeProbe retries fail, up to maxProbes callers are loaded
	// individually. If they fail too, no batch is bisected for bisectionCooldown.
	failuresBeforeProbe = 2
	maxProbes           = 3
	bisectionCooldown   = time.Second
	// maxConsecutiveFailures detects an outage that begins during a bisection.
	maxConsecutiveFailures = 24
)

// loadWithBisection loads items through the guards. It bisects a failed batch by caller, so
// that one caller's invalid key does not fail the callers whose misses were merged with it.
// A database that is down receives a few more calls, not one for each caller.
func (c *call) loadWithBisection(items []*guard.Item) {
	if len(items) == 0 {
		return
	}
	l := c.loader
	err := l.handler(c, items)
	if err == nil {
		return
	}
	b := bisector{call: c, callers: c.groupByCaller(items), lastErr: err}
	if len(b.callers) == 1 || !b.isRetryable() || clock.Now() < time.Duration(l.cooldownUntil.Load()) {
		FailItems(items, err)
		return
	}
	c.isBisecting.Store(true)
	unresolved := bisect.Run(b.callers, b.tryGroup)
	FailItems(slices.Concat(unresolved...), b.lastErr)
}

// groupByCaller groups items by the read that they came from.
func (c *call) groupByCaller(items []*guard.Item) (callers [][]*guard.Item) {
	var previousRead *Read
	for i := range c.loads {
		f := c.loads[i].flight
		if len(items) == 0 || &c.loads[i].item != items[0] {
			continue // resolved from the write-behind queue
		}
		if f.read != previousRead {
			callers, previousRead = append(callers, nil), f.read
		}
		callers[len(callers)-1] = append(callers[len(callers)-1], items[0])
		items = items[1:]
	}
	return callers
}

// A bisector retries the callers of one failed batch.
type bisector struct {
	call    *call
	callers [][]*guard.Item // each caller's items, or nil once they have a result

	lastErr             error
	anySucceeded        bool
	consecutiveFailures int
}

func (b *bisector) isRetryable() bool {
	return b.call.Err() == nil && !errors.Is(b.lastErr, errs.ErrOverloaded) && b.consecutiveFailures < maxConsecutiveFailures
}

func (b *bisector) tryGroup(group [][]*guard.Item) bisect.Result {
	switch {
	case b.loadGroup(group):
		return bisect.Succeeded
	case b.isRetryable() && (b.anySucceeded || b.consecutiveFailures < failuresBeforeProbe || b.probeSingleCallers()):
		return bisect.Failed
	}
	return bisect.Aborted
}

// loadGroup loads a subslice of b.callers, and reports whether that succeeded.
func (b *bisector) loadGroup(group [][]*guard.Item) bool {
	items := slices.Concat(group...)
	if len(items) == 0 {
		return true
	}
	err := b.call.loader.handler(b.call, items)
	if err == nil || len(group) == 1 {
		FailItems(items, err)
		clear(group)
	}
	if err != nil {
		b.lastErr = err
		b.consecutiveFailures++
		return false
	}
	b.anySucceeded, b.consecutiveFailures = true, 0
	return true
}

// probeSingleCallers reports whether one of the last callers can be loaded alone, which
// distinguishes invalid keys at the start of the batch from an outage: see
// TestMalformedKeysInMergedBatchFailOnlyTheirCallers.
func (b *bisector) probeSingleCallers() bool {
	for i := len(b.callers) - 1; b.callers[i] != nil && b.isRetryable(); i-- {
		if i < len(b.callers)-maxProbes {
			b.call.loader.cooldownUntil.Store(int64(clock.Now() + bisectionCooldown))
			return false
		}
		if b.loadGroup(b.callers[i : i+1]) {
			return true
		}
	}
	return false
}
