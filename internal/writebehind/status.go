package writebehind

import (
	"cmp"
	"context"
	"time"

	"github.com/levee-cache/levee/internal/conn"
)

// A partitionStatus describes one partition. It is the zero value if that was unreachable.
type partitionStatus struct {
	index          int // in Queue.partitions
	waitingCount   int
	minVersion     int64         // a lower bound on the versions of waiting changes
	oldestAge      time.Duration // of the waiting changes
	failedCount    int
	retryableCount int    // failed changes whose retry is due
	isBusy         bool   // it is leased, or a replay is pending or recent
	leaseToken     string // of the last lease
	hasExpiredData bool
	hasGap         bool // Redis has lost changes of this process
}

// readStatuses returns the status of each partition, and the first error. It updates
// [Queue.Stats], and detects data loss.
func (q *Queue) readStatuses(ctx context.Context) (statuses []partitionStatus, err error) {
	if err := q.statusLock.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer q.statusLock.Release(1)
	batchCounts, positions := q.batchCounts(), q.lastPositions()
	replies := q.runOnEachPartition(ctx, func(i int, p *partition) conn.Call {
		var tokens []any
		for _, position := range positions[i] {
			tokens = append(tokens, position.stream.token)
		}
		return conn.Call{Script: statusScript, Keys: []string{p.indexKey, p.logKey, p.leaseKey, p.sequencesKey}, Args: tokens}
	})
	statuses = make([]partitionStatus, partitionCount)
	for i, reply := range replies {
		if reply.Err != nil {
			err = cmp.Or(err, reply.Err)
			continue
		}
		p, fields := &q.partitions[i], reply.Value.([]any)
		getInt := func(i int) int64 { return fields[i].(int64) }
		status := partitionStatus{
			index: i, leaseToken: fields[0].(string), isBusy: getInt(1) == 1, waitingCount: int(getInt(2)), minVersion: getInt(3),
			oldestAge: time.Duration(getInt(4)) * time.Microsecond, failedCount: int(getInt(5)), retryableCount: int(getInt(6)),
			hasExpiredData: getInt(7) > 0,
		}
		hasGap, hasAcknowledgedReplays := p.journal.applyStatus(positions[i], fields[8:], &status)
		if hasGap || hasAcknowledgedReplays {
			q.recoveryNeeded.Send()
		}
		status.hasGap = hasGap
		status.isBusy = status.isBusy || hasGap || q.cfg.Conn.TimeSinceServerChange(p.indexKey) < replayGracePeriod
		q.recordStatus(&status, batchCounts[i])
		statuses[i] = status
	}
	return statuses, err
}

func (q *Queue) lastPositions() (positions [partitionCount][]streamPosition) {
	for i := range q.partitions {
		positions[i] = q.partitions[i].journal.lastPositions()
	}
	return positions
}

const (
	// logRetention exceeds enqueueWindow to tolerate a server clock that is set back.
	logRetention = 10 * time.Second
	// sweepChunkSize is small, because changes and log records can be large.
	sweepChunkSize = 100
)

// sweepExpired deletes expired data. After an error, the next status reports the rest.
func (q *Queue) sweepExpired(ctx context.Context, statuses []partitionStatus) {
	for _, status := range statuses {
		p := &q.partitions[status.index]
		keepLog := q.cfg.Conn.TimeSinceServerChange(p.indexKey) < replayWindow
		for hasMore := status.hasExpiredData; hasMore; {
			reply, _ := q.runScript(ctx, sweepScript, []string{p.indexKey, p.dataKey, p.logKey, p.sequencesKey}, sweepChunkSize, keepLog)
			hasMore = reply == int64(1)
		}
	}
}
