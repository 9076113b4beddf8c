package writebehind

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/pubsub"
	"github.com/levee-cache/levee/internal/store"
)

const (
	// enqueueWindow is how long a version can be enqueued after it is issued. The double
	// delete of a failed write comes later, so a change that arrives after its Save has
	// returned an error leaves no older value cached.
	enqueueWindow = entry.LeaseTTL - entry.RenewInterval
	// maxAttempts is how many versions one slow Save may request.
	maxAttempts = 3
)

// The status codes of the enqueue script.
const (
	codeAccepted   = 'a'
	codeSuperseded = 's' // by a duplicate of this change, or by a later version
	codeExpired    = 'e'
	codeFull       = 'f'
)

// An enqueueRequest is a change to enqueue, and its result.
type enqueueRequest struct {
	id, body  string
	callerCtx context.Context // the request is not sent if this is done
	// swap, if its Key is set, unconditionally replaces that cache entry in the same script.
	// Of the requests in one call to enqueue, either all or none have one.
	swap store.Swap

	err      error // nil if the change was accepted
	isLatest bool  // the change is known to have become the latest of its key
	inDoubt  bool  // the change may be queued despite err

	sentIndex int // of its ID in partitionBatch.sent
}

// A partitionBatch is the requests for one partition, which are sent in one call.
type partitionBatch struct {
	partition  *partition
	requests   []*enqueueRequest
	version    int64
	versionErr error
	sent       []*enqueueRequest // one for each ID
	position   streamPosition
}

// enqueue sets the results of up to maxChunkSize requests. They must be concurrent, because
// only the last one for each ID is sent.
//
// The version is fetched first, in a separate round trip. If it were issued on arrival, a
// delayed or duplicated command would get a new one, and overwrite a later change.
func (q *Queue) enqueue(ctx context.Context, requests []*enqueueRequest) {
	err := q.waitForDurabilityCheck(ctx)
	for attempt := 0; err == nil && len(requests) > 0; attempt++ {
		if attempt == maxAttempts {
			err = fmt.Errorf("%w: a change took more than %v to reach the write-behind queue", errs.ErrUnavailable, enqueueWindow)
			break
		}
		batches := q.groupByPartition(requests)
		q.issueVersions(ctx, batches)
		requests = q.sendBatches(ctx, batches)
	}
	failRequests(requests, err)
}

func failRequests(requests []*enqueueRequest, err error) {
	for _, req := range requests {
		req.err = err
	}
}

func (q *Queue) groupByPartition(requests []*enqueueRequest) []partitionBatch {
	batches := make([]partitionBatch, partitionCount)
	for _, req := range requests {
		i := partitionIndex(req.id)
		if batches[i].partition == nil {
			batches[i] = partitionBatch{partition: &q.partitions[i], requests: make([]*enqueueRequest, 0, len(requests)/2+1)}
		}
		batches[i].requests = append(batches[i].requests, req)
	}
	return slices.DeleteFunc(batches, func(b partitionBatch) bool { return b.partition == nil })
}

func (q *Queue) issueVersions(ctx context.Context, batches []partitionBatch) {
	calls := make([]conn.Call, len(batches))
	for i, b := range batches {
		calls[i] = conn.Call{Script: versionScript, Keys: []string{b.partition.clockKey, b.partition.indexKey}}
	}
	for i, reply := range q.cfg.Conn.RunMany(ctx, calls) {
		batches[i].version, _ = reply.Value.(int64)
		batches[i].versionErr = classifyError(ctx, reply.Err)
	}
}

// sendBatches returns the requests whose version had expired.
func (q *Queue) sendBatches(ctx context.Context, batches []partitionBatch) (expired []*enqueueRequest) {
	calls, sentBatches := make([]conn.Call, 0, partitionCount), make([]*partitionBatch, 0, partitionCount)
	for i := range batches {
		b := &batches[i]
		b.deduplicate()
		if len(b.sent) > 0 {
			b.position = b.partition.journal.beginBatch(b.version)
			calls = append(calls, q.newEnqueueCall(b))
			sentBatches = append(sentBatches, b)
		}
	}
	for i, reply := range q.cfg.Conn.RunMany(ctx, calls) {
		expired = append(expired, q.applyResults(ctx, sentBatches[i], reply)...)
	}
	return expired
}

// deduplicate sets b.sent to the last request of each ID whose caller is still waiting.
func (b *partitionBatch) deduplicate() {
	sentIndexes := make(map[string]int, len(b.requests))
	b.sent = make([]*enqueueRequest, 0, len(b.requests))
	for _, req := range slices.Backward(b.requests) {
		// A caller that is still waiting cannot have begun a later change before the version was issued.
		req.err = cmp.Or(b.versionErr, req.callerCtx.Err())
		if req.err != nil {
			continue
		}
		index, found := sentIndexes[req.id]
		if !found {
			index = len(b.sent)
			sentIndexes[req.id] = index
			b.sent = append(b.sent, req)
		}
		req.sentIndex = index
	}
}

func (q *Queue) newEnqueueCall(b *partitionBatch) conn.Call {
	p, count, maxBodySize := b.partition, len(b.sent), 0
	for _, req := range b.sent {
		maxBodySize = max(maxBodySize, len(req.body))
	}
	keys := append(make([]string, 0, 5+count), p.indexKey, p.dataKey, p.logKey, p.clockKey, p.sequencesKey)
	args := append(make([]any, 0, 6+4*count), formatHeader(b.version, maxBodySize), q.partitionCapacity(p), count,
		&b.position.stream.token, b.position.previous, b.position.sequence)
	for _, req := range b.sent {
		args = append(args, &req.id)
	}
	for _, req := range b.sent {
		args = append(args, &req.body)
	}
	messages := make([]byte, 0, pubsub.MessageSize*count)
	for _, req := range b.sent {
		if swap := &req.swap; swap.Key != "" {
			keys = append(keys, swap.Key)
			args = append(args, &swap.Raw, store.ToTTLArg(swap.TTL))
			messages = append(messages, pubsub.FormatMessage(pubsub.Invalidate, swap.Key)...)
		}
	}
	return conn.Call{Script: q.scripts.enqueue, Keys: keys, Args: args, Message: string(messages)}
}

func formatHeader(version int64, maxBodySize int) string {
	return strconv.FormatInt(version, 10) + " " + strconv.Itoa(maxBodySize)
}

// applyResults sets the results of b's requests, and returns those whose version had expired.
func (q *Queue) applyResults(ctx context.Context, b *partitionBatch, reply conn.Reply) (expired []*enqueueRequest) {
	var codes string
	if fields, ok := reply.Value.([]any); ok {
		codes = fields[0].(string)
		q.recordEnqueue(b.partition, int(fields[1].(int64)))
	}
	accepted := make([]journalChange, 0, len(codes))
	for i, code := range []byte(codes) {
		if code == codeAccepted || code == codeSuperseded {
			accepted = append(accepted, journalChange{b.sent[i].id, b.sent[i].body})
		}
	}
	b.partition.journal.endBatch(b.position, b.version, accepted)

	for _, req := range b.requests {
		switch {
		case req.err != nil:
		case reply.Err != nil:
			req.err, req.inDoubt = classifyError(ctx, reply.Err), true
		case codes[req.sentIndex] == codeExpired:
			expired = append(expired, req)
		case codes[req.sentIndex] == codeFull:
			q.rejectedCount.Add(1)
			req.inDoubt = true // a duplicate of the command may be accepted
			req.err = fmt.Errorf("%w: the write-behind queue is full: WriteBehindConfig.MaxPending is %d", errs.ErrOverloaded, q.cfg.MaxPending)
		default:
			req.isLatest = codes[req.sentIndex] == codeAccepted && req == b.sent[req.sentIndex]
		}
	}
	return expired
}
