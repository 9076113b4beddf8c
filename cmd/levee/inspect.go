package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/keyspace"
	"github.com/levee-cache/levee/internal/store"
	"github.com/levee-cache/levee/internal/writebehind"
)

// An entryInfo describes the entry at one Redis key. Times use Redis's clock, and are
// zero if unknown or if there is no deadline.
type entryInfo struct {
	Key      string    `json:"key"`
	RedisKey string    `json:"redis_key"`
	State    string    `json:"state"` // of the most recent slot, if there is one
	Now      time.Time `json:"now"`
	// MarkedAt is when a write began, or the key was invalidated.
	MarkedAt       time.Time     `json:"marked_at,omitzero"`
	DoubleDeleteAt time.Time     `json:"double_delete_at,omitzero"`
	LoadLock       *loadLockInfo `json:"hold,omitempty"`
	Slots          []slotInfo    `json:"slots"`
	Queued         *changeInfo   `json:"queued,omitempty"`
	// AlsoTried lists the Redis keys of the other key variants, if no variant exists.
	AlsoTried []string `json:"also_tried,omitempty"`
}

// A loadLockInfo describes the lock that prevents reloading an entry that has values.
type loadLockInfo struct {
	Reason   string    `json:"reason"`
	Until    time.Time `json:"until"`
	Failures int       `json:"failures"`
}

var lockReasonNames = map[entry.LockReason]string{entry.Leased: "loading", entry.Backoff: "refresh failed", entry.ReplicaLag: "replica lag"}

// A slotInfo describes the value of one application version.
type slotInfo struct {
	Type              string    `json:"type"`
	State             string    `json:"state"`
	StoredAt          time.Time `json:"stored_at,omitzero"`
	AgeMillis         *int64    `json:"age_ms,omitempty"`
	FromSet           bool      `json:"from_set"`
	PredatesDataLoss  bool      `json:"outlived"`
	RefreshAt         time.Time `json:"refresh_at,omitzero"`
	Expires           time.Time `json:"expires,omitzero"`
	ServeUntil        time.Time `json:"serve_until,omitzero"`
	StaleIfErrorUntil time.Time `json:"rescue_until,omitzero"`
	Size              int       `json:"size"`
	Tags              []tagInfo `json:"tags"`
	storedValue
}

type tagInfo struct {
	Name string `json:"name"`
	// NegativeEntry is true for the unnamed tag of negative entries, which is invalidated
	// together with any other tag.
	NegativeEntry bool `json:"absence,omitempty"`
	Valid         bool `json:"stands"`
}

type entryList struct {
	Cache   string      `json:"cache"`
	Scope   string      `json:"scope,omitempty"`
	Entries []entryInfo `json:"entries"`
}

func runInspect(ctx context.Context, a *app) (report, error) {
	cache, keys, err := a.parseKeyArgs()
	if err != nil {
		return nil, err
	}
	if len(keys) == 0 {
		return nil, a.wrongArgsError()
	}
	if err := a.openClients(ctx); err != nil {
		return nil, err
	}
	s, err := a.openStore(ctx, cache)
	if err != nil {
		return nil, err
	}
	entries, err := a.readEntries(ctx, cache, s, keys)
	if err != nil {
		return nil, err
	}
	list := entryList{Cache: cache, Scope: a.scope, Entries: entries}
	for _, e := range entries {
		if e.exists() {
			return list, nil
		}
	}
	return list, notFoundError("no entry found: if one is expected, check the cache name, --prefix and --scope with \"levee caches\"")
}

func (e *entryInfo) exists() bool { return e.State != "missing" || e.Queued != nil }

// readEntries returns an entryInfo for each key variant that exists. A key with no such
// variant gets one entryInfo in the state "missing".
func (a *app) readEntries(ctx context.Context, cache string, s *cacheStore, keys []keyArg) ([]entryInfo, error) {
	queue, err := a.openQueue(cache)
	if err != nil {
		return nil, err
	}
	entries := []entryInfo{}
	for _, k := range keys {
		var found, missing []entryInfo
		for _, keyString := range k.variants {
			e, err := a.readEntry(ctx, s, queue, keyString)
			if err != nil {
				return nil, err
			}
			e.Key = k.input
			if e.exists() {
				found = append(found, e)
			} else {
				missing = append(missing, e)
			}
		}
		if len(found) == 0 {
			found = missing[:1]
			for _, other := range missing[1:] {
				found[0].AlsoTried = append(found[0].AlsoTried, other.RedisKey)
			}
		}
		entries = append(entries, found...)
	}
	return entries, nil
}

func (a *app) readEntry(ctx context.Context, s *cacheStore, queue *writebehind.Queue, keyString string) (entryInfo, error) {
	inspected, err := s.Inspect(ctx, s.layout.EntryPrefix(a.scope)+keyString)
	if err != nil {
		return entryInfo{}, err
	}
	e := entryInfo{
		RedisKey: inspected.Key, State: inspected.State(), Now: millisToTime(inspected.Now), Slots: []slotInfo{},
		MarkedAt: millisToTime(inspected.MarkedAt), DoubleDeleteAt: millisToTime(inspected.DoubleDelete),
	}
	if lock := inspected.LoadLock; inspected.Now < lock.Until {
		e.LoadLock = &loadLockInfo{lockReasonNames[lock.Reason], millisToTime(lock.Until), int(lock.Failures)}
	}
	for _, slot := range inspected.Slots {
		e.Slots = append(e.Slots, a.describeSlot(&slot))
	}
	if a.scope == "" { // a cache with scopes has no queue
		e.Queued, err = a.readChange(ctx, queue, keyString)
	}
	return e, err
}

func (a *app) describeSlot(inspected *store.InspectedSlot) slotInfo {
	stored := &inspected.Slot
	slot := slotInfo{
		Type: fmt.Sprintf("%016x-%016x", stored.Fingerprint, stored.Identity), State: inspected.State(),
		StoredAt: millisToTime(stored.StoredAt), FromSet: stored.FromSet, PredatesDataLoss: inspected.PredatesDataLoss,
		RefreshAt: millisToTime(stored.RefreshAt), Expires: millisToTime(stored.Expires),
		ServeUntil: millisToTime(stored.ServeUntil), StaleIfErrorUntil: millisToTime(stored.StaleIfErrorUntil),
		Size: len(stored.Payload), Tags: []tagInfo{}, storedValue: a.extractValue(stored.Payload),
	}
	if stored.StoredAt > 0 {
		slot.AgeMillis = new(max(inspected.Now-stored.StoredAt, 0))
	}
	for _, encodedTag := range stored.Tags {
		tag := tagInfo{NegativeEntry: true, Valid: inspected.TagValid[encodedTag]}
		if names := keyspace.DecodeTags([]string{encodedTag}); len(names) > 0 {
			tag.Name, tag.NegativeEntry = names[0], false
		}
		slot.Tags = append(slot.Tags, tag)
	}
	return slot
}

func (l entryList) writeText(w io.Writer) {
	for i, e := range l.Entries {
		if i > 0 {
			fmt.Fprintln(w)
		}
		e.writeText(w)
	}
}

func (e *entryInfo) writeText(w io.Writer) {
	fmt.Fprintf(w, "%s\n  state\t%s\n", quoteIfUnsafe(e.RedisKey), e.State)
	for _, other := range e.AlsoTried {
		fmt.Fprintf(w, "  also tried\t%s\n", quoteIfUnsafe(other))
	}
	writeTime(w, "  marked", e.MarkedAt, e.Now)
	writeTime(w, "  double delete", e.DoubleDeleteAt, e.Now)
	if e.LoadLock != nil {
		fmt.Fprintf(w, "  load lock\t%s, until %s\n", e.LoadLock.Reason, formatRelativeTime(e.LoadLock.Until, e.Now))
	}
	if e.LoadLock != nil && e.LoadLock.Failures > 0 {
		fmt.Fprintf(w, "  failed refreshes\t%d\n", e.LoadLock.Failures)
	}
	for _, slot := range e.Slots {
		slot.writeText(w, e.Now)
	}
	if e.Queued != nil {
		fmt.Fprintf(w, "  queued change\t%s\n", e.Queued.formatSummary())
		e.Queued.writeDetails(w, "    ", e.Now)
	}
}

func (s *slotInfo) writeText(w io.Writer, now time.Time) {
	fmt.Fprintf(w, "  app version\t%s\n    state\t%s\n", s.Type, s.State)
	if s.PredatesDataLoss {
		fmt.Fprintln(w, "    data loss\tstored before a restart or failover in which Redis lost writes")
	}
	if s.FromSet {
		fmt.Fprintln(w, "    source\tSet (not in a database)")
	}
	writeTime(w, "    stored", s.StoredAt, now)
	fmt.Fprintf(w, "    expires\t%s\n", formatRelativeTime(s.Expires, now))
	if !s.RefreshAt.Equal(s.Expires) {
		writeTime(w, "    refresh", s.RefreshAt, now)
	}
	if !s.ServeUntil.Equal(s.Expires) {
		fmt.Fprintf(w, "    serve stale until\t%s\n", formatRelativeTime(s.ServeUntil, now))
	}
	if !s.StaleIfErrorUntil.Equal(s.Expires) && !s.StaleIfErrorUntil.Equal(s.ServeUntil) {
		writeTime(w, "    stale-if-error until", s.StaleIfErrorUntil, now)
	}
	fmt.Fprintf(w, "    size\t%d bytes\n", s.Size)
	for _, tag := range s.Tags {
		name, state := quoteIfUnsafe(tag.Name), "invalidated"
		if tag.NegativeEntry {
			name = "(all negative entries)"
		}
		if tag.Valid {
			state = "valid"
		}
		fmt.Fprintf(w, "    tag\t%s: %s\n", name, state)
	}
	s.writeValue(w, "    ")
}
