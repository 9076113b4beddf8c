package writebehind

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A fixture has two processes, a Redis that can be restored from a snapshot, and a database
// that does not compare versions.
type fixture struct {
	t           *testing.T
	client      redis.UniversalClient
	a, b        *Queue
	rows        map[string]string
	writeCount  int
	invalidated []string
}

func forEachFixture(t *testing.T, test func(t *testing.T, f *fixture)) {
	t.Parallel()
	forEachQueue(t, func(t *testing.T, q *Queue, client redis.UniversalClient) {
		f := &fixture{t: t, client: client, rows: map[string]string{}}
		cfg := q.cfg
		cfg.invalidate = func(_ context.Context, ids []string) { f.invalidated = append(f.invalidated, ids...) }
		f.a, f.b = NewQueue(cfg), NewQueue(q.cfg)
		test(t, f)
	})
}

// takeSnapshot returns a function that restores the current contents of Redis.
func (f *fixture) takeSnapshot() (restore func()) {
	ctx := f.t.Context()
	var commands [][]any
	for _, key := range f.client.Keys(ctx, "levee-queue:*").Val() {
		switch f.client.Type(ctx, key).Val() {
		case "string":
			commands = append(commands, []any{"SET", key, f.client.Get(ctx, key).Val()})
		case "hash":
			commands = append(commands, []any{"HSET", key, f.client.HGetAll(ctx, key).Val()})
		case "zset":
			for _, z := range f.client.ZRangeWithScores(ctx, key, 0, -1).Val() {
				commands = append(commands, []any{"ZADD", key, z.Score, z.Member})
			}
		}
	}
	return func() {
		for _, key := range f.client.Keys(ctx, "levee-queue:*").Val() {
			require.NoError(f.t, f.client.Del(ctx, key).Err())
		}
		for _, c := range commands {
			if fields, ok := c[2].(map[string]string); ok {
				require.NoError(f.t, f.client.HSet(ctx, c[1].(string), fields).Err())
			} else {
				require.NoError(f.t, f.client.Do(ctx, c...).Err())
			}
		}
	}
}

func (f *fixture) replayLost(queues ...*Queue) {
	for _, q := range queues {
		mustReadStatuses(f.t, q)
		require.NoError(f.t, q.recoverLostChanges(f.t.Context()))
	}
}

// flushAll writes every waiting change from a third process, skipping replayGracePeriod.
func (f *fixture) flushAll() {
	ctx, q := f.t.Context(), NewQueue(f.a.cfg)
	for i := range q.partitions {
		require.NoError(f.t, f.client.ZRem(ctx, q.partitions[i].sequencesKey, "replayed").Err())
	}
	for _, status := range mustReadStatuses(f.t, q) {
		if status.waitingCount == 0 {
			continue
		}
		l, acks := q.newLease(rangeWaiting), []ack(nil)
		for len(acks) < status.waitingCount {
			changes, err := l.fetchChanges(ctx, &status, len(acks), maxChunkSize)
			require.NoError(f.t, err)
			require.NotEmpty(f.t, changes)
			for _, change := range changes {
				f.rows[change.ID] = change.Body
				f.writeCount++
				acks = append(acks, ack{id: change.ID, version: change.Version})
			}
		}
		require.NoError(f.t, l.acknowledge(ctx, acks))
	}
}

func TestReplayPreservesVersions(t *testing.T) {
	forEachFixture(t, func(t *testing.T, f *fixture) {
		mustEnqueue(t, f.a, "1", "retained")
		restore := f.takeSnapshot()
		mustEnqueue(t, f.a, "3", "lost")
		before, err := f.a.Inspect(t.Context(), "3")
		require.NoError(t, err)
		restore()
		mustEnqueue(t, f.a, "1", "after the loss") // in the same partition, and must not hide the loss

		b := barrier{positions: f.a.lastPositions()}
		f.flushAll()
		waitingCount, err := f.a.countWaitingBefore(t.Context(), &b)
		require.NoError(t, err)
		assert.Equal(t, 1, waitingCount, "a queue that has lost changes is not drained")
		after, err := f.a.Inspect(t.Context(), "3")
		require.NoError(t, err)
		assert.Equal(t, before, after)
		assert.Contains(t, f.invalidated, "3")
		assert.True(t, mustReadStatuses(t, f.b)[0].isBusy, "other processes must have time to replay")
		assert.Empty(t, mustFetch(t, f.b.newLease(rangeWaiting), "3"))

		f.invalidated = nil
		f.flushAll()
		waitingCount, err = f.a.countWaitingBefore(t.Context(), &b)
		require.NoError(t, err)
		assert.Zero(t, waitingCount)
		assert.Contains(t, f.invalidated, "3", "the database may have skipped the change")
		assert.Equal(t, map[string]string{"1": "after the loss", "3": "lost"}, f.rows)
		assert.Zero(t, f.a.lossCount.Load())
	})
}

// Steps are: a and b save a value, f flushes, A and B read the status and replay,
// s takes a snapshot and r restores it. A process with no such step has crashed.
func TestReplayOrder(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name, steps, expected string
		writeCount            int
	}{
		{"a later change is waiting on the new server", "s a1 r b2 A f", "2", 1},
		{"a later change was flushed on the new server", "s a1 r b2 f A f", "2", 1},
		{"both are lost", "s a1 b2 r A B f", "2", 1},
		{"both are lost, and the later one is replayed first", "s a1 b2 r B f A f", "2", 1},
		{"a later change was flushed on the old server", "s a1 b2 f B r B A f", "2", 1},
		{"the process of a flushed later change replays last", "s a1 b2 f B r A B f", "2", 2},
		{"the process of a flushed later change has crashed", "s a1 b2 f A r A f", "2", 1},
		{"the new server holds an older change", "b0 s a1 f A r A f", "1", 2},
		{"an older change is flushed after the restore", "b0 s a1 f A r f A f", "1", 3},
		{"an older change was flushed before the snapshot", "b0 f s a1 f A r A f", "1", 2},
		{"the replay is lost too", "s a1 r A r A f", "1", 1},
	} {
		t.Run(test.name, func(t *testing.T) {
			forEachFixture(t, func(t *testing.T, f *fixture) {
				var restore func()
				queues := map[byte]*Queue{'a': f.a, 'b': f.b, 'A': f.a, 'B': f.b}
				for step := range strings.FieldsSeq(test.steps) {
					switch step[0] {
					case 'a', 'b':
						mustEnqueue(t, queues[step[0]], "1", step[1:])
					case 'A', 'B':
						f.replayLost(queues[step[0]])
					case 'f':
						f.flushAll()
					case 's':
						restore = f.takeSnapshot()
					case 'r':
						restore()
					}
				}
				assert.Equal(t, test.expected, f.rows["1"])
				assert.Equal(t, test.writeCount, f.writeCount)
			})
		})
	}
}

func TestLatestChangesSurviveRandomDataLoss(t *testing.T) {
	forEachFixture(t, func(t *testing.T, f *fixture) {
		random, expected := rand.New(rand.NewPCG(1, 2)), map[string]string{}
		runRandomStep := func() {
			q := []*Queue{f.a, f.b}[random.IntN(2)]
			switch id := strconv.Itoa(1 + 2*random.IntN(2)); random.IntN(5) {
			case 0:
				f.flushAll()
			case 1:
				f.replayLost(q)
			default:
				expected[id] = fmt.Sprint(random.Int())
				mustEnqueue(t, q, id, expected[id])
			}
		}
		for iteration := range 25 {
			var restore func()
			for i := range 10 {
				switch i {
				case 2:
					restore = f.takeSnapshot()
				case 7:
					restore()
				}
				runRandomStep()
			}
			f.replayLost(f.a, f.b)
			f.flushAll()
			require.Equal(t, expected, f.rows, "iteration %d", iteration)
		}
	})
}

func TestLargeGapIsReplayedInChunks(t *testing.T) {
	forEachFixture(t, func(t *testing.T, f *fixture) {
		const count = 6 * maxChunkSize
		restore := f.takeSnapshot()
		for first := 0; first < count; first += maxChunkSize {
			var requests []*enqueueRequest
			for id := range maxChunkSize {
				requests = append(requests, &enqueueRequest{id: strconv.Itoa(first + id), body: "body", callerCtx: t.Context()})
			}
			f.a.enqueue(t.Context(), requests)
		}
		restore()
		f.replayLost(f.a)
		stats, err := f.b.ReadStats(t.Context())
		require.NoError(t, err)
		assert.Equal(t, count, stats.Waiting)
		mustReadStatuses(t, f.a)
		assert.Empty(t, f.a.partitions[0].journal.listGaps())
	})
}

func TestChangeEvictedFromJournalIsReportedLost(t *testing.T) {
	forEachFixture(t, func(t *testing.T, f *fixture) {
		restore := f.takeSnapshot()
		mustEnqueue(t, f.a, "1", strings.Repeat("x", maxJournalBytes*2/3))
		mustEnqueue(t, f.a, "3", strings.Repeat("x", maxJournalBytes*2/3))
		assert.Less(t, f.a.partitions[0].journal.byteCount, maxJournalBytes)
		restore()
		f.replayLost(f.a, f.a)
		assert.EqualValues(t, 1, f.a.lossCount.Load())
		f.flushAll()
		assert.Len(t, f.rows, 1)
	})
}

func TestReplayOlderThanLogIsReportedLost(t *testing.T) {
	forEachFixture(t, func(t *testing.T, f *fixture) {
		ctx, p := t.Context(), &f.a.partitions[0]
		restore := f.takeSnapshot()
		mustEnqueue(t, f.a, "1", "first")
		restore()
		mustEnqueue(t, f.b, "1", "second")
		f.flushAll()
		record := f.client.ZRange(ctx, p.logKey, 0, 0).Val()[0]
		require.NoError(t, f.client.ZAdd(ctx, p.logKey, redis.Z{Member: record, Score: 1}).Err())
		f.b.sweepExpired(ctx, mustReadStatuses(t, f.b))

		f.replayLost(f.a)
		f.flushAll()
		assert.Equal(t, "second", f.rows["1"])
		assert.EqualValues(t, 1, f.a.lossCount.Load())
	})
}

func TestJournalEvictsExpiredBatchesAndAcknowledgedStreams(t *testing.T) {
	forEachFixture(t, func(t *testing.T, f *fixture) {
		j := &f.a.partitions[0].journal
		mustEnqueue(t, f.a, "1", "body")
		j.streams[0].batches[0].acceptedAt -= journalRetention + time.Second
		mustReadStatuses(t, f.a)
		assert.Zero(t, j.byteCount)
		assert.Len(t, j.streams, 1, "the loss of a waiting change must still be detectable")
		f.flushAll()
		mustReadStatuses(t, f.a)
		assert.Empty(t, j.streams)
	})
}

func TestConcurrentBatchesUseSeparateStreams(t *testing.T) {
	var j journal
	first, second := j.beginBatch(5), j.beginBatch(5)
	assert.NotEqual(t, first.stream.token, second.stream.token)
	j.endBatch(first, 5, []journalChange{{"1", "body"}})
	assert.Equal(t, streamPosition{stream: first.stream, previous: 5, sequence: 6}, j.beginBatch(4), "sequence numbers increase even if versions decrease")
}
