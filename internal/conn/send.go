package conn

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/errs"
)

// stagingTTL is how long a [Call.Staged] value waits for its script.
const stagingTTL = 3 * time.Second

func (n *node) sendScripts(ctx context.Context, requests []scriptRequest) ([]Reply, error) {
	defer n.newBatchWatchdog(func(ctx context.Context) int { return n.measureCalls(ctx, requests) }).start(ctx).stop()
	replies := n.execCommands(ctx, n.state.client, requests, n.state.mergeCalls(requests))
	n.retryIndividually(ctx, requests, replies)
	for i := range replies {
		if reply := &replies[i]; reply.Err != nil {
			reply.Err = n.handleError(ctx, requests[i].conn, reply.Err)
		}
	}
	if err := n.verifyServer(ctx); err != nil {
		return nil, err
	}
	validFrom := n.serverState.Load().validFrom
	for i := range replies {
		replies[i].ValidFrom = validFrom
	}
	return replies, nil
}

// measureCalls returns a batch's transfer size if that can extend the timeout and the
// server responds, and otherwise 0.
func (n *node) measureCalls(ctx context.Context, requests []scriptRequest) (bytes int) {
	var readKeys []string
	for _, request := range requests {
		bytes += request.requestSize()
		if request.ReplySize > 0 { // which is only an estimate
			readKeys = append(readKeys, request.Keys[0])
		}
	}
	bytes += sumSizes(n.measureValues(ctx, readKeys))
	if bytes < ticksPerTimeout*minBytesPerTick || n.ping(ctx) != nil {
		return 0
	}
	return bytes
}

// retryIndividually resends, each as its own command, the calls that Redis rejected
// without running them because of keys that may belong to another merged call.
func (n *node) retryIndividually(ctx context.Context, requests []scriptRequest, replies []Reply) {
	var retries []scriptRequest
	var indexes []int
	for i := range replies {
		err := replies[i].Err
		if err == nil {
			continue
		}
		crossSlot := IsCrossSlot(err)
		if crossSlot {
			n.state.sharded.Store(true)
		}
		if crossSlot || len(requests) > 1 && redis.HasErrorPrefix(err, "NOPERM") {
			retries, indexes = append(retries, requests[i]), append(indexes, i)
		}
	}
	if len(retries) == 0 {
		return
	}
	for i, reply := range n.execCommands(ctx, n.state.client, retries, splitCalls(retries)) {
		replies[indexes[i]] = reply
	}
}

// runUnbatched sends each call as its own command, bypassing the breaker. It returns the
// first error among the replies.
func (n *node) runUnbatched(ctx context.Context, calls ...Call) ([]Reply, error) {
	client := n.state.client
	if single, ok := client.(singleClient); ok && n.outage.Load() != nil {
		// Abandoned probes must not accumulate in the user's connection pool.
		client = single.WithTimeout(2 * n.state.timeout)
	}
	requests := make([]scriptRequest, len(calls))
	for i := range calls {
		requests[i].Call = &calls[i]
	}
	return runWatched(ctx, n.newWatchdog(), func(ctx context.Context) ([]Reply, error) {
		replies := n.execCommands(ctx, client, requests, splitCalls(requests))
		return replies, errs.First(ListErrors(replies))
	})
}

// execCommands sends commands in one pipeline, and returns a reply for each request, with
// go-redis's errors unwrapped.
func (n *node) execCommands(ctx context.Context, client redis.UniversalClient, requests []scriptRequest, commands []command) []Reply {
	cmds := make([]redis.Cmder, 0, len(commands))
	var stagedIndexes []int
	for i, request := range requests {
		if request.Staged != "" {
			cmds = append(cmds, redis.NewStatusCmd(ctx, "set", request.Keys[len(request.Keys)-1], request.Staged, "px", stagingTTL.Milliseconds()))
			stagedIndexes = append(stagedIndexes, i)
		}
	}
	for i := range commands {
		commands[i].build(ctx, requests)
		cmds = append(cmds, commands[i].cmd)
	}
	start := clock.Now()
	execPipeline(ctx, client, cmds...)
	if err := commands[0].cmd.Err(); err == nil || isCommandError(err) {
		n.recordRTT(start)
	}
	execPipeline(ctx, client, replaceMissingScripts(ctx, commands)...)

	replies := make([]Reply, len(requests))
	for i := range commands {
		n.parseReplies(ctx, &commands[i], requests, replies)
	}
	for position, i := range stagedIndexes {
		if err := cmds[position].Err(); err != nil && replies[i].Err == nil {
			replies[i] = Reply{Err: err}
		}
	}
	return replies
}

// parseReplies sets the elements of replies that belong to c's calls.
func (n *node) parseReplies(ctx context.Context, c *command, requests []scriptRequest, replies []Reply) {
	values, err := c.cmd.Result()
	if err == nil && len(values) != 1+len(c.callIndexes) {
		err = fmt.Errorf("a script returned %d values for %d calls", len(values), len(c.callIndexes))
	}
	if err != nil {
		for _, i := range c.callIndexes {
			replies[i].Err = err
		}
		return
	}
	header, _ := values[0].(string)
	timestamp, publishDenied := strings.CutSuffix(header, "!")
	skew := clock.SkewOf(parseTimestampMillis(timestamp))
	if ctx.Err() == nil { // an abandoned reply may be seconds old
		n.skew.Store(int64(skew))
	}
	for position, i := range c.callIndexes {
		replies[i] = Reply{Value: values[1+position], Timestamp: timestamp, Nonce: c.nonce, Skew: skew}
		if conn := requests[i].conn; requests[i].Message != "" && conn.publishDenied.Load() != publishDenied {
			conn.publishDenied.Store(publishDenied)
			n.state.defaultNode.probeNow.Send() // which updates publishDeniedHint
		}
	}
}

func parseTimestampMillis(timestamp string) int64 {
	micros, _ := strconv.ParseInt(timestamp, 10, 64)
	return micros / 1000
}
