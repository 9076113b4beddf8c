package policy

import "sync/atomic"

// A Call is the limiters' state for one load. A load that a loader starts is nested in
// that loader's call, and must not be blocked by it.
type Call struct {
	Parent *Call

	permit  atomic.Pointer[Permit]  // nil unless the call holds one
	breaker atomic.Pointer[Breaker] // that admitted the call
}

// admittedBy reports whether b admitted c, which may be nil, or one of its ancestors.
func (c *Call) admittedBy(b *Breaker) bool {
	for ; c != nil; c = c.Parent {
		if c.breaker.Load() == b {
			return true
		}
	}
	return false
}

// findPermit returns the permit of limit that c or its nearest ancestor holds, or nil.
func (c *Call) findPermit(limit *Concurrency) *Permit {
	for ; c != nil; c = c.Parent {
		if permit := c.permit.Load(); permit != nil && permit.limit == limit {
			return permit
		}
	}
	return nil
}

// HoldsPermit reports whether c or one of its ancestors holds a permit of limit.
func (c *Call) HoldsPermit(limit *Concurrency) bool { return c.findPermit(limit) != nil }
