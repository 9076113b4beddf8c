package policy

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/levee-cache/levee/internal/errs"
)

// Concurrency limits the number of concurrent calls to a database.
type Concurrency struct {
	semaphore chan struct{}
	limitErr  error
}

// NewConcurrency returns a limit of n calls.
func NewConcurrency(n int) *Concurrency {
	return &Concurrency{make(chan struct{}, n), fmt.Errorf("%w: %d loads are running (guard.Concurrency)", errs.ErrOverloaded, n)}
}

// Limit returns how many calls may run, or 0 if c is nil.
func (c *Concurrency) Limit() int {
	if c == nil {
		return 0
	}
	return cap(c.semaphore)
}

// A Permit is the right to run one call. Nested loads can borrow it, one at a time.
type Permit struct {
	limit  *Concurrency
	call   *Call
	source chan struct{} // the semaphore from which it was acquired

	mu       sync.Mutex
	nested   chan struct{} // of capacity 1, created for the first nested load that borrows it
	released bool
}

// Acquire waits at most maxWait for a permit.
func (c *Concurrency) Acquire(ctx context.Context, call *Call, maxWait time.Duration) (*Permit, error) {
	source := c.acquireSemaphore(ctx, call, maxWait)
	if source == nil {
		return nil, c.limitErr
	}
	permit := &Permit{limit: c, call: call, source: source}
	call.permit.Store(permit)
	return permit, nil
}

func (c *Concurrency) acquireSemaphore(ctx context.Context, call *Call, maxWait time.Duration) chan struct{} {
	select {
	case c.semaphore <- struct{}{}:
		return c.semaphore
	default:
	}
	nested := call.findPermit(c).getNestedSemaphore()
	select {
	case c.semaphore <- struct{}{}:
		return c.semaphore
	case nested <- struct{}{}:
		return nested
	case <-time.After(maxWait):
	case <-ctx.Done():
	}
	return nil
}

// getNestedSemaphore returns the semaphore with which nested loads borrow p, or nil.
func (p *Permit) getNestedSemaphore() chan struct{} {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.nested == nil && !p.released {
		p.nested = make(chan struct{}, 1)
	}
	return p.nested
}

// Release returns the permit once no nested load is using it.
func (p *Permit) Release() {
	p.call.permit.CompareAndSwap(p, nil)
	p.mu.Lock()
	p.released = true
	nested := p.nested
	p.mu.Unlock()
	if nested == nil {
		<-p.source
		return
	}
	select {
	case nested <- struct{}{}:
		<-p.source
	default:
		go func() {
			nested <- struct{}{}
			<-p.source
		}()
	}
}
