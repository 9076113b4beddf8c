package load

import (
	"errors"
	"fmt"
	"time"
)

const (
	maxNestingDepth = 100
	// maxNestedWait is how long a nested read waits for a load that may itself be waiting
	// for that read, or for its parent's permit.
	maxNestedWait = 250 * time.Millisecond
)

var errCycle = errors.New("levee: a loader reads the key that it is loading")

// A nestedRead is the state of a read that a loader makes, where sharing a flight could
// deadlock. It is nil for all other reads.
type nestedRead struct {
	unshared map[string]bool // Redis keys to load without joining a flight
}

// checkNesting rejects a read that would recurse forever. One key of a batch may depend
// on another, so only a read of all the keys that an ancestor is loading is a cycle.
func (l *Loader) checkNesting(parent *call, misses []*Miss) (*nestedRead, error) {
	if parent == nil {
		return nil, nil
	}
	parent.loader.hasNestedReads.Store(true)
	if !l.hasNestedReads.Load() && !parent.limits.HoldsPermit(l.cfg.Policy.Concurrency) {
		return nil, nil
	}
	nested, requestedKeys := &nestedRead{unshared: map[string]bool{}}, map[string]bool{}
	for _, miss := range misses {
		requestedKeys[miss.Snapshot.Key] = true
	}
	for depth, ancestor := 1, parent; ancestor != nil; depth, ancestor = depth+1, ancestor.read.parent {
		if depth > maxNestingDepth {
			return nil, fmt.Errorf("levee: loads are nested more than %d deep", maxNestingDepth)
		}
		if ancestor.loader != l {
			continue
		}
		allRequested := true
		for i := range ancestor.loads {
			key := ancestor.loads[i].flight.snapshot.Key
			allRequested = allRequested && requestedKeys[key]
			nested.unshared[key] = true
		}
		if allRequested {
			return nil, errCycle
		}
	}
	return nested, nil
}

func (n *nestedRead) mustLoadUnshared(key string) bool { return n != nil && n.unshared[key] }

func (n *nestedRead) markUnshared(key string) {
	if n != nil {
		n.unshared[key] = true
	}
}

// startTimeout returns a channel that is closed after maxNestedWait, or nil if n is nil.
func (n *nestedRead) startTimeout() <-chan struct{} {
	if n == nil {
		return nil
	}
	expired := make(chan struct{})
	time.AfterFunc(maxNestedWait, func() { close(expired) })
	return expired
}
