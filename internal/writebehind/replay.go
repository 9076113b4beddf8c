package writebehind

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

const (
	// replayGracePeriod is how long a partition is not flushed after a failover or a replay.
	// Every process replays within it, so only the last change of each key is written.
	replayGracePeriod = monitorInterval * 3 / 2
	// replayWindow is how long the log is then retained for processes that replay late.
	replayWindow = time.Minute
)

var errDataLoss = errors.New("levee: Redis lost accepted write-behind changes, and some could not be replayed")

// recoverLostChanges replays the changes that readStatuses found to be lost.
func (q *Queue) recoverLostChanges(ctx context.Context) (err error) {
	if err := q.recoveryLock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer q.recoveryLock.Release(1)
	for i := range q.partitions {
		p := &q.partitions[i]
		for _, g := range p.journal.listGaps() {
			err = cmp.Or(err, q.replayGap(ctx, p, g))
		}
		// A read may have cached a replayed change from the queue, which the database then
		// skipped because it had a later version.
		q.invalidateReplayed(ctx, p.journal.takeAcknowledgedReplays())
	}
	return err
}

func (q *Queue) replayGap(ctx context.Context, p *partition, g gap) error {
	var ids []string
	for _, b := range g.batches {
		for _, change := range b.changes {
			ids = append(ids, change.id)
		}
	}
	slices.Sort(ids)
	ids = slices.Compact(ids)

	keys := []string{p.indexKey, p.dataKey, p.logKey, p.clockKey, p.sequencesKey}
	for previous, remaining := g.lastStored, g.batches; previous < g.lastAccepted; {
		chunk := firstChunk(remaining)
		remaining = remaining[len(chunk):]
		sequence := g.lastAccepted
		if len(remaining) > 0 {
			sequence = chunk[len(chunk)-1].sequence
		}
		args := append([]any{g.stream.token, previous, sequence}, buildReplayArgs(chunk, g.lastWritten)...)
		unorderableCount, err := q.runScript(ctx, replayScript, keys, args...)
		if g.isTruncated || err == nil && unorderableCount.(int64) > 0 {
			g.isTruncated = false
			q.lossCount.Add(1)
			q.cfg.Logger.Error(errDataLoss.Error())
		}
		if err != nil {
			return err
		}
		previous = sequence
	}
	q.invalidateReplayed(ctx, ids)
	p.journal.closeGap(g, ids)
	q.cfg.Logger.Warn("levee: Redis lost write-behind changes in a failover or restart; they were replayed", "keys", len(ids))
	return nil
}

// firstChunk returns the longest prefix of batches that fits one script call, and at least
// one batch if there is any.
func firstChunk(batches []journalBatch) []journalBatch {
	changeCount, byteCount := 0, 0
	for i, b := range batches {
		changeCount += len(b.changes)
		byteCount += b.byteCount
		if i > 0 && (changeCount > maxChunkSize || byteCount > maxChunkBytes) {
			return batches[:i]
		}
	}
	return batches
}

// buildReplayArgs returns the arguments of replayScript, from minVersion on. Batches up to
// the sequence number lastWritten are known to be in the database.
func buildReplayArgs(batches []journalBatch, lastWritten int64) []any {
	var (
		changeArgs             []any
		logEntries             []byte
		minVersion, maxVersion = int64(failedBase), int64(0)
		includedIDs            = map[string]bool{}
	)
	for _, b := range slices.Backward(batches) {
		minVersion, maxVersion = min(minVersion, b.version), max(maxVersion, b.version)
		isWritten := b.sequence <= lastWritten
		for _, change := range b.changes {
			if includedIDs[change.id] {
				continue
			}
			includedIDs[change.id] = true
			changeArgs = append(changeArgs, change.id, formatHeader(b.version, len(change.body)), change.body, isWritten)
			if isWritten {
				logEntries = appendLogEntry(logEntries, change.id, b.version)
			}
		}
	}
	return append([]any{minVersion, maxVersion, logEntries}, changeArgs...)
}

func (q *Queue) invalidateReplayed(ctx context.Context, ids []string) {
	if len(ids) > 0 && q.cfg.invalidate != nil {
		q.cfg.invalidate(ctx, ids)
	}
}
