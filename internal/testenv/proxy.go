package testenv

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// Proxy is a fault-injecting TCP proxy for one Redis server. Like TCP, it never skips or
// reorders data within a connection: once a frame is lost, so is the rest of that
// connection. Its methods are safe for concurrent use.
type Proxy struct {
	Addr string // where clients connect

	t          TB
	upstream   atomic.Value    // the server's address
	ctx        context.Context // canceled when the test ends
	goroutines sync.WaitGroup

	latency            atomic.Int64 // a time.Duration
	pendingReplayCount atomic.Int64 // scheduled by ReplayCommand
	injector           faultInjector

	mu           sync.Mutex
	listener     net.Listener // nil after RefuseConnections
	conns        map[*proxyConn]struct{}
	isBlackholed func(*proxyConn) bool // selects the blackholed connections; nil for none
}

// NewProxy forwards connections to the server at addr until the test ends.
func NewProxy(t TB, addr string) *Proxy {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	p := &Proxy{Addr: LoopbackAddr(ReservePort(t)), t: t, ctx: ctx, conns: map[*proxyConn]struct{}{}}
	p.upstream.Store(addr)
	t.Cleanup(func() {
		cancel()
		p.RefuseConnections()
		p.goroutines.Wait()
	})
	p.listen()
	return p
}

// Client returns a new client of the proxy with go-redis's defaults, closed when
// the test ends.
func (p *Proxy) Client() *redis.Client { return newRedisClient(p.t, p.Addr) }

// SetLatency adds d to every round trip and to every Pub/Sub delivery. Delays
// overlap, so throughput is not limited.
func (p *Proxy) SetLatency(d time.Duration) { p.latency.Store(int64(d)) }

// Blackhole discards all traffic until ClearFaults. Connections are still accepted.
func (p *Proxy) Blackhole() { p.setBlackhole(matchAll) }

// BlackholeSubscribers discards, until ClearFaults, the traffic of every connection that has
// subscribed or subscribes later. It replaces an earlier Blackhole.
func (p *Proxy) BlackholeSubscribers() { p.setBlackhole(matchSubscribers) }

// CloseConnections closes every open connection, discarding its delayed and held frames.
func (p *Proxy) CloseConnections() { p.closeMatching(matchAll) }

// CloseSubscribers closes every connection that has subscribed.
func (p *Proxy) CloseSubscribers() { p.closeMatching(matchSubscribers) }

// SetUpstream changes the upstream address to addr and closes every open connection, as a managed
// service's endpoint does in a failover.
func (p *Proxy) SetUpstream(addr string) {
	p.upstream.Store(addr)
	p.CloseConnections()
}

// RefuseConnections stops listening until ClearFaults. Open connections are unaffected.
func (p *Proxy) RefuseConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		_ = p.listener.Close()
		p.listener = nil
	}
}

// ClearFaults undoes Blackhole, RefuseConnections and SetFaults, and closes the connections that lost
// data. Latency, holds and scheduled duplicates are unaffected.
func (p *Proxy) ClearFaults() {
	p.t.Helper()
	p.SetFaults(Faults{})
	p.setBlackhole(nil)
	p.listen()
	p.closeMatching(func(c *proxyConn) bool { return c.dataLost.Load() })
}

func matchAll(*proxyConn) bool { return true }

func matchSubscribers(c *proxyConn) bool { return c.isSubscriber.Load() }

func (p *Proxy) setBlackhole(match func(*proxyConn) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isBlackholed = match
}

// canDeliver reports whether c can still deliver data. If not, the caller drops the data, so
// it sets dataLost, under mu so that a concurrent ClearFaults observes it.
func (p *Proxy) canDeliver(c *proxyConn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isBlackholed != nil && p.isBlackholed(c) {
		c.dataLost.Store(true)
	}
	return !c.dataLost.Load()
}

func (p *Proxy) closeMatching(match func(*proxyConn) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.conns {
		if match(c) {
			c.close()
		}
	}
}

func (p *Proxy) listen() {
	p.t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		return
	}
	// A child forked just before RefuseConnections keeps the port busy until its exec.
	WaitUntil(p.t, "the proxy's port", func() (err error) {
		p.listener, err = net.Listen("tcp", p.Addr)
		return err
	})
	listener := p.listener
	p.goroutines.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.goroutines.Go(func() { p.serve(client) })
		}
	})
}

func (p *Proxy) serve(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", p.upstream.Load().(string))
	if err != nil {
		return
	}
	c := newProxyConn(p, client, server)
	p.mu.Lock()
	p.conns[c] = struct{}{}
	p.mu.Unlock()

	c.run()

	p.mu.Lock()
	delete(p.conns, c)
	p.mu.Unlock()
}
