package store

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/pubsub"
)

// maxTTL replaces an unlimited TTL. Adding the current time to it does not overflow.
const maxTTL = 100 * 365 * 24 * time.Hour

// memoryBackend is the backend of a cache without Redis. It ends with its writers' process, so
// its markers have no TTL and no list of writers: the markerTable records which keys are
// being written.
type memoryBackend struct {
	cfg       *Config
	markers   *markerTable
	onMessage func(pubsub.Kind, uint64)

	mu         sync.Mutex // makes each change atomic
	items      *otter.Cache[string, memoryItem]
	tagCounter entry.TagVersion
}

// A memoryItem is an entry or a tag. Its times are values of clock.Now.
type memoryItem struct {
	expiresAt      time.Duration
	doubleDeleteAt time.Duration
	raw            string           // of an entry
	tagVersion     entry.TagVersion // of a tag
	marked         bool             // of a tag: it is being written
	lockedUntil    time.Duration    // of a tag: the end of the replica lag
}

func newMemoryBackend(cfg *Config, markers *markerTable, onMessage func(pubsub.Kind, uint64)) *memoryBackend {
	return &memoryBackend{
		cfg: cfg, markers: markers, onMessage: onMessage, tagCounter: entry.TagVersion{Epoch: 1},
		items: otter.Must(&otter.Options[string, memoryItem]{
			MaximumWeight: cfg.Limits.MaxWeight(),
			Weigher: func(key string, item memoryItem) uint32 {
				if !strings.HasPrefix(item.raw, entry.ValuesPrefix) {
					return 0 // exempts it from eviction
				}
				return cfg.Limits.Weigh(len(key) + len(item.raw))
			},
			ExpiryCalculator: otter.ExpiryWritingFunc(func(e otter.Entry[string, memoryItem]) time.Duration {
				return max(e.Value.expiresAt-clock.Now(), 1)
			}),
		}),
	}
}

func (m *memoryBackend) close() { m.items.StopAllGoroutines() }

func (m *memoryBackend) getItem(key string) memoryItem {
	item, _ := m.items.GetIfPresent(key)
	return item
}

// putItem stores item, or deletes key if item has expired, and then sends a message.
func (m *memoryBackend) putItem(key string, item memoryItem, kind pubsub.Kind) {
	if item.expiresAt <= clock.Now() {
		m.items.Invalidate(key)
	} else {
		m.items.Set(key, item)
	}
	m.onMessage(kind, pubsub.Hash(key))
}

func (m *memoryBackend) isBeingWritten(key string) bool { return m.markers.findToken(key) != "" }

func computeExpiry(ttlMillis int64) time.Duration {
	return clock.Now() + time.Duration(min(ttlMillis, maxTTL.Milliseconds()))*time.Millisecond
}

func (m *memoryBackend) get(_ context.Context, key string) conn.Value {
	return conn.Value{Raw: m.getItem(key).raw}
}

func (m *memoryBackend) getMany(ctx context.Context, keys []string) []conn.Value {
	values := make([]conn.Value, len(keys))
	for i, key := range keys {
		values[i] = m.get(ctx, key)
	}
	return values
}

func (m *memoryBackend) acquire(ctx context.Context, keys []string) []leaseResult {
	return m.getOrAcquireMany(ctx, keys)
}

func (m *memoryBackend) getOrAcquireMany(ctx context.Context, keys []string) []leaseResult {
	results := make([]leaseResult, len(keys))
	for i, key := range keys {
		results[i] = m.getOrAcquire(ctx, key)
	}
	return results
}

func (m *memoryBackend) getOrAcquire(_ context.Context, key string) leaseResult {
	m.mu.Lock()
	defer m.mu.Unlock()
	current, now := m.getItem(key), clock.Now()
	var e entry.Entry
	e.Parse(current.raw, entry.Type{})
	if e.Kind != entry.Empty && (e.Kind != entry.Tombstone || e.LockAt(now.Milliseconds()) != entry.Unlocked) {
		return leaseResult{Raw: current.raw}
	}
	lease := entry.LeasePrefix + entry.NewToken()
	m.items.Set(key, memoryItem{raw: lease, expiresAt: now + entry.LeaseTTL})
	return leaseResult{Raw: lease, acquired: true, doubleDeleteDelay: max(current.doubleDeleteAt-now, 0)}
}

func (m *memoryBackend) swap(_ context.Context, swaps []Swap) []swapResult {
	results := make([]swapResult, len(swaps))
	for i, swap := range swaps {
		results[i] = m.swapOne(swap)
	}
	return results
}

func (m *memoryBackend) swapAsync(swap Swap, onDone func(swapResult)) { onDone(m.swapOne(swap)) }

func (m *memoryBackend) swapOne(swap Swap) swapResult {
	m.mu.Lock()
	defer m.mu.Unlock()
	current := m.getItem(swap.Key).raw
	matches := strings.HasPrefix(current, swap.Expected) && (swap.Expected != "" || current == "")
	if swap.Expected == anyUnmarked {
		matches = !hasWriters(current)
	}
	if !matches {
		return swapResult{Raw: current}
	}
	next, kind := memoryItem{raw: swap.Raw}, pubsub.Wakeup
	if swap.Raw != "" {
		next.expiresAt = computeExpiry(swap.TTL)
	}
	if isTombstone := strings.HasPrefix(swap.Raw, entry.MarkerPrefix); isTombstone {
		next.doubleDeleteAt = next.expiresAt
	}
	if swap.isWrite {
		kind = pubsub.Invalidate
	}
	m.putItem(swap.Key, next, kind)
	return swapResult{Raw: swap.Raw, applied: true}
}

// requestWakeups has nothing to request, since putItem always sends a message.
func (m *memoryBackend) requestWakeups(ctx context.Context, keys, versionPrefixes []string) bool {
	return slices.EqualFunc(m.getMany(ctx, keys), versionPrefixes, func(v conn.Value, prefix string) bool { return strings.HasPrefix(v.Raw, prefix) })
}

func formatMarker(state string, at time.Duration) string {
	return entry.MarkerPrefix + state + entry.FormatTimestamp(at.Microseconds())
}

// hasWriters reports whether raw is a marker that ends with a token.
func hasWriters(raw string) bool {
	return len(raw) > entry.MarkerHeadSize && strings.HasPrefix(raw, entry.MarkerPrefix)
}

func (m *memoryBackend) mark(_ context.Context, entries []target, _ time.Duration) []conn.Value {
	m.mu.Lock()
	defer m.mu.Unlock()
	heads := make([]conn.Value, len(entries))
	for i, t := range entries {
		item, now := m.getItem(t.key), clock.Now()
		// A renewal, or a second writer of the key, finds its token and changes nothing. A
		// late renewal finds that the token is no longer in use.
		if hasWriters(item.raw) && strings.HasSuffix(item.raw, t.token) || m.markers.findToken(t.key) != t.token {
			continue
		}
		item.raw, item.expiresAt = formatMarker(entry.SingleWriter, now)+t.token, now+maxTTL
		m.putItem(t.key, item, pubsub.Invalidate)
		heads[i].Raw = item.raw
	}
	return heads
}

func (m *memoryBackend) unmark(_ context.Context, entries []target, delay time.Duration) []error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, t := range entries {
		item, now := m.getItem(t.key), clock.Now()
		if delay > 0 {
			item.doubleDeleteAt = max(item.doubleDeleteAt, now+m.cfg.ReplicaLag+delay)
		}
		switch {
		case hasWriters(item.raw) && m.isBeingWritten(t.key):
			item.raw = entry.MarkerPrefix + entry.Contended + item.raw[len(entry.MarkerPrefix+entry.Contended):]
		case item.doubleDeleteAt > now:
			item.raw = formatMarker(entry.DoubleDeletePending, now+m.cfg.ReplicaLag)
			item.expiresAt = max(item.doubleDeleteAt, now+m.cfg.ReplicaLag)
		default:
			item.raw, item.expiresAt = formatMarker(entry.Contended, now), now+m.cfg.ReplicaLag
		}
		m.putItem(t.key, item, pubsub.Invalidate)
	}
	return make([]error, len(entries))
}

func (m *memoryBackend) clear(ctx context.Context, prefix string) error {
	for _, key := range slices.Collect(m.items.Keys()) {
		if strings.HasPrefix(key, prefix) {
			m.unmark(ctx, []target{{key: key}}, 0)
		}
	}
	return nil
}
