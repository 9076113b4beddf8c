package conn

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/wait"
)

const (
	ticksPerTimeout = 10
	// diagnosisTicks is the age at which a request is diagnosed, and the interval between
	// two diagnoses.
	diagnosisTicks = 3
	// minBytesPerTick is the lowest transfer rate that extends the timeout.
	minBytesPerTick = 32 << 10
	// handshakeTimeout covers several round trips and a call to a credentials provider.
	handshakeTimeout = 1500 * time.Millisecond
)

// A server is the destination of a request.
type server interface {
	loadRTT() time.Duration
	// hasDialedSince reports whether a connection was dialed after since, a value of clock.Now.
	hasDialedSince(since time.Duration) bool
	// ping returns nil if the server responds, however long the handshake takes.
	ping(ctx context.Context) error
}

// A watchdog enforces the timeout of one request. It extends the timeout, while the
// server still responds, only for a handshake or a large transfer. Extending it whenever
// PING succeeds would let one dead connection block callers for the maximum, which
// TestLateReplyIsAnOutageUnlessItIsLarge detects.
type watchdog struct {
	timeout time.Duration
	server  server // nil if the request is not for one server
	// measureBytes, if not nil, returns the request's transfer size, or 0 if the server
	// does not respond.
	measureBytes func(context.Context) int
	onTimeout    func(error)

	ctx           context.Context
	sentAt        time.Duration
	timer         *time.Timer
	stopped       atomic.Bool
	age, deadline atomic.Int64 // in ticks
}

// start calls onTimeout at the deadline, unless stop is called or ctx is done first.
func (w *watchdog) start(ctx context.Context) *watchdog {
	w.ctx, w.sentAt = ctx, clock.Now()
	if w.timer == nil {
		w.timer = time.AfterFunc(diagnosisTicks*w.tickDuration(), w.countTicks)
	} else {
		w.timer.Reset(diagnosisTicks * w.tickDuration())
	}
	return w
}

// stop reports whether w can be started again, which it can if its timer never fired.
func (w *watchdog) stop() (reusable bool) {
	reusable = w.timer.Stop()
	w.stopped.Store(!reusable)
	return reusable
}

// sleepWhilePending reports whether the request is still pending after the given number of ticks.
func (w *watchdog) sleepWhilePending(ticks int64) bool {
	_ = wait.Sleep(w.ctx, time.Duration(ticks)*w.tickDuration()) // w.ctx is checked below
	runtime.Gosched()
	return !w.stopped.Load() && w.ctx.Err() == nil
}

// countTicks does not read a clock. The request's goroutine is therefore scheduled several
// times before the deadline, and a starved or suspended process does not report an outage.
func (w *watchdog) countTicks() {
	w.age.Store(diagnosisTicks)
	w.deadline.Store(w.computeBaseTicks())
	go w.diagnose()
	for w.sleepWhilePending(1) {
		if w.age.Add(1) > w.deadline.Load() {
			w.onTimeout(fmt.Errorf("no reply within %v", w.timeout))
			return
		}
	}
}

func (w *watchdog) tickDuration() time.Duration { return max(w.timeout/ticksPerTimeout, 1) }

// computeBaseTicks is the timeout plus two round trips, such as to resend an evicted script.
func (w *watchdog) computeBaseTicks() int64 {
	if w.server == nil {
		return ticksPerTimeout
	}
	return ticksPerTimeout + min(int64(2*w.server.loadRTT()/w.tickDuration()), 2*ticksPerTimeout)
}

// diagnose extends the deadline if a handshake or the transfer size explains the delay.
func (w *watchdog) diagnose() {
	// A dial is counted only once it completes, which takes a round trip.
	if !w.sleepWhilePending(w.computeBaseTicks() - ticksPerTimeout) {
		return
	}
	if w.server != nil && w.server.hasDialedSince(w.sentAt) {
		extension := w.computeBaseTicks() + int64(handshakeTimeout/w.tickDuration())
		w.deadline.Store(w.age.Load() + extension) // the ping may need a handshake too
		if w.server.ping(w.ctx) != nil {
			w.deadline.Store(0)
			return
		}
		w.deadline.Store(w.age.Load() + extension)
	}
	for pending := w.measureBytes != nil && !w.stopped.Load(); pending; pending = w.sleepWhilePending(diagnosisTicks) {
		transferTicks := int64(w.measureBytes(w.ctx) / minBytesPerTick)
		if transferTicks < ticksPerTimeout {
			return
		}
		storeMax(&w.deadline, min(w.age.Load(), transferTicks)+ticksPerTimeout)
	}
}
