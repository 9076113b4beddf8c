package testenv

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// proxyConn is one client connection through the proxy. It tracks the protocol state to
// match each reply to its command.
type proxyConn struct {
	proxy          *Proxy
	client, server net.Conn
	ctx            context.Context // canceled when the connection is closed
	cancel         context.CancelFunc
	isSubscriber   atomic.Bool
	dataLost       atomic.Bool // data was dropped, so no later data may be delivered

	// Only onCommand uses these.
	setup   []frame
	inMulti bool

	mu      sync.Mutex
	pending []request // sent and awaiting replies, oldest first
}

// request is a command that awaits its replies.
type request struct {
	frame            frame
	setup            []frame // the commands that set its protocol, user and database
	remainingReplies int
	action           frameAction
	isDuplicate      bool // its reply is discarded
}

func newProxyConn(p *Proxy, client, server net.Conn) *proxyConn {
	c := &proxyConn{proxy: p, client: client, server: server}
	c.ctx, c.cancel = context.WithCancel(p.ctx)
	return c
}

// run forwards traffic until both directions are closed.
func (c *proxyConn) run() {
	defer c.close()
	defer context.AfterFunc(c.ctx, c.close)()
	var inbound sync.WaitGroup
	inbound.Go(func() {
		c.forward(c.client, c.server, c.onCommand, func() time.Duration { return 0 })
		// A full close could make the server drop commands that it has not read yet.
		_ = c.server.(*net.TCPConn).CloseWrite()
	})
	c.forward(c.server, c.client, c.onReply, func() time.Duration { return time.Duration(c.proxy.latency.Load()) })
	if c.proxy.canDeliver(c) { // a blackhole also hides the server's disconnect
		c.close()
	}
	inbound.Wait()
}

func (c *proxyConn) close() {
	_ = c.client.Close()
	_ = c.server.Close()
	c.cancel()
}

func (c *proxyConn) onCommand(f frame, out *packetBuffer) {
	req := request{frame: f, setup: c.setup, remainingReplies: 1}
	candidates := statefulFaults
	switch name := f.parseStrings(1); {
	case name.Is(subscribeCommands...):
		c.isSubscriber.Store(true)
		req.remainingReplies = max(len(f.parseCommand())-1, 1)
	case name.Is(unsubscribeCommands...):
		req.remainingReplies = 0 // only the server knows the reply count, so they are forwarded as pushes
	case name.Is("hello", "auth", "select"):
		c.setup = append(c.setup, f)
	case name.Is("multi", "exec", "discard"):
		c.inMulti = name.Is("multi")
	case !c.inMulti && !c.isSubscriber.Load() && !name.Is("client", "watch", "unwatch", "quit", "reset"):
		candidates = commandFaults
	}
	req.action = c.proxy.injector.selectAction(req, nil, candidates)

	c.mu.Lock()
	if req.remainingReplies > 0 {
		c.pending = append(c.pending, req)
	}
	if req.action.fault == DuplicateCommand {
		c.pending = append(c.pending, request{remainingReplies: 1, isDuplicate: true})
	}
	c.mu.Unlock()
	out.add(f, req.action)
}

var (
	subscribeCommands   = []string{"subscribe", "psubscribe", "ssubscribe"}
	unsubscribeCommands = []string{"unsubscribe", "punsubscribe", "sunsubscribe"}
)

func (c *proxyConn) onReply(f frame, out *packetBuffer) {
	// RESP2 has no push type: on a subscriber, a push is an array whose first element is its kind.
	var kind Command
	if f[0] == '>' || (f[0] == '*' && c.isSubscriber.Load()) {
		kind = f.parseStrings(1)
	}
	var req request
	candidates := replyFaults
	switch {
	case kind.Is("message", "pmessage", "smessage"):
		candidates = messageFaults
	case kind.Is(subscribeCommands...), f[0] != '>' && !kind.Is(unsubscribeCommands...):
		req = c.matchRequest(f)
	}
	if req.isDuplicate {
		return
	}
	if req.action.fault == ReplayCommand {
		c.proxy.scheduleReplay(req)
	}
	out.add(f, c.proxy.injector.selectAction(req, f, candidates))
}

// matchRequest returns the request that reply belongs to, if any.
func (c *proxyConn) matchRequest(reply frame) request {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.pending) == 0 {
		return request{}
	}
	req := &c.pending[0]
	// A single error reply rejects a subscription to any number of channels.
	req.remainingReplies--
	if req.remainingReplies == 0 || reply[0] == '-' {
		c.pending = c.pending[1:]
	}
	return *req
}
