package store

import (
	"cmp"
	"context"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/pubsub"
	"github.com/levee-cache/levee/internal/wait"
)

// getCachePrefix returns the common prefix of all this cache's entries.
func (s *Store) getCachePrefix() string {
	if s.cfg.Scoped {
		return s.cfg.Keys.AllScopesPrefix()
	}
	return s.cfg.Keys.EntryPrefix("")
}

// Clear invalidates the entries of scope, or all entries if scope is empty, and schedules
// a double delete. Its error matches [errs.ErrPending].
func (s *Store) Clear(ctx context.Context, scope string) error {
	return s.clearScope(ctx, scope, s.clearWithDoubleDelete)
}

// clearOnce is Clear without the double delete.
func (s *Store) clearOnce(ctx context.Context, scope string) error {
	return s.clearScope(ctx, scope, s.backend.clear)
}

// A clearFunc invalidates the entries whose keys start with prefix.
type clearFunc func(ctx context.Context, prefix string) error

func (s *Store) clearScope(ctx context.Context, scope string, clearEntries clearFunc) error {
	s.activeWrites.Add(1)
	defer s.activeWrites.Add(-1)
	prefix := s.getCachePrefix()
	if scope != "" {
		prefix = s.cfg.Keys.EntryPrefix(scope)
	}
	err := s.clearPrefix(ctx, prefix, clearEntries)
	if err != nil {
		s.retryQueue.addClear(prefix)
		s.Reset()
	}
	return wrapPending(err)
}

// retryClear implements [invalidator]. The clear may replace the invalidation of a write
// that has yet to commit, so it always has a double delete.
func (s *Store) retryClear(ctx context.Context, prefix string) error {
	return s.clearPrefix(ctx, prefix, s.clearWithDoubleDelete)
}

func (s *Store) clearPrefix(ctx context.Context, prefix string, clearEntries clearFunc) (err error) {
	// A key with no entry cannot be locked for the replica lag, so the lag elapses first.
	if err := wait.Sleep(ctx, s.cfg.ReplicaLag); err != nil {
		return err
	}
	if s.cfg.Filter != nil {
		if err := s.cfg.Filter.Reset(ctx); err != nil {
			return err
		}
	}
	defer s.Reset()
	s.journalWrites(func() []journalItem {
		err = clearEntries(ctx, prefix)
		return []journalItem{{key: prefix, isClear: true}}
	})
	return err
}

// clearWithDoubleDelete counts the delay from the end of the scan, and renews it during
// the scan.
func (s *Store) clearWithDoubleDelete(ctx context.Context, prefix string) error {
	if err := s.publishClear(ctx, prefix); err != nil {
		return err
	}
	scanCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		for wait.Sleep(scanCtx, entry.RenewInterval) == nil {
			_ = s.publishClear(scanCtx, prefix) // the final call reports a failure
		}
	}()
	if err := s.backend.clear(ctx, prefix); err != nil {
		return err
	}
	return s.publishClear(ctx, prefix)
}

// A key with no entry cannot store a double-delete deadline. Clear therefore notifies
// every process, and each caps the lifetime of its own loads. It notifies them in two ways:
//
//	a pubsub.ClearPrefix message          arrives immediately, but can be lost
//	a hint with the prefix and the time   is read at startup and by every probe
const (
	clearHint = "clear:"
	// messageTimeout is how long a message may take before it is considered lost.
	messageTimeout = 100 * time.Millisecond
	// clockErrorMargin keeps the replay of a missed Clear from deleting a Set that followed
	// it. The Clear itself has deleted those that preceded it.
	clockErrorMargin = time.Second
)

// clearDeadlines holds the double-delete deadlines of recent Clears, in server time.
type clearDeadlines struct {
	latest atomic.Int64

	mu       sync.Mutex
	byPrefix map[uint64]int64 // by pubsub.Hash
}

// getClearDelay is never 0. With guard.DoubleDelete off, only a Clear for a write in doubt is published.
func (s *Store) getClearDelay() time.Duration { return cmp.Or(s.cfg.DoubleDelete, entry.LeaseTTL) }

// getClearTime returns the server time that clear hints and deadlines use.
func (s *Store) getClearTime() int64 { return s.getServerTime(s.cfg.Keys.EntryPrefix("")) }

func (s *Store) publishClear(ctx context.Context, prefix string) error {
	now := s.getClearTime()
	s.recordClear(pubsub.Hash(prefix), now)
	if s.cfg.Conn == nil {
		return nil
	}
	return s.cfg.Conn.PutHint(ctx, clearHint+prefix, now, s.getClearDelay()+s.cfg.LoadTimeout, pubsub.FormatMessage(pubsub.ClearPrefix, prefix))
}

// recordClear extends a prefix's deadline for a Clear at clearedAt, and returns the
// previous deadline, or 0.
func (s *Store) recordClear(prefixHash uint64, clearedAt int64) (previous int64) {
	c, now := &s.clears, s.getClearTime()
	c.mu.Lock()
	defer c.mu.Unlock()
	previous = c.byPrefix[prefixHash]
	deadline := entry.After(clearedAt, s.getClearDelay())
	if deadline <= previous {
		return previous
	}
	if c.byPrefix == nil {
		c.byPrefix = map[uint64]int64{}
	}
	maps.DeleteFunc(c.byPrefix, func(_ uint64, deadline int64) bool { return entry.After(deadline, s.cfg.LoadTimeout) < now })
	c.byPrefix[prefixHash] = deadline
	c.latest.Store(max(c.latest.Load(), deadline))
	return previous
}

// forEachClearHint calls fn for each Clear of this cache that can still affect a load.
func (s *Store) forEachClearHint(hints map[string]int64, fn func(prefix string, clearedAt int64, age time.Duration)) {
	now := s.getClearTime()
	for name, clearedAt := range hints {
		prefix, isClear := strings.CutPrefix(name, clearHint)
		age := time.Duration(now-clearedAt) * time.Millisecond
		if isClear && strings.HasPrefix(prefix, s.getCachePrefix()) && age-s.getClearDelay() <= s.cfg.LoadTimeout {
			fn(prefix, clearedAt, age)
		}
	}
}

// recordClearHints records the Clears that preceded Start.
func (s *Store) recordClearHints(hints map[string]int64) {
	s.forEachClearHint(hints, func(prefix string, clearedAt int64, _ time.Duration) {
		s.recordClear(pubsub.Hash(prefix), clearedAt)
	})
}

// replayMissedClears repeats each Clear whose message was lost, because this process may
// have stored loads with their full TTL since.
func (s *Store) replayMissedClears(hints map[string]int64) {
	s.forEachClearHint(hints, func(prefix string, clearedAt int64, age time.Duration) {
		if age < messageTimeout {
			return
		}
		// If the message had arrived, the deadline would be about getClearDelay after clearedAt.
		previous := s.recordClear(pubsub.Hash(prefix), clearedAt)
		if previous < entry.After(clearedAt, min(age, s.getClearDelay()/2)) {
			s.replayAsync(journalItem{key: prefix, writtenAt: clock.Now() - age - clockErrorMargin, isClear: true})
		}
	})
}

// findClearDeadline returns the double-delete deadline of the last Clear that covered
// key, or 0 if none can still affect a load.
func (s *Store) findClearDeadline(key string) int64 {
	c := &s.clears
	latest := c.latest.Load()
	if latest == 0 {
		return 0
	}
	if entry.After(latest, s.cfg.LoadTimeout) < s.getServerTime(key) {
		c.latest.CompareAndSwap(latest, 0)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(c.byPrefix[pubsub.Hash(s.getCachePrefix())], c.byPrefix[pubsub.Hash(s.cfg.Keys.EntryPrefixOf(key))])
}
