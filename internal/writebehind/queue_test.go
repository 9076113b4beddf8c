package writebehind

import (
	"fmt"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/stats"
	"github.com/levee-cache/levee/internal/testenv"
)

func forEachQueue(t *testing.T, test func(t *testing.T, q *Queue, client redis.UniversalClient)) {
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		client, logger := newClient(), slog.New(slog.DiscardHandler)
		c, err := conn.Open(conn.Config{Client: client, CheckKey: "probe", Timeout: time.Minute, Logger: logger, Counters: &stats.Counters{}})
		require.NoError(t, err)
		t.Cleanup(c.Close)
		q := NewQueue(QueueConfig{Name: "user", Conn: c, MaxPending: 1e6, AllowVolatile: true, Logger: logger})
		test(t, q, client)
	})
}

func mustEnqueue(t *testing.T, q *Queue, id, body string) {
	t.Helper()
	req := &enqueueRequest{id: id, body: body, callerCtx: t.Context()}
	q.enqueue(t.Context(), []*enqueueRequest{req})
	require.NoError(t, req.err)
	require.True(t, req.isLatest)
}

func mustReadStatuses(t *testing.T, q *Queue) []partitionStatus {
	t.Helper()
	statuses, err := q.readStatuses(t.Context())
	require.NoError(t, err)
	return statuses
}

// mustFetch returns the changes that l fetches from the partition of id.
func mustFetch(t *testing.T, l *lease, id string) []Change {
	t.Helper()
	changes, err := l.fetchChanges(t.Context(), &mustReadStatuses(t, l.queue)[partitionIndex(id)], 0, 10)
	require.NoError(t, err)
	return changes
}

func TestGoldenLayout(t *testing.T) {
	assert.Equal(t, []int{0, 3, 0, 1, 1}, []int{partitionIndex("1"), partitionIndex("2"), partitionIndex("3"), partitionIndex("4"), partitionIndex("")})
	forEachQueue(t, func(t *testing.T, q *Queue, client redis.UniversalClient) {
		ctx, prefix := t.Context(), "levee-queue:{user:0}:"
		mustEnqueue(t, q, "1", "body")
		score := client.ZScore(ctx, prefix+"index", "1").Val()
		version := strconv.FormatFloat(score, 'f', 0, 64)
		assert.WithinDuration(t, time.Now(), time.UnixMicro(int64(score)), time.Minute)
		assert.Equal(t, map[string]string{"h1": version + " 4", "b1": "body"}, client.HGetAll(ctx, prefix+"data").Val())
		assert.Equal(t, strconv.FormatFloat(score+1, 'f', 0, 64), client.Get(ctx, prefix+"clock").Val())

		l := q.newLease(rangeWaiting)
		change := mustFetch(t, l, "1")[0]
		assert.Regexp(t, `^w\w+ \d{13}$`, client.Get(ctx, prefix+"lease").Val())
		require.NoError(t, l.acknowledge(ctx, []ack{{id: "1", version: change.Version, failure: "too long"}}))
		assert.Equal(t, version+" 4 too long", client.HGet(ctx, prefix+"data", "h1").Val())
		assert.InDelta(t, 7e15+score/1000, client.ZScore(ctx, prefix+"index", "1").Val(), 60_000)
		log := client.ZRangeWithScores(ctx, prefix+"settled", 0, -1).Val()
		require.Len(t, log, 1)
		assert.Equal(t, "0 16 "+version+version+" 1 1", log[0].Member)
		assert.GreaterOrEqual(t, log[0].Score, score)
		sequence := redis.Z{Member: q.partitions[0].journal.streams[0].token, Score: score}
		assert.Equal(t, []redis.Z{sequence}, client.ZRangeWithScores(ctx, prefix+"receipts", 0, -1).Val())

		keys := testenv.ListKeys(t, client)
		assert.Len(t, keys, 6)
		for _, key := range keys {
			assert.EqualValues(t, -1, client.PTTL(ctx, key).Val(), "%s has a TTL", key)
		}
	})
}

func TestSweepDeletesOnlyExpiredData(t *testing.T) {
	forEachQueue(t, func(t *testing.T, q *Queue, client redis.UniversalClient) {
		ctx, p := t.Context(), &q.partitions[partitionIndex("1")]
		mustEnqueue(t, q, "1", "body")
		pipe := client.Pipeline()
		for record, age := range map[string]time.Duration{"old": logRetention + time.Second, "recent": 0} {
			pipe.ZAdd(ctx, p.logKey, redis.Z{Member: record, Score: float64(time.Now().Add(-age).UnixMicro())})
		}
		for i := range 2*sweepChunkSize + 1 {
			pipe.ZAdd(ctx, p.indexKey, redis.Z{Member: fmt.Sprint("expired", i), Score: writtenBase + 1})
			pipe.HSet(ctx, p.dataKey, fmt.Sprint("hexpired", i), "1 1", fmt.Sprint("bexpired", i), "x")
		}
		pipe.ZAdd(ctx, p.indexKey, redis.Z{Member: "retained", Score: float64(writtenBase + time.Now().Add(time.Hour).UnixMilli())})
		_, err := pipe.Exec(ctx)
		require.NoError(t, err)

		q.sweepExpired(ctx, mustReadStatuses(t, q))
		assert.Equal(t, []string{"recent"}, client.ZRange(ctx, p.logKey, 0, -1).Val())
		assert.Equal(t, []string{"1", "retained"}, client.ZRange(ctx, p.indexKey, 0, -1).Val())
		assert.ElementsMatch(t, []string{"h1", "b1"}, client.HKeys(ctx, p.dataKey).Val())
	})
}

func TestLeaseIsExclusive(t *testing.T) {
	forEachQueue(t, func(t *testing.T, q *Queue, client redis.UniversalClient) {
		ctx, p := t.Context(), &q.partitions[partitionIndex("1")]
		mustEnqueue(t, q, "1", "body")
		before := mustReadStatuses(t, q)[partitionIndex("1")]
		suspended, next := q.newLease(rangeWaiting), q.newLease(rangeWaiting)
		fetched := mustFetch(t, suspended, "1")
		require.Len(t, fetched, 1)
		assert.True(t, suspended.renew(ctx))
		assert.Empty(t, mustFetch(t, next, "1"))

		require.NoError(t, client.Set(ctx, p.leaseKey, suspended.token+" 1", 0).Err()) // the lease expires
		assert.Equal(t, fetched, mustFetch(t, next, "1"))
		assert.False(t, suspended.renew(ctx))
		require.NoError(t, suspended.acknowledge(ctx, []ack{{id: "1", version: fetched[0].Version}}))
		status := mustReadStatuses(t, q)[partitionIndex("1")]
		assert.True(t, status.isBusy)
		assert.Equal(t, 1, status.waitingCount)

		require.NoError(t, next.acknowledge(ctx, nil))
		for _, ended := range []*lease{suspended, next} { // delayed duplicates of their commands
			changes, err := ended.fetchChanges(ctx, &before, 0, 10)
			require.NoError(t, err)
			assert.Empty(t, changes)
			assert.False(t, ended.renew(ctx))
		}
		assert.False(t, mustReadStatuses(t, q)[partitionIndex("1")].isBusy)
	})
}

func TestChangeWithMissingBodyIsReported(t *testing.T) {
	forEachQueue(t, func(t *testing.T, q *Queue, client redis.UniversalClient) {
		mustEnqueue(t, q, "1", "body")
		require.NoError(t, client.Del(t.Context(), q.partitions[partitionIndex("1")].dataKey).Err())
		l := q.newLease(rangeWaiting)
		require.Equal(t, []Change{{ID: "1"}}, mustFetch(t, l, "1"))
		require.NoError(t, l.acknowledge(t.Context(), []ack{{id: "1", failure: "corrupt"}}))
		var failed []Change
		for change, err := range q.Failed(t.Context()) {
			require.NoError(t, err)
			failed = append(failed, change)
		}
		assert.Equal(t, []Change{{ID: "1", Failure: "corrupt"}}, failed)
		require.NoError(t, q.resolveFailed(t.Context(), "1", 0, "discard"))
		assert.Equal(t, Stats{IsDrained: true}, q.Stats())
	})
}

func TestInspectWithPrefix(t *testing.T) {
	forEachQueue(t, func(t *testing.T, unprefixed *Queue, client redis.UniversalClient) {
		ctx, cfg := t.Context(), unprefixed.cfg
		cfg.Prefix, cfg.ReplicaLag = "billing:", time.Hour
		q, reader := NewQueue(cfg), NewQueue(QueueConfig{Name: cfg.Name, Prefix: cfg.Prefix, Conn: cfg.Conn})
		inspect := func(id string) *Info {
			info, err := reader.Inspect(ctx, id)
			require.NoError(t, err)
			return info
		}
		assert.Nil(t, inspect("1"))
		mustEnqueue(t, q, "1", "1di")
		mustEnqueue(t, q, "3", "1sivalue")
		first, second := inspect("1"), inspect("3")
		assert.Equal(t, []any{"waiting", true, false}, []any{first.State, first.Deleted, second.Deleted})
		assert.WithinDuration(t, time.Now(), first.AcceptedAt, time.Minute)

		l := q.newLease(rangeWaiting)
		mustFetch(t, l, "1")
		require.NoError(t, l.acknowledge(ctx, []ack{{id: "1", version: first.Version}, {id: "3", version: second.Version, failure: "bad", retryDelay: time.Hour}}))
		first, second = inspect("1"), inspect("3")
		assert.Equal(t, []string{"written", "failed", "bad"}, []string{first.State, second.State, second.Failure})
		assert.WithinDuration(t, time.Now().Add(time.Hour), second.RetryAt, time.Minute)
		stats, err := reader.ReadStats(ctx)
		require.NoError(t, err)
		assert.Equal(t, Stats{Failed: 1, IsDrained: true}, stats)
		assert.ElementsMatch(t, client.Keys(ctx, "billing:*").Val(), client.Keys(ctx, "*levee-queue*").Val())
	})
}
