package store

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/entry"
)

const (
	// chunkSize is how many keys of a large write are sent at a time, so that other
	// callers' requests are interleaved with them.
	chunkSize            = 2048
	renewalCheckInterval = entry.RenewInterval * 2 / 5
	// Each markersPerTTL markers that a process holds add entry.LeaseTTL to their TTL, so
	// that renewals stay a small fraction of Redis's work.
	markersPerTTL = 20_000
)

// A markerTable holds this process's write markers. All its writers of one key share a
// token, so the size of a marker does not depend on their number.
type markerTable struct {
	mu           sync.Mutex
	byKey        map[string]*marker
	renewalTimer *time.Timer // nil while the table is empty
	stopped      bool
}

type marker struct {
	target
	writerCount int
	contended   bool          // writerCount has exceeded 1
	renewAt     time.Duration // a value of clock.Now
}

func (m *markerTable) computeTTLLocked(additionalKeys int) time.Duration {
	return entry.LeaseTTL * time.Duration(1+(len(m.byKey)+additionalKeys)/markersPerTTL)
}

// acquireMarkers adds a writer to each key, and returns the targets to mark and their TTL.
func (s *Store) acquireMarkers(keys []string, kind WriteKind) ([]target, time.Duration) {
	m := &s.markers
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byKey == nil {
		m.byKey = map[string]*marker{}
	}
	if m.renewalTimer == nil && !m.stopped {
		m.renewalTimer = time.AfterFunc(renewalCheckInterval, s.renewMarkers)
	}
	ttl, now := m.computeTTLLocked(len(keys)), clock.Now()
	targets := make([]target, len(keys))
	for i, key := range keys {
		held := m.byKey[key]
		if held == nil {
			held = &marker{key: key, token: entry.NewToken(), inTx: kind == InTx, renewAt: now + ttl/3}
			m.byKey[key] = held
		}
		held.writerCount++
		held.contended = held.contended || held.writerCount > 1
		held.renewAt = min(held.renewAt, now+ttl/3)
		targets[i] = held.target
	}
	return targets, ttl
}

// release removes a writer from key. The target has a token only for the last writer.
// uncontended is true if no other writer in this process held key concurrently.
func (m *markerTable) release(key string) (t target, uncontended bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	held := m.byKey[key]
	held.writerCount--
	if held.writerCount > 0 {
		return target{key: key}, false
	}
	delete(m.byKey, key)
	return held.target, !held.contended
}

// findToken returns the token of key's writers, or "" if it has none.
func (m *markerTable) findToken(key string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if held := m.byKey[key]; held != nil {
		return held.token
	}
	return ""
}

func (m *markerTable) stop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopped = true
	if m.renewalTimer != nil {
		m.renewalTimer.Stop()
	}
}

// renewMarkers renews the markers that are due. It resets the timer last, so two calls
// never overlap.
func (s *Store) renewMarkers() {
	m := &s.markers
	due, ttl := m.collectDue()
	for targets := range slices.Chunk(due, chunkSize) {
		targets, _ = m.partitionByHeld(targets)
		s.mark(s.lifecycleCtx, targets, ttl)
		// A write that ended concurrently may have removed its token before the renewal added it again.
		_, released := m.partitionByHeld(targets)
		_, _ = s.unmark(s.lifecycleCtx, released, "", s.getInDoubtDelay()) // on failure the markers expire
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.byKey) == 0 {
		m.byKey = nil // a large Tx may have grown it
	}
	if m.byKey == nil || m.stopped {
		m.renewalTimer = nil
		return
	}
	m.renewalTimer.Reset(renewalCheckInterval)
}

func (m *markerTable) collectDue() (due []target, ttl time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	ttl, now := m.computeTTLLocked(0), clock.Now()
	for _, held := range m.byKey {
		if now >= held.renewAt {
			held.renewAt = now + ttl/3
			due = append(due, held.target)
		}
	}
	return due, ttl
}

func (m *markerTable) partitionByHeld(targets []target) (held, released []target) {
	for _, t := range targets {
		if m.findToken(t.key) == t.token {
			held = append(held, t)
		} else {
			released = append(released, t)
		}
	}
	return held, released
}

// splitEntriesAndTags omits the TagWriters key, which is marked together with each tag.
func (s *Store) splitEntriesAndTags(targets []target) (entries, tags []target) {
	if !s.cfg.Tagged {
		return targets, nil
	}
	for _, t := range targets {
		switch {
		case !s.cfg.Keys.IsTagKey(t.key):
			entries = append(entries, t)
		case t.key != s.cfg.Keys.TagWriters:
			tags = append(tags, t)
		}
	}
	return entries, tags
}

// mark marks entries and tags, and returns the heads of the entries' markers. If Redis is
// unreachable, the write proceeds unmarked, which matters only if this process crashes.
func (s *Store) mark(ctx context.Context, targets []target, ttl time.Duration) (heads []conn.Value) {
	entries, tags := s.splitEntriesAndTags(targets)
	if len(entries) > 0 {
		s.addToFilter(ctx, entries)
		heads = s.backend.mark(ctx, entries, ttl)
	}
	if len(tags) > 0 {
		if token := s.markers.findToken(s.cfg.Keys.TagWriters); token != "" {
			s.backend.markTags(ctx, tags, token, ttl)
		}
	}
	return heads
}
