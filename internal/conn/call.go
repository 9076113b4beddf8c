package conn

import (
	"context"
	"crypto/rand"

	"github.com/levee-cache/levee/internal/batch"
	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/lua"
)

// A Call is one invocation of a script. It must not be modified once started.
type Call struct {
	Script *lua.Script
	Keys   []string // at least one, and all in one Cluster slot
	Args   []any
	// Message is published on the cache's channel at the end of the script, concatenated
	// with those of the calls that it was merged with.
	Message string
	// Staged, if not empty, is stored under the last key, a result of [Conn.NewStagingKey],
	// just before the script runs. It expires unless the script renames it.
	Staged string
	// IsRead is true if the reply may be served to a caller. Such a call fails during the
	// recovery delay that follows an outage.
	IsRead bool
	// ReplySize is the expected size of the reply in bytes, if it has the value of Keys[0].
	ReplySize int
}

// NewStagingKey returns a unique key with the hash tag of key, in case the server is
// later found to be sharded.
func (c *Conn) NewStagingKey(key string) string {
	return c.cfg.Prefix + "levee-stage:" + rand.Text() + "{" + parseHashTag(key) + "}"
}

// A Reply is the result of a Call.
type Reply struct {
	Value     any    // a string, an int64, a []any of those, or nil
	Timestamp string // the script's variable of that name
	Nonce     string // likewise
	Skew      clock.Skew
	ValidFrom int64 // as in [Value]
	Err       error
}

type scriptRequest struct {
	*Call
	conn   *Conn       // nil for probes
	onDone func(Reply) // nil unless sent by RunAsync
}

func (r scriptRequest) channel() string {
	if r.conn == nil {
		return ""
	}
	return r.conn.cfg.Channel
}

// A PendingCall is a call that has been started.
type PendingCall struct {
	conn   *Conn
	future batch.Future[scriptRequest, Reply]
	err    error
}

// Wait returns the call's reply. If ctx is done first, the reply has ctx.Err(), and Wait
// may be called again with another context.
func (p PendingCall) Wait(ctx context.Context) Reply {
	if p.err != nil {
		return Reply{Err: p.err}
	}
	reply, err := p.future.WaitUnlessClosed(ctx, &p.conn.closed)
	if err != nil {
		return Reply{Err: err}
	}
	return *reply
}

func (c *Conn) routeCall(call *Call) (*node, error) {
	if call.IsRead {
		return c.routeRead(call.Keys[0])
	}
	return c.routeWrite(call.Keys[0])
}

// Start sends a call. Wait must follow immediately, as for [batch.Batcher.Submit].
func (c *Conn) Start(call *Call) PendingCall {
	n, err := c.routeCall(call)
	if err != nil {
		return PendingCall{err: err}
	}
	return PendingCall{conn: c, future: n.scripts.Submit(scriptRequest{Call: call, conn: c}, call.transferSize())}
}

// StartMany is Start for calls that may be on any nodes, and may run in any order.
func (c *Conn) StartMany(calls []Call) []PendingCall {
	if len(calls) == 1 {
		return []PendingCall{c.Start(&calls[0])}
	}
	pending := make([]PendingCall, len(calls))
	var nodes nodeSet
	for i := range calls {
		call := &calls[i]
		n, err := c.routeCall(call)
		if err != nil {
			pending[i].err = err
			continue
		}
		pending[i] = PendingCall{conn: c, future: n.scripts.Add(scriptRequest{Call: call, conn: c}, call.transferSize())}
		nodes.add(n)
	}
	for _, n := range nodes {
		n.scripts.Flush()
	}
	return pending
}

// Run starts a call and waits for it. If the breaker is closed, the call is sent even if
// ctx is already done.
func (c *Conn) Run(ctx context.Context, call Call) Reply { return c.Start(&call).Wait(ctx) }

// RunMany is Run for calls that may be on any nodes, and may run in any order.
func (c *Conn) RunMany(ctx context.Context, calls []Call) []Reply {
	replies := make([]Reply, len(calls))
	for i, pending := range c.StartMany(calls) {
		replies[i] = pending.Wait(ctx)
	}
	return replies
}

// RunAsync adds a call to the next batch, where it runs before the synchronous calls. It
// never blocks. onDone runs exactly once, with no lock held, and must not block.
func (c *Conn) RunAsync(call *Call, onDone func(Reply)) {
	n, err := c.routeCall(call)
	if err != nil {
		onDone(Reply{Err: err})
		return
	}
	n.scripts.SubmitAsync(scriptRequest{call, c, onDone}, call.transferSize())
}

func completeAsyncCalls(requests []scriptRequest, replies []Reply, err error) {
	for i, request := range requests {
		switch {
		case request.onDone == nil:
		case err != nil:
			request.onDone(Reply{Err: err})
		default:
			request.onDone(replies[i])
		}
	}
}

// ListErrors returns the Err of each reply.
func ListErrors(replies []Reply) []error {
	list := make([]error, len(replies))
	for i := range replies {
		list[i] = replies[i].Err
	}
	return list
}

func (c *Call) transferSize() int { return c.requestSize() + c.ReplySize }

func (c *Call) requestSize() int {
	bytes := len(c.Staged)
	for _, arg := range c.Args {
		switch arg := arg.(type) {
		case string:
			bytes += len(arg)
		case *string:
			bytes += len(*arg)
		case []byte:
			bytes += len(arg)
		}
	}
	return bytes
}
