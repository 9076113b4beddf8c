package testenv

import (
	"errors"
	"slices"
	"sync"
)

// interceptor intercepts the next matching frame, once.
type interceptor struct {
	proxy       *Proxy
	match       func(cmd Command, reply frame) bool // reply is nil for an inbound command
	released    chan struct{}                       // nil if the frame is not held
	intercepted chan struct{}
	request     request // set before intercepted is closed
}

// Intercepted is closed once a frame has matched.
func (i *interceptor) Intercepted() <-chan struct{} { return i.intercepted }

// Wait waits until a frame has matched, and returns its command. It fails the
// test if none does.
func (i *interceptor) Wait() Command {
	i.proxy.t.Helper()
	WaitUntil(i.proxy.t, "the proxy to intercept a frame", func() error {
		select {
		case <-i.intercepted:
			return nil
		default:
			return errors.New("no frame matched")
		}
	})
	return i.request.frame.parseCommand()
}

// Hold blocks one frame, and the subsequent ones on its connection.
type Hold struct {
	*interceptor
	once sync.Once
}

// Release forwards the held frame. A command reaches Redis even if its client has
// disconnected in the meantime.
func (h *Hold) Release() { h.once.Do(func() { close(h.released) }) }

// Capture records one command, which is forwarded normally.
type Capture struct{ *interceptor }

// Replay waits for the command, runs it again on a new connection without faults, and
// returns the reply in RESP.
func (c *Capture) Replay() string {
	c.proxy.t.Helper()
	c.Wait()
	reply, err := c.proxy.replay(c.request)
	Must(c.proxy.t, "replay a command", err)
	return string(reply)
}

// HoldCommand holds the next matching command before Redis receives it. Here and
// below, match must not call the proxy.
func (p *Proxy) HoldCommand(match func(Command) bool) *Hold {
	return &Hold{interceptor: p.addInterceptor(toCommandMatcher(match), make(chan struct{}))}
}

// HoldReply holds the next matching reply, after Redis has run its command. The
// reply is given in RESP; the command is empty for a Pub/Sub message or other push.
func (p *Proxy) HoldReply(match func(cmd Command, reply string) bool) *Hold {
	matchReply := func(cmd Command, reply frame) bool { return reply != nil && match(cmd, string(reply)) }
	return &Hold{interceptor: p.addInterceptor(matchReply, make(chan struct{}))}
}

// Capture records the next matching command.
func (p *Proxy) Capture(match func(Command) bool) *Capture {
	return &Capture{p.addInterceptor(toCommandMatcher(match), nil)}
}

func toCommandMatcher(match func(Command) bool) func(Command, frame) bool {
	return func(cmd Command, reply frame) bool { return reply == nil && match(cmd) }
}

func (p *Proxy) addInterceptor(match func(Command, frame) bool, released chan struct{}) *interceptor {
	i := &interceptor{proxy: p, match: match, released: released, intercepted: make(chan struct{})}
	p.injector.mu.Lock()
	defer p.injector.mu.Unlock()
	p.injector.interceptors = append(p.injector.interceptors, i)
	return i
}

// triggerLocked triggers every matching capture and the oldest matching hold.
func (fi *faultInjector) triggerLocked(req request, cmd Command, reply frame) (hold <-chan struct{}, triggered bool) {
	fi.interceptors = slices.DeleteFunc(fi.interceptors, func(i *interceptor) bool {
		if (i.released != nil && hold != nil) || !i.match(cmd, reply) {
			return false
		}
		if i.released != nil {
			hold = i.released
		}
		i.request, triggered = req, true
		close(i.intercepted)
		return true
	})
	return hold, triggered
}
