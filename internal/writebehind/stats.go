package writebehind

import (
	"context"
	"time"

	"github.com/levee-cache/levee/internal/clock"
)

// partitionStats is a partition's state as this process last observed it.
type partitionStats struct {
	changeCount  int // waiting or failed
	failedCount  int
	waitingSince time.Duration // of the oldest waiting change, by clock.Now
	// batchCount counts the batches that this process has enqueued, and flushedBatchCount is
	// its value when the partition last had no waiting change.
	batchCount, flushedBatchCount uint64
	hasGap                        bool // Redis has lost changes of this process
}

// Stats describes a queue.
type Stats struct {
	Waiting, Failed int
	OldestAge       time.Duration
	Rejected        uint64 // changes of this process that were rejected because the queue was full
	// IsDrained is true if no change was waiting or lost at the last observation, and this
	// process has enqueued none since.
	IsDrained bool
}

// ReadStats reads the current Stats from Redis.
func (q *Queue) ReadStats(ctx context.Context) (Stats, error) {
	_, err := q.readStatuses(ctx)
	return q.Stats(), err
}

// Stats returns the last observed state. It does no I/O.
func (q *Queue) Stats() Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	stats := Stats{Rejected: q.rejectedCount.Load(), IsDrained: true}
	for i := range q.partitions {
		s := &q.partitions[i].stats
		stats.Failed += s.failedCount
		stats.IsDrained = stats.IsDrained && s.flushedBatchCount == s.batchCount && s.changeCount <= s.failedCount && !s.hasGap
		if s.changeCount > s.failedCount {
			stats.Waiting += s.changeCount - s.failedCount
			stats.OldestAge = max(stats.OldestAge, clock.Now()-s.waitingSince)
		}
	}
	return stats
}

// partitionCapacity returns how many changes p may hold. The other partitions may be on
// other nodes, so it uses their last observed sizes.
func (q *Queue) partitionCapacity(p *partition) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	capacity := q.cfg.MaxPending + p.stats.changeCount
	for i := range q.partitions {
		capacity -= q.partitions[i].stats.changeCount
	}
	return capacity
}

// recordEnqueue records a batch after which p holds changeCount changes.
func (q *Queue) recordEnqueue(p *partition, changeCount int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	s := &p.stats
	if s.changeCount <= s.failedCount {
		s.waitingSince = clock.Now()
	}
	s.changeCount = changeCount
	s.batchCount++
}

func (q *Queue) batchCounts() (counts [partitionCount]uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i := range q.partitions {
		counts[i] = q.partitions[i].stats.batchCount
	}
	return counts
}

// recordStatus takes the partition's batchCount from before status was read.
func (q *Queue) recordStatus(status *partitionStatus, batchCount uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	s := &q.partitions[status.index].stats
	s.failedCount, s.waitingSince, s.hasGap = status.failedCount, clock.Now()-status.oldestAge, status.hasGap
	if s.batchCount == batchCount { // otherwise recordEnqueue may have stored a newer count
		s.changeCount = status.waitingCount + status.failedCount
	}
	if status.waitingCount == 0 {
		s.flushedBatchCount = batchCount
	}
}
