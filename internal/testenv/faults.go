package testenv

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"sync"
	"time"
)

// Fault is a network fault that affects one command or reply. Pub/Sub messages and other
// pushes count as replies.
type Fault int

// The faults. Commands that set up a connection, subscribe or belong to a
// transaction are never duplicated.
const (
	_ Fault = iota

	DropCommand         // the command is lost, and the connection hangs
	DisconnectOnCommand // the command is lost, and the connection is closed
	DelayCommand        // the command and subsequent ones are delayed
	DuplicateCommand    // the command runs twice in a row; the client gets the first reply
	ReplayCommand       // the command runs again some time after its reply, on another connection

	DropReply         // the command ran, but its reply is lost and the connection hangs
	DisconnectOnReply // the reply is lost and the connection closed, so a retrying client runs the command twice
	DelayReply        // the reply and subsequent ones are delayed
	DuplicateMessage  // a Pub/Sub message is delivered twice

	faultCount
)

// Faults configures random faults. The zero value injects none.
type Faults struct {
	// Seed determines the random sequence. Which frame gets which number still depends on how
	// connections interleave.
	Seed uint64
	// Rates is each fault's probability per frame, from 0 to 1. At most one fault is injected
	// into a frame: the first selected, in declaration order.
	Rates map[Fault]float64
	// MaxDelay bounds the uniformly distributed delay of DelayCommand and DelayReply, and
	// MaxReplayDelay that of ReplayCommand. They default to 20 ms and 200 ms.
	MaxDelay, MaxReplayDelay time.Duration
	// Match, if set, restricts faults to matching commands and their replies. It receives an
	// empty command for a push, and must not call the proxy.
	Match func(Command) bool
}

// SetFaults replaces the random faults.
func (p *Proxy) SetFaults(f Faults) {
	p.t.Helper()
	if f.MaxDelay < 0 || f.MaxReplayDelay < 0 {
		p.t.Fatalf("Faults.MaxDelay and MaxReplayDelay must not be negative")
	}
	f.MaxDelay = cmp.Or(f.MaxDelay, 20*time.Millisecond)
	f.MaxReplayDelay = cmp.Or(f.MaxReplayDelay, 200*time.Millisecond)
	f.Rates = maps.Clone(f.Rates)

	p.injector.mu.Lock()
	defer p.injector.mu.Unlock()
	p.injector.faults, p.injector.random = f, rand.New(rand.NewPCG(f.Seed, 0))
}

// InjectedCount returns how often fault has been injected since the proxy started.
func (p *Proxy) InjectedCount(fault Fault) int {
	p.injector.mu.Lock()
	defer p.injector.mu.Unlock()
	return p.injector.injectedCounts[fault]
}

// faultInjector selects the action for each frame.
type faultInjector struct {
	mu             sync.Mutex
	faults         Faults
	random         *rand.Rand
	injectedCounts [faultCount]int
	interceptors   []*interceptor
}

// frameAction is the action for one frame. The zero value forwards it.
type frameAction struct {
	fault    Fault
	delay    time.Duration   // for DelayCommand, DelayReply and ReplayCommand
	released <-chan struct{} // if not nil, the frame is held until it is closed
}

// selectAction returns the action for reply or, if reply is nil, for req's command. A frame
// that triggers an interceptor gets no random fault.
func (fi *faultInjector) selectAction(req request, reply frame, candidates []Fault) frameAction {
	fi.mu.Lock()
	defer fi.mu.Unlock()
	if len(fi.interceptors) == 0 && len(fi.faults.Rates) == 0 {
		return frameAction{}
	}
	cmd := req.frame.parseCommand()
	if hold, triggered := fi.triggerLocked(req, cmd, reply); triggered {
		return frameAction{released: hold}
	}
	if fi.faults.Match != nil && !fi.faults.Match(cmd) {
		return frameAction{}
	}
	for _, fault := range candidates {
		if rate := fi.faults.Rates[fault]; rate > 0 && fi.random.Float64() < rate {
			fi.injectedCounts[fault]++
			limit := fi.faults.MaxDelay
			if fault == ReplayCommand {
				limit = fi.faults.MaxReplayDelay
			}
			return frameAction{fault: fault, delay: time.Duration(fi.random.Int64N(int64(limit)))}
		}
	}
	return frameAction{}
}

// The faults that apply to each kind of frame.
var (
	statefulFaults = []Fault{DropCommand, DisconnectOnCommand, DelayCommand}
	commandFaults  = []Fault{DropCommand, DisconnectOnCommand, DelayCommand, DuplicateCommand, ReplayCommand}
	replyFaults    = []Fault{DropReply, DisconnectOnReply, DelayReply}
	messageFaults  = []Fault{DropReply, DisconnectOnReply, DelayReply, DuplicateMessage}
)
