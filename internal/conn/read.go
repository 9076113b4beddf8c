package conn

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee/internal/batch"
	"github.com/levee-cache/levee/internal/clock"
)

// A Value is the result of reading a key on its master.
type Value struct {
	Raw  string // empty if the key holds no string
	Skew clock.Skew
	// ValidFrom is 0, or a time on the node's clock in Unix milliseconds. Loaded entries
	// that were stored before it may have missed an invalidation.
	ValidFrom int64
	Err       error
}

type readRequest struct {
	key  string
	conn *Conn
}

// Get reads one key.
func (c *Conn) Get(ctx context.Context, key string) Value {
	n, err := c.routeRead(key)
	if err != nil {
		return Value{Err: err}
	}
	return c.waitForValue(ctx, n.reads.Submit(readRequest{key, c}, c.estimateReadSize()))
}

// GetMany reads keys, which may be on any nodes.
func (c *Conn) GetMany(ctx context.Context, keys []string) []Value {
	values, futures := make([]Value, len(keys)), make([]batch.Future[readRequest, Value], len(keys))
	var nodes nodeSet
	for i, key := range keys {
		n, err := c.routeRead(key)
		if err != nil {
			values[i].Err = err
			continue
		}
		futures[i] = n.reads.Add(readRequest{key, c}, c.estimateReadSize())
		nodes.add(n)
	}
	for _, n := range nodes {
		n.reads.Flush()
	}
	for i := range keys {
		if values[i].Err == nil {
			values[i] = c.waitForValue(ctx, futures[i])
		}
	}
	return values
}

func (c *Conn) waitForValue(ctx context.Context, future batch.Future[readRequest, Value]) Value {
	value, err := future.WaitUnlessClosed(ctx, &c.closed)
	if err != nil {
		return Value{Err: err}
	}
	return *value
}

// A readBuffer is the state of one call of sendReads. Reusing it keeps a single read within
// the limit of TestAllocations.
type readBuffer struct {
	watchdog   *watchdog
	keys       []string // without duplicates
	keyIndexes []int    // each request's index in keys
	indexByKey map[string]int
}

func (n *node) getReadBuffer() *readBuffer {
	if b, ok := n.readBuffers.Get().(*readBuffer); ok {
		return b
	}
	b := &readBuffer{indexByKey: map[string]int{}}
	b.watchdog = n.newBatchWatchdog(func(ctx context.Context) int { return sumSizes(n.measureValues(ctx, b.keys)) })
	return b
}

func (b *readBuffer) setKeys(requests []readRequest) {
	b.keys, b.keyIndexes = b.keys[:0], b.keyIndexes[:0]
	clear(b.indexByKey)
	for _, request := range requests {
		index, isDuplicate := b.indexByKey[request.key]
		if !isDuplicate {
			index, b.keys = len(b.keys), append(b.keys, request.key)
			b.indexByKey[request.key] = index
		}
		b.keyIndexes = append(b.keyIndexes, index)
	}
}

// sendReads reads each distinct key once.
func (n *node) sendReads(ctx context.Context, requests []readRequest) ([]Value, error) {
	buffer := n.getReadBuffer()
	buffer.setKeys(requests)
	buffer.watchdog.start(ctx)
	defer func() {
		if buffer.watchdog.stop() {
			n.readBuffers.Put(buffer)
		}
	}()
	values, start := make([]Value, len(requests)), 0
	for _, end := range append(n.splitBySize(ctx, requests, buffer.keys), len(buffer.keys)) {
		sentAt := clock.Now()
		n.fetchValues(ctx, buffer.keys[start:end], values[start:end])
		n.recordRTT(sentAt)
		start = end
	}
	// keyIndexes[i] <= i, so iterating backward overwrites no value that is still needed.
	for i := len(requests) - 1; i >= 0; i-- {
		values[i] = values[buffer.keyIndexes[i]]
		if err := values[i].Err; err != nil {
			values[i].Err = n.handleError(ctx, requests[i].conn, err)
		}
	}
	if err := n.verifyServer(ctx); err != nil {
		return nil, err
	}
	skew, validFrom := n.loadSkew(), n.serverState.Load().validFrom
	for i := range values {
		values[i].Skew, values[i].ValidFrom = skew, validFrom
		requests[i].conn.RecordValueSize(len(values[i].Raw))
	}
	return values, nil
}

func (n *node) fetchValues(ctx context.Context, keys []string, values []Value) {
	s, ctx := n.state, redis.WithoutCache(ctx)
	// GETEX counts as a write, so it reaches the master even if a client or proxy sends
	// reads to replicas.
	if s.sharded.Load() || s.replicaReads.Load() {
		n.fetchEach(ctx, "getex", keys, values)
		return
	}
	args := append(make([]any, 0, 1+len(keys)), "mget")
	for _, key := range keys {
		args = append(args, key)
	}
	cmd := redis.NewStringSliceCmd(ctx, args...)
	err := s.client.Process(ctx, cmd)
	if err == nil && len(cmd.Val()) != len(keys) {
		err = errors.New("MGET returned the wrong number of values")
	}
	switch {
	case err == nil:
		for i, raw := range cmd.Val() {
			values[i].Raw = raw
		}
	case IsCrossSlot(err):
		s.sharded.Store(true)
		n.fetchEach(ctx, "getex", keys, values)
	case redis.IsPermissionError(err) && len(keys) > 1:
		n.fetchEach(ctx, "get", keys, values) // one cache's denied keys must not fail another's
	default:
		for i := range values {
			values[i].Err = err
		}
	}
}

// fetchEach pipelines one command for each key.
func (n *node) fetchEach(ctx context.Context, commandName any, keys []string, values []Value) {
	cmds := make([]redis.Cmder, len(keys))
	for i, key := range keys {
		cmds[i] = redis.NewStringCmd(ctx, commandName, key)
	}
	execPipeline(ctx, n.state.client, cmds...)
	for i, cmd := range cmds {
		values[i].Raw = cmd.(*redis.StringCmd).Val()
		if err := cmd.Err(); err != nil && !errors.Is(err, redis.Nil) && !redis.HasErrorPrefix(err, "WRONGTYPE") {
			values[i].Err = err
		}
	}
}
