package writebehind

import (
	"time"

	"github.com/levee-cache/levee/internal/clock"
)

const (
	// The short timeout is shortTimeoutFactor times the latency of successful calls, and at
	// least minShortTimeout.
	shortTimeoutFactor = 4
	minShortTimeout    = 100 * time.Millisecond
	// For confirmationWindow after a confirmed failure, one retry of one candidate confirms a
	// batch. Otherwise BenchmarkWriteBehindWithFailingRows/bad-500-of-50000 takes twice as long.
	confirmationWindow = 10 * time.Second
	// For lockWindow after a change is dead-lettered for a timeout, every call has the short
	// timeout, and new changes to that key are written separately. Otherwise each locked row
	// blocks the queue for most of Timeout: see TestWriteBehindLockedRowsCauseOneTimeout.
	lockWindow   = 2 * maxRetryDelay
	maxLockedIDs = 10_000
)

// writeStats summarizes a flusher's recent calls to Write.
type writeStats struct {
	typicalLatency time.Duration // a decaying maximum over successful calls
	confirmedUntil time.Duration // the end of confirmationWindow
	lockedUntil    time.Duration // the end of lockWindow
	lockedIDs      map[string]bool
}

func (s *writeStats) recordLatency(latency time.Duration) {
	s.typicalLatency = max(latency, s.typicalLatency-s.typicalLatency/16)
}

func (s *writeStats) shortTimeout() time.Duration {
	return max(minShortTimeout, shortTimeoutFactor*s.typicalLatency)
}

func (s *writeStats) recordLock(id string) {
	if len(s.lockedIDs) == maxLockedIDs || !s.inLockWindow() {
		s.lockedIDs = map[string]bool{}
	}
	s.lockedIDs[id], s.lockedUntil = true, clock.Now()+lockWindow
}

func (s *writeStats) inLockWindow() bool { return clock.Now() < s.lockedUntil }

func (s *writeStats) isLocked(id string) bool { return s.lockedIDs[id] && s.inLockWindow() }
