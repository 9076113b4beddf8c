package writebehind

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/store"
)

// sendAllWithVersion sends requests for one partition, with issuedAt as their version.
func sendAllWithVersion(t *testing.T, q *Queue, issuedAt time.Time, requests ...*enqueueRequest) (expiredRequests []*enqueueRequest) {
	batches := q.groupByPartition(requests)
	batches[0].version = issuedAt.UnixMicro()
	return q.sendBatches(t.Context(), batches)
}

// sendWithVersion is sendAllWithVersion for one request, and returns its status code.
func sendWithVersion(t *testing.T, q *Queue, issuedAt time.Time, req enqueueRequest) rune {
	t.Helper()
	req.callerCtx = t.Context()
	expiredRequests := sendAllWithVersion(t, q, issuedAt, &req)
	require.NoError(t, req.err)
	switch {
	case len(expiredRequests) > 0:
		return codeExpired
	case req.isLatest:
		return codeAccepted
	}
	return codeSuperseded
}

func TestVersionsIncreaseAfterClockRollback(t *testing.T) {
	forEachQueue(t, func(t *testing.T, q *Queue, client redis.UniversalClient) {
		last, batches := time.Now().Add(time.Hour).UnixMicro(), q.groupByPartition([]*enqueueRequest{{id: "1"}})
		require.NoError(t, client.Set(t.Context(), batches[0].partition.clockKey, last, 0).Err())
		for i := range int64(2) {
			q.issueVersions(t.Context(), batches)
			assert.Equal(t, last+1+i, batches[0].version)
		}
	})
}

func TestVersionFromPreviousMasterAdvancesClock(t *testing.T) {
	forEachQueue(t, func(t *testing.T, q *Queue, _ redis.UniversalClient) {
		require.Equal(t, codeAccepted, sendWithVersion(t, q, time.Now().Add(time.Hour), enqueueRequest{id: "1"}))
		waitingCount, err := q.countWaitingBefore(t.Context(), &barrier{})
		require.NoError(t, err)
		assert.Equal(t, 1, waitingCount)
		mustEnqueue(t, q, "1", "a later change")
	})
}

func TestEnqueueRejectsExpiredVersion(t *testing.T) {
	forEachQueue(t, func(t *testing.T, q *Queue, _ redis.UniversalClient) {
		issuedAt := time.Now().Add(-enqueueWindow - time.Second)
		assert.Equal(t, codeExpired, sendWithVersion(t, q, issuedAt, enqueueRequest{id: "1"}))
		assert.Zero(t, mustReadStatuses(t, q)[partitionIndex("1")].waitingCount)
		mustEnqueue(t, q, "1", "body")
		assert.Equal(t, codeSuperseded, sendWithVersion(t, q, issuedAt, enqueueRequest{id: "1"}))
	})
}

// flushPartition acknowledges the waiting changes in the partition of id as written.
func flushPartition(t *testing.T, q *Queue, id string) {
	t.Helper()
	l, acks := q.newLease(rangeWaiting), []ack{}
	for _, change := range mustFetch(t, l, id) {
		acks = append(acks, ack{id: change.ID, version: change.Version})
	}
	require.NoError(t, l.acknowledge(t.Context(), acks))
	require.Zero(t, mustReadStatuses(t, q)[partitionIndex(id)].waitingCount)
}

func TestFlushedChangeSupersedesOlderVersions(t *testing.T) {
	forEachQueue(t, func(t *testing.T, q *Queue, _ redis.UniversalClient) {
		// These IDs resemble log entries, and share a partition.
		var ids []string
		for n := 0; len(ids) < 4; n++ {
			if id := strings.Repeat("1 ", n/7) + "\xff\x00\n"[:n%4]; partitionIndex(id) == 0 && !slices.Contains(ids, id) {
				ids = append(ids, id)
			}
		}
		issuedAt := time.Now().Add(time.Hour) // so that nothing expires
		for i, id := range ids[:3] {
			require.Equal(t, codeAccepted, sendWithVersion(t, q, issuedAt.Add(time.Duration(i)*time.Second), enqueueRequest{id: id}))
		}
		flushPartition(t, q, ids[0])
		for i, expected := range []rune{codeAccepted, codeSuperseded, codeSuperseded, codeAccepted} {
			assert.Equal(t, expected, sendWithVersion(t, q, issuedAt.Add(time.Second), enqueueRequest{id: ids[i]}), "%q", ids[i])
		}
	})
}

func TestDuplicateEnqueueIsSuperseded(t *testing.T) {
	forEachQueue(t, func(t *testing.T, q *Queue, client redis.UniversalClient) {
		issuedAt := time.Now().Add(time.Hour)
		require.NoError(t, client.Set(t.Context(), q.partitions[partitionIndex("1")].clockKey, issuedAt.UnixMicro(), 0).Err())
		require.Equal(t, codeAccepted, sendWithVersion(t, q, issuedAt, enqueueRequest{id: "1"}))
		assert.Equal(t, codeSuperseded, sendWithVersion(t, q, issuedAt, enqueueRequest{id: "1"}))
		flushPartition(t, q, "1")
		assert.Equal(t, codeSuperseded, sendWithVersion(t, q, issuedAt, enqueueRequest{id: "1"}))
	})
}

func TestOnlyAcceptedChangeReplacesEntry(t *testing.T) {
	const marker = "L\x01m01700000000000123writer-a9700000003000"
	forEachQueue(t, func(t *testing.T, q *Queue, client redis.UniversalClient) {
		ctx, issuedAt := t.Context(), time.Now().Add(time.Hour)
		for _, step := range []struct {
			name, before, raw string
			version           int
			after             string
		}{
			{"a lease is revoked", "L\x01lrevision", "new", 1, "new"},
			{"a duplicate has no effect", "later", "new", 1, "later"},
			{"an older change has no effect", "later", "old", 0, "later"},
			{"an empty value deletes the entry", "old", "", 2, ""},
			{"a write marker is kept, and becomes contended", marker, "new", 3, marker[:3] + "1" + marker[4:]},
		} {
			require.NoError(t, client.Set(ctx, "entry", step.before, time.Hour).Err())
			sendWithVersion(t, q, issuedAt.Add(time.Duration(step.version)*time.Second), enqueueRequest{id: "1", swap: store.Swap{Key: "entry", Raw: step.raw, TTL: 60_000}})
			assert.Equal(t, step.after, client.Get(ctx, "entry").Val(), step.name)
		}
	})
}

func TestChangesInOneBatchHaveSeparateResults(t *testing.T) {
	forEachQueue(t, func(t *testing.T, q *Queue, client redis.UniversalClient) {
		ctx := t.Context()
		issuedAt := time.Now().Add(time.Hour)
		require.Equal(t, codeAccepted, sendWithVersion(t, q, issuedAt.Add(time.Second), enqueueRequest{id: "1"}))
		var requests []*enqueueRequest
		for _, id := range []string{"1", "3"} {
			requests = append(requests, &enqueueRequest{id: id, callerCtx: ctx, swap: store.Swap{Key: "entry" + id, Raw: id, TTL: 60_000}})
		}
		require.Empty(t, sendAllWithVersion(t, q, issuedAt, requests...))
		assert.Equal(t, []bool{false, true}, []bool{requests[0].isLatest, requests[1].isLatest})
		assert.Equal(t, []any{nil, "3"}, client.MGet(ctx, "entry1", "entry3").Val())
	})
}

func TestMaxPendingIsEnforcedWithinOneBatch(t *testing.T) {
	forEachQueue(t, func(t *testing.T, q *Queue, _ redis.UniversalClient) {
		q.cfg.MaxPending = 3
		var requests []*enqueueRequest
		for id := 0; len(requests) < 5; id++ {
			if id := strconv.Itoa(id); partitionIndex(id) == 0 {
				requests = append(requests, &enqueueRequest{id: id, callerCtx: t.Context()})
			}
		}
		mustEnqueue(t, q, requests[0].id, "body")
		q.enqueue(t.Context(), requests)
		require.NoError(t, requests[0].err, "a key that is queued can always be changed")
		rejectedCount := 0
		for _, req := range requests {
			if errors.Is(req.err, errs.ErrOverloaded) {
				rejectedCount++
			}
		}
		assert.Equal(t, []int{3, 2}, []int{mustReadStatuses(t, q)[0].waitingCount, rejectedCount})
	})
}

func TestEnqueueCoalescesRequestsAndSkipsCanceled(t *testing.T) {
	forEachQueue(t, func(t *testing.T, q *Queue, _ redis.UniversalClient) {
		canceledCtx, cancel := context.WithCancel(t.Context())
		cancel()
		first, last := &enqueueRequest{id: "1", body: "first", callerCtx: t.Context()}, &enqueueRequest{id: "1", body: "last", callerCtx: t.Context()}
		canceled := &enqueueRequest{id: "1", body: "canceled", callerCtx: canceledCtx}
		q.enqueue(t.Context(), []*enqueueRequest{first, last, canceled})
		require.NoError(t, errors.Join(first.err, last.err))
		require.ErrorIs(t, canceled.err, context.Canceled)
		assert.Equal(t, []bool{false, true, false}, []bool{first.isLatest, last.isLatest, canceled.inDoubt})

		var body string
		q.Find(t.Context(), []string{"1"}, func(_ int, change Change, _ error) { body = change.Body })
		assert.Equal(t, "last", body)
	})
}

func TestEnqueueReadsLogRecordWithoutMaxVersion(t *testing.T) {
	forEachQueue(t, func(t *testing.T, q *Queue, client redis.UniversalClient) {
		issuedAt := time.Now().Add(time.Hour)
		older, later := issuedAt.UnixMicro()-1, issuedAt.UnixMicro()+1
		record := appendLogEntry(appendLogEntry(nil, "3", older), "1", later)
		require.NoError(t, client.ZAdd(t.Context(), q.partitions[0].logKey, redis.Z{Member: record, Score: float64(later)}).Err())
		assert.Equal(t, codeSuperseded, sendWithVersion(t, q, issuedAt, enqueueRequest{id: "1"}))
		assert.Equal(t, codeAccepted, sendWithVersion(t, q, issuedAt, enqueueRequest{id: "3"}))
	})
}
