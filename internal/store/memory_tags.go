package store

import (
	"context"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/pubsub"
)

func (m *memoryBackend) readCounter(_ context.Context, increment int64) tagState {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tagCounter.Count += uint64(increment)
	return tagState{version: m.tagCounter}
}

// getTagState returns the zero state, which is valid for no entry, while the tag is locked.
func (item memoryItem) getTagState() tagState {
	if item.marked || clock.Now() < item.lockedUntil {
		return tagState{}
	}
	return tagState{version: item.tagVersion, doubleDeleteAt: item.doubleDeleteAt.Milliseconds()}
}

func (m *memoryBackend) readTags(_ context.Context, tagKeys []string) []tagState {
	states := make([]tagState, len(tagKeys))
	for i, key := range tagKeys {
		states[i] = m.getItem(key).getTagState()
	}
	return states
}

func (m *memoryBackend) ensureTags(_ context.Context, tagKeys []string, ttls map[string]int64) []tagState {
	m.mu.Lock()
	defer m.mu.Unlock()
	states := make([]tagState, len(tagKeys))
	for i, key := range tagKeys {
		item := m.getItem(key)
		if item.expiresAt == 0 {
			item.tagVersion = m.tagCounter
		}
		if states[i] = item.getTagState(); states[i].version.Epoch != 0 {
			item.expiresAt = max(item.expiresAt, computeExpiry(ttls[key]))
			m.items.Set(key, item)
		}
	}
	return states
}

func (m *memoryBackend) markTags(_ context.Context, tags []target, _ string, ttl time.Duration) []error {
	return m.invalidateTags(tags, ttl, 0)
}

func (m *memoryBackend) unmarkTags(_ context.Context, tags []target, _ string, delay time.Duration) []error {
	return m.invalidateTags(tags, entry.LeaseTTL, delay)
}

// invalidateTags gives each tag a new version that lasts at least minTTL. A tag is marked
// from its first invalidation with a writer until its first without one.
func (m *memoryBackend) invalidateTags(tags []target, minTTL, delay time.Duration) []error {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := clock.Now()
	for _, t := range tags {
		m.tagCounter.Count++
		item := m.getItem(t.key)
		item.tagVersion, item.marked, item.lockedUntil = m.tagCounter, m.isBeingWritten(t.key), now+m.cfg.ReplicaLag
		if delay > 0 {
			item.doubleDeleteAt = max(item.doubleDeleteAt, item.lockedUntil+delay)
		}
		// A load that started before the double-delete deadline must still find it.
		item.expiresAt = max(item.expiresAt, item.lockedUntil+minTTL, item.doubleDeleteAt+m.cfg.LoadTimeout)
		m.putItem(t.key, item, pubsub.Invalidate)
	}
	return make([]error, len(tags))
}
