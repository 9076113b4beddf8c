package writebehind

import (
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/levee-cache/levee/internal/clock"
)

// A failover or restart can lose changes that Redis had accepted. Each process therefore
// journals its recent changes, and uses sequence numbers to find exactly which are lost:
//
//	batches      1   2   3   4        each stores its sequence number in Redis
//	old server   1 ─ 2 ─ 3
//	new server   1 ─────────  1       4 does not follow 1, so the number is unchanged
//	status                        1   is below 4: replay 2, 3 and 4
//
// That requires sequential batches, so concurrent batches use separate streams.

const (
	// maxJournalBytes and journalRetention bound the journal of one partition.
	maxJournalBytes  = 8 << 20
	journalRetention = 5 * time.Minute
	// journalOverhead is the approximate size of a journalBatch or journalChange without its strings.
	journalOverhead = 64
	// sequenceRetention is how long Redis keeps the sequence number of an idle stream.
	sequenceRetention = 24 * time.Hour
)

// A journal holds this process's recent changes to one partition.
type journal struct {
	mu        sync.Mutex
	streams   []*stream
	byteCount int
}

// A stream is a series of batches that are sent one at a time. Its sequence numbers increase,
// and each is at least the version of its batch.
type stream struct {
	token    string
	batches  []journalBatch // oldest first
	inFlight bool
	closed   bool // it has had a loss, and is not used for further batches

	// Each of these is the sequence number of the last batch that was:
	lastSent         int64
	lastAccepted     int64 // accepted by Redis
	lastEvicted      int64 // removed from batches
	lastAcknowledged int64 // observed to be written or dead-lettered
	lastWritten      int64 // observed to be written

	hasGap      bool // Redis has lost the batches after lastStored
	lastStored  int64
	replayedIDs []string // invalidated again once they are acknowledged
}

// A journalBatch is the changes that Redis accepted in one call.
type journalBatch struct {
	sequence, version int64
	acceptedAt        time.Duration
	byteCount         int
	changes           []journalChange
}

type journalChange struct{ id, body string }

// A streamPosition identifies a batch and its predecessor.
type streamPosition struct {
	stream             *stream
	previous, sequence int64
}

// beginBatch reserves a stream until endBatch.
func (j *journal) beginBatch(version int64) streamPosition {
	j.mu.Lock()
	defer j.mu.Unlock()
	i := slices.IndexFunc(j.streams, func(s *stream) bool { return !s.inFlight && !s.closed })
	if i < 0 {
		i = len(j.streams)
		j.streams = append(j.streams, &stream{token: rand.Text()[:12]})
	}
	s := j.streams[i]
	s.inFlight = true
	s.lastSent = max(version, s.lastSent+1)
	return streamPosition{stream: s, previous: s.lastAccepted, sequence: s.lastSent}
}

// endBatch appends the changes that Redis accepted.
func (j *journal) endBatch(position streamPosition, version int64, accepted []journalChange) {
	b := journalBatch{sequence: position.sequence, version: version, acceptedAt: clock.Now(), byteCount: journalOverhead, changes: accepted}
	for _, change := range accepted {
		b.byteCount += journalOverhead + len(change.id) + len(change.body)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	s := position.stream
	s.inFlight = false
	if len(accepted) == 0 {
		return
	}
	for j.byteCount > 0 && j.byteCount+b.byteCount > maxJournalBytes {
		j.evictFirstBatch(j.selectStreamToEvict())
	}
	s.lastAccepted = position.sequence
	s.batches = append(s.batches, b)
	j.byteCount += b.byteCount
}

// selectStreamToEvict prefers a stream whose first batch is written, and then the oldest.
func (j *journal) selectStreamToEvict() (selected *stream) {
	minPriority := clock.MaxDuration
	for _, s := range j.streams {
		if len(s.batches) == 0 {
			continue
		}
		priority := s.batches[0].acceptedAt
		if s.batches[0].sequence <= s.lastWritten {
			priority -= journalRetention
		}
		if priority < minPriority {
			selected, minPriority = s, priority
		}
	}
	return selected
}

func (j *journal) evictFirstBatch(s *stream) {
	j.byteCount -= s.batches[0].byteCount
	s.lastEvicted = s.batches[0].sequence
	s.batches[0] = journalBatch{}
	s.batches = s.batches[1:]
}

// lastPositions returns the last accepted batch of each stream.
func (j *journal) lastPositions() (positions []streamPosition) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, s := range j.streams {
		if s.lastAccepted > 0 {
			positions = append(positions, streamPosition{stream: s, sequence: s.lastAccepted})
		}
	}
	return positions
}

// applyStatus compares positions with their streams' sequence numbers in Redis. Those and
// status must have been read after lastPositions returned. It reports whether batches are
// lost, and whether takeAcknowledgedReplays has IDs to return.
func (j *journal) applyStatus(positions []streamPosition, storedSequences []any, status *partitionStatus) (hasGap, hasAcknowledgedReplays bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for i, position := range positions {
		s, stored := position.stream, storedSequences[i].(int64)
		if stored < position.sequence {
			s.closed, s.hasGap, s.lastStored = true, true, stored
			s.lastAcknowledged = min(s.lastAcknowledged, stored)
		}
		if s.hasGap {
			hasGap = true
			continue
		}
		acknowledged := min(position.sequence, status.minVersion-1)
		s.lastAcknowledged = max(s.lastAcknowledged, acknowledged)
		if status.failedCount == 0 { // otherwise any of the changes may be in the failed list
			s.lastWritten = max(s.lastWritten, acknowledged)
		}
		hasAcknowledgedReplays = hasAcknowledgedReplays || len(s.replayedIDs) > 0 && s.lastAcknowledged >= s.lastAccepted
		for len(s.batches) > 0 && clock.Now()-s.batches[0].acceptedAt > journalRetention {
			j.evictFirstBatch(s)
		}
	}
	j.streams = slices.DeleteFunc(j.streams, func(s *stream) bool {
		return !s.inFlight && !s.hasGap && len(s.batches)+len(s.replayedIDs) == 0 && s.lastAcknowledged >= s.lastAccepted
	})
	return hasGap, hasAcknowledgedReplays
}

// isAcknowledged reports whether all batches up to positions were observed to be written or
// dead-lettered.
func (j *journal) isAcknowledged(positions []streamPosition) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return !slices.ContainsFunc(positions, func(p streamPosition) bool { return p.stream.hasGap || p.stream.lastAcknowledged < p.sequence })
}

// A gap is the batches of one stream that Redis has lost.
type gap struct {
	stream                                *stream
	batches                               []journalBatch
	lastStored, lastWritten, lastAccepted int64
	isTruncated                           bool // its first unwritten batches were evicted from the journal
}

func (j *journal) listGaps() (gaps []gap) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, s := range j.streams {
		if s.hasGap {
			batches := slices.DeleteFunc(slices.Clone(s.batches), func(b journalBatch) bool { return b.sequence <= s.lastStored })
			gaps = append(gaps, gap{
				stream: s, batches: batches, lastStored: s.lastStored, lastWritten: s.lastWritten, lastAccepted: s.lastAccepted,
				isTruncated: s.lastEvicted > max(s.lastStored, s.lastWritten),
			})
		}
	}
	return gaps
}

func (j *journal) closeGap(g gap, replayedIDs []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	g.stream.hasGap = false
	g.stream.replayedIDs = append(g.stream.replayedIDs, replayedIDs...)
}

// takeAcknowledgedReplays removes and returns the replayed IDs whose changes have since
// been acknowledged.
func (j *journal) takeAcknowledgedReplays() (ids []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, s := range j.streams {
		if s.lastAcknowledged >= s.lastAccepted {
			ids = append(ids, s.replayedIDs...)
			s.replayedIDs = nil
		}
	}
	return ids
}
