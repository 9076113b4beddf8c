package writebehind

import (
	"context"
	"iter"
	"strconv"
	"strings"

	"github.com/levee-cache/levee/internal/conn"
)

// parseChange parses header, which is "<version> <maximum body size>[ <failure>]".
func parseChange(id, header, body string) Change {
	digits, rest, _ := strings.Cut(header, " ")
	_, failure, _ := strings.Cut(rest, " ")
	version, _ := strconv.ParseInt(digits, 10, 64)
	return Change{ID: id, Version: version, Body: body, Failure: failure}
}

// Find calls onResult for each of ids that has a change in any state, and for each whose
// lookup failed.
func (q *Queue) Find(ctx context.Context, ids []string, onResult func(i int, change Change, err error)) {
	calls, idIndexes := make([]conn.Call, len(ids)), make([]int, len(ids))
	for i, id := range ids {
		p := &q.partitions[partitionIndex(id)]
		calls[i], idIndexes[i] = conn.Call{Script: q.scripts.find, Keys: []string{p.dataKey, p.indexKey}, Args: []any{id}}, i
	}
	for len(calls) > 0 {
		var deferredCalls []conn.Call
		for n, reply := range q.cfg.Conn.RunMany(ctx, calls) {
			i := idIndexes[n]
			switch value := reply.Value.(type) {
			case []any:
				onResult(i, parseChange(ids[i], value[0].(string), value[1].(string)), nil)
			case int64:
				idIndexes[len(deferredCalls)] = i
				deferredCalls = append(deferredCalls, calls[n])
			default:
				if reply.Err != nil {
					onResult(i, Change{}, classifyError(ctx, reply.Err))
				}
			}
		}
		calls = deferredCalls
	}
}

// IDs yields, at least once, the ID of every change that is queued for the whole iteration.
func (q *Queue) IDs(ctx context.Context) iter.Seq2[string, error] {
	return q.scanIDs(ctx, 0, 2*writtenBase)
}

// scanIDs yields, at least once, each ID whose score is in [minScore, endScore) for the
// whole iteration.
func (q *Queue) scanIDs(ctx context.Context, minScore, endScore int64) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for i := range q.partitions {
			for cursor, hasMore := "0", true; hasMore; hasMore = cursor != "0" {
				reply, err := q.runScript(ctx, scanScript, []string{q.partitions[i].indexKey}, cursor, minScore, endScore, maxChunkSize)
				if err != nil {
					yield("", err)
					return
				}
				page := reply.([]any)
				cursor = page[0].(string)
				for _, id := range page[1:] {
					if !yield(id.(string), nil) {
						return
					}
				}
			}
		}
	}
}
