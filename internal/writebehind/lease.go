package writebehind

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/codec"
	"github.com/levee-cache/levee/internal/conn"
)

const leaseTTL = 4 * time.Second

// A scoreRange selects the changes that a lease fetches. It is the first byte of the token.
type scoreRange string

const (
	rangeWaiting   scoreRange = "w"
	rangeRetryable scoreRange = "r"
)

// A lease is one flusher's exclusive lock on some partitions. renew may be called
// concurrently with the other methods.
type lease struct {
	queue      *Queue
	token      string
	partitions [partitionCount]struct{ requested, acquired atomic.Bool }
}

// newLease returns a lease with no partitions.
func (q *Queue) newLease(r scoreRange) *lease {
	return &lease{queue: q, token: string(r) + rand.Text()}
}

// fetchChanges acquires a partition and returns up to count of its changes, oldest first,
// starting at offset. It returns fewer if they are large, and none if another flusher has
// acquired the partition. They stay queued until they are acknowledged.
func (l *lease) fetchChanges(ctx context.Context, status *partitionStatus, offset, count int) ([]Change, error) {
	p := &l.queue.partitions[status.index]
	l.partitions[status.index].requested.Store(true)
	reply := l.queue.cfg.Conn.Run(ctx, conn.Call{
		Script: l.queue.scripts.fetch, Keys: []string{p.indexKey, p.dataKey, p.leaseKey, p.sequencesKey}, ReplySize: codec.MaxSize,
		Args: []any{l.token, status.leaseToken, offset, min(count, maxChunkSize)},
	})
	fields, acquired := reply.Value.([]any)
	if acquired {
		l.partitions[status.index].acquired.Store(true)
	}
	changes := make([]Change, 0, len(fields)/3)
	for f := range slices.Chunk(fields, 3) {
		changes = append(changes, parseChange(f[0].(string), f[1].(string), f[2].(string)))
	}
	return changes, classifyError(ctx, reply.Err)
}

// renew reports whether it extended the lease on every acquired partition.
func (l *lease) renew(ctx context.Context) bool {
	var calls []conn.Call
	for i := range l.partitions {
		if l.partitions[i].acquired.Load() {
			calls = append(calls, conn.Call{Script: renewScript, Keys: []string{l.queue.partitions[i].leaseKey}, Args: []any{l.token}})
		}
	}
	replies := l.queue.cfg.Conn.RunMany(ctx, calls)
	return !slices.ContainsFunc(replies, func(r conn.Reply) bool { return r.Value == nil })
}

// An ack records that a change was written or, if failure is set, dead-lettered.
type ack struct {
	id         string
	version    int64
	failure    string
	retryDelay time.Duration
}

// acknowledge stores acks and releases the lease. It skips a partition that another flusher
// has acquired, and can be retried after an error.
func (l *lease) acknowledge(ctx context.Context, acks []ack) (err error) {
	var acksByPartition [partitionCount][]*ack
	for n := range acks {
		i := partitionIndex(acks[n].id)
		acksByPartition[i] = append(acksByPartition[i], &acks[n])
	}
	for i := range acksByPartition {
		if l.partitions[i].requested.Load() {
			err = cmp.Or(err, l.acknowledgePartition(ctx, &l.queue.partitions[i], acksByPartition[i]))
		}
	}
	return err
}

func (l *lease) acknowledgePartition(ctx context.Context, p *partition, acks []*ack) error {
	for {
		chunk := acks[:min(len(acks), maxChunkSize)]
		acks = acks[len(chunk):]
		isLast := len(acks) == 0
		args := append(make([]any, 0, 5+3*len(chunk)), l.token, isLast, clock.Millis(l.queue.cfg.ReplicaLag))
		_, err := l.queue.runScript(ctx, ackScript, []string{p.indexKey, p.dataKey, p.logKey, p.leaseKey}, appendAckArgs(args, chunk)...)
		if err != nil || isLast {
			return err
		}
	}
}

// appendAckArgs appends the arguments of ackScript, from maxVersion on.
func appendAckArgs(args []any, acks []*ack) []any {
	logEntries, maxVersion := make([]byte, 0, 32*len(acks)), int64(0)
	for _, a := range acks {
		logEntries = appendLogEntry(logEntries, a.id, a.version)
		maxVersion = max(maxVersion, a.version)
	}
	args = append(args, maxVersion, logEntries)
	for _, a := range acks {
		failure := any("")
		if a.failure != "" {
			failure = fmt.Sprint(clock.Millis(a.retryDelay), " ", a.failure)
		}
		args = append(args, &a.id, &a.version, failure)
	}
	return args
}

// appendLogEntry appends "<version> <length of id> <id>".
func appendLogEntry(entries []byte, id string, version int64) []byte {
	entries = append(strconv.AppendInt(entries, version, 10), ' ')
	entries = append(strconv.AppendInt(entries, int64(len(id)), 10), ' ')
	return append(entries, id...)
}
