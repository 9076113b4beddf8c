package postgres

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee-cache/levee/contrib/follow"
)

type counters struct {
	leading                  atomic.Bool
	unfollowedCount          atomic.Int64
	rows, clears, errorCount atomic.Uint64
	lag                      lagMeter
}

// Stats returns the follower's metrics, without waiting for the database.
func (f *Follower) Stats() follow.Stats {
	s := follow.Stats{
		Leading: f.leading.Load(), UnfollowedTables: int(f.unfollowedCount.Load()),
		Rows: f.rows.Load(), Clears: f.clears.Load(), Errors: f.errorCount.Load(),
	}
	s.Position, s.LagBytes, s.Lag = f.lag.read(time.Now())
	return s
}

// A lagMeter computes the lag from polls of the slot, so it needs neither the
// server's clock nor a leader.
type lagMeter struct {
	mu          sync.Mutex
	slot        slotState
	polledAt    time.Time
	unconfirmed []walSample // oldest first
}

// A walSample is the WAL end position at one poll.
type walSample struct {
	end      uint64
	polledAt time.Time
}

const maxSamples = 1024

func (m *lagMeter) recordPoll(slot slotState, now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if slot.WALEnd < m.slot.WALEnd {
		m.unconfirmed = nil // the WAL is from a different server
	}
	m.slot, m.polledAt = slot, now
	if len(m.unconfirmed) < maxSamples {
		m.unconfirmed = append(m.unconfirmed, walSample{polledAt: now})
	}
	m.unconfirmed[len(m.unconfirmed)-1].end = slot.WALEnd
	m.unconfirmed = slices.DeleteFunc(m.unconfirmed, func(s walSample) bool { return s.end <= slot.Confirmed })
}

func (m *lagMeter) read(now time.Time) (position, bytes uint64, lag time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// If a poll is overdue, any commit since the last poll may be unconfirmed.
	lag = max(0, now.Sub(m.polledAt)-2*pollInterval)
	if len(m.unconfirmed) > 0 {
		lag = now.Sub(m.unconfirmed[0].polledAt)
	}
	if m.slot.Exists && m.slot.WALEnd > m.slot.Confirmed {
		bytes = m.slot.WALEnd - m.slot.Confirmed
	}
	return m.slot.Confirmed, bytes, lag
}

// A logRateLimiter records when each message was last logged.
type logRateLimiter struct {
	mu       sync.Mutex
	loggedAt map[string]time.Time
}

// logError counts a non-nil err, and logs each message at most once a minute.
func (f *Follower) logError(ctx context.Context, message string, err error) {
	if err == nil || ctx.Err() != nil {
		return
	}
	f.errorCount.Add(1)
	c := &f.logLimiter
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.loggedAt[message]) < time.Minute {
		return
	}
	if c.loggedAt == nil {
		c.loggedAt = map[string]time.Time{}
	}
	c.loggedAt[message] = time.Now()
	f.log.Warn(message, "error", err)
}
