package store

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/entry"
)

// The journal holds at most journalCapacity writes and journalBytes, none of them more
// than journalRetention older than the newest.
const (
	journalCapacity  = 100_000
	journalBytes     = 32 << 20
	journalRetention = 30 * time.Second
)

// A journalItem is one write that Redis has acknowledged.
type journalItem struct {
	key       string        // of an entry or a tag, or the prefix of a Clear
	writtenAt time.Duration // a value of clock.Now
	setValue  *entry.Slot   // nil unless the write is a Set
	isClear   bool
}

func (item *journalItem) size() int {
	if item.setValue != nil {
		return len(item.key) + len(item.setValue.Payload)
	}
	return len(item.key)
}

// A journal holds this process's recent writes, for replay after a failover.
type journal struct {
	mu            sync.Mutex
	items         []journalItem // oldest first
	bytes         int
	lastEvictedAt time.Duration // writtenAt of the last item that was evicted
	replayCount   atomic.Int64  // replays started; modified under mu
}

func (j *journal) addLocked(item journalItem) {
	j.items = append(j.items, item)
	j.bytes += item.size()
	for len(j.items) > journalCapacity || j.bytes > journalBytes || len(j.items) > 0 && j.items[0].writtenAt < item.writtenAt-journalRetention {
		j.bytes -= j.items[0].size()
		j.lastEvictedAt = j.items[0].writtenAt
		j.items[0] = journalItem{}
		j.items = j.items[1:]
	}
}

// journalWrites calls write, and adds the writes that it returns to the journal. A replay
// that started in between has missed them, although they may have gone to the old server,
// so they are then replayed separately.
func (s *Store) journalWrites(write func() []journalItem) {
	j := &s.journal
	replayCount := j.replayCount.Load()
	items := write()
	if s.cfg.Conn == nil || len(items) == 0 {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	now := clock.Now()
	for i := range items {
		items[i].writtenAt = now
		j.addLocked(items[i])
	}
	if j.replayCount.Load() != replayCount {
		s.replayAsync(items...)
	}
}

// startReplay returns the last write of each key at or after since, newest first, and
// whether the journal still has all writes of that period.
func (j *journal) startReplay(since time.Duration) (items []journalItem, complete bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.replayCount.Add(1)
	included := map[journalItem]bool{}
	for _, item := range slices.Backward(j.items) {
		if id := (journalItem{key: item.key, isClear: item.isClear}); item.writtenAt >= since && !included[id] {
			included[id] = true
			items = append(items, item)
		}
	}
	return items, j.lastEvictedAt == 0 || j.lastEvictedAt < since
}
