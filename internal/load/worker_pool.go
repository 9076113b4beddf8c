package load

import (
	"sync"
	"time"
)

// idleTimeout is the longest that a worker stays idle.
const idleTimeout = 250 * time.Millisecond

// A workerPool runs each task immediately, on an idle goroutine if there is one. A new
// goroutine spends longer growing its stack than a fast load takes: without the pool, the
// benchmark target/miss-func loses over 15%.
type workerPool struct {
	mu        sync.Mutex
	idle      []chan func() // the most recent last, since its stack is still in the CPU cache
	idleTimer *time.Timer   // nil while no worker is idle
	closed    bool
}

func (p *workerPool) run(task func()) {
	p.mu.Lock()
	if len(p.idle) == 0 {
		p.mu.Unlock()
		go p.runWorker(task)
		return
	}
	tasks := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	p.mu.Unlock()
	tasks <- task
}

func (p *workerPool) runWorker(task func()) {
	for tasks := make(chan func(), 1); task != nil; task = <-tasks {
		task()
		if !p.markIdle(tasks) {
			return
		}
	}
}

// markIdle returns false if the pool is closed.
func (p *workerPool) markIdle(tasks chan func()) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return false
	}
	p.idle = append(p.idle, tasks)
	if p.idleTimer == nil {
		p.idleTimer = time.AfterFunc(idleTimeout, p.stopIdle)
	}
	return true
}

func (p *workerPool) stopIdle() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, tasks := range p.idle {
		close(tasks)
	}
	if p.idleTimer != nil {
		p.idleTimer.Stop()
	}
	p.idle, p.idleTimer = nil, nil
}

// close stops the idle workers, and each other worker when its task returns.
func (p *workerPool) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.stopIdle()
}
