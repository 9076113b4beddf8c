package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/keyspace"
	"github.com/levee-cache/levee/internal/lua"
	"github.com/levee-cache/levee/internal/pubsub"
)

var errStagedValueEvicted = errors.New("levee: staged value was evicted before RENAME")

// redisBackend is the backend that processes share.
type redisBackend struct {
	conn            *conn.Conn
	keys            *keyspace.Layout
	scripts         markerScripts
	doubleDelete    time.Duration
	maxLoadDuration int64 // in milliseconds
	// onCanceled is [Store.releaseAbandonedAsync].
	onCanceled func(keys []string, waitForResult func(i int) leaseResult)
}

func newRedisBackend(cfg *Config, onCanceled func([]string, func(int) leaseResult)) *redisBackend {
	return &redisBackend{
		conn: cfg.Conn, keys: cfg.Keys, scripts: getMarkerScripts(cfg.ReplicaLag), onCanceled: onCanceled,
		doubleDelete: cfg.DoubleDelete, maxLoadDuration: clock.Millis(cfg.LoadTimeout + cfg.RedisTimeout),
	}
}

func (r *redisBackend) close() {}

func (r *redisBackend) get(ctx context.Context, key string) conn.Value { return r.conn.Get(ctx, key) }

func (r *redisBackend) getMany(ctx context.Context, keys []string) []conn.Value {
	return r.conn.GetMany(ctx, keys)
}

// acquire expects small replies, since its keys were just found missing.
func (r *redisBackend) acquire(ctx context.Context, keys []string) []leaseResult {
	return r.runAcquireScript(ctx, keys, conn.Call{Script: acquireScript, IsRead: true})
}

func (r *redisBackend) getOrAcquireMany(ctx context.Context, keys []string) []leaseResult {
	return r.runAcquireScript(ctx, keys, conn.Call{Script: getOrAcquireScript, IsRead: true, ReplySize: r.conn.ExpectedReplySize()})
}

// runAcquireScript runs a copy of template for each key.
func (r *redisBackend) runAcquireScript(ctx context.Context, keys []string, template conn.Call) []leaseResult {
	calls := make([]conn.Call, len(keys))
	for i := range keys {
		calls[i] = template
		calls[i].Keys = keys[i : i+1]
	}
	pending, results := r.conn.StartMany(calls), make([]leaseResult, len(keys))
	for i := range pending {
		reply := pending[i].Wait(ctx)
		if reply.Err != nil && ctx.Err() != nil {
			r.abandonCalls(keys[i:], pending[i:])
			for j := i; j < len(keys); j++ {
				results[j] = leaseResult{Err: reply.Err}
			}
			break
		}
		results[i] = r.parseLeaseReply(&reply)
	}
	return results
}

func (r *redisBackend) getOrAcquire(ctx context.Context, key string) leaseResult {
	storage := &struct { // one allocation for both
		keys [1]string
		call conn.Call
	}{keys: [1]string{key}}
	storage.call = conn.Call{Script: getOrAcquireScript, Keys: storage.keys[:], IsRead: true, ReplySize: r.conn.ExpectedReplySize()}
	pending := r.conn.Start(&storage.call)
	reply := pending.Wait(ctx)
	if reply.Err != nil && ctx.Err() != nil {
		r.abandonCalls(storage.keys[:], []conn.PendingCall{pending})
	}
	return r.parseLeaseReply(&reply)
}

func (r *redisBackend) abandonCalls(keys []string, pending []conn.PendingCall) {
	r.onCanceled(keys, func(i int) leaseResult { return r.parseLeaseReply(new(pending[i].Wait(context.Background()))) })
}

func (r *redisBackend) parseLeaseReply(reply *conn.Reply) leaseResult {
	result := leaseResult{Value: parseValueReply(reply)}
	switch value := reply.Value.(type) {
	case int64:
		result.Raw = entry.LeasePrefix + reply.Nonce + reply.Timestamp
		result.acquired = value != alreadyAcquired
		result.doubleDeleteDelay = time.Duration(max(value, 0)) * time.Millisecond
	case string:
		r.recordValueSize(value)
		// A retried command finds its own lease. The first reply, which may have had a
		// double-delete delay, is lost, so the longest possible delay is assumed.
		if entry.Revision(value) == reply.Nonce && entry.IsLease(value) {
			result.acquired, result.doubleDeleteDelay = true, max(r.doubleDelete, entry.LeaseTTL)
		}
	}
	return result
}

func parseValueReply(reply *conn.Reply) conn.Value {
	raw, _ := reply.Value.(string)
	return conn.Value{Raw: raw, Skew: reply.Skew, ValidFrom: reply.ValidFrom, Err: reply.Err}
}

// A swapCall holds the keys and arguments of a Swap's call, so that they need no allocations.
type swapCall struct {
	Swap
	keys [1]string
	args [3]any
}

func (r *redisBackend) recordValueSize(raw string) {
	if strings.HasPrefix(raw, entry.ValuesPrefix) {
		r.conn.RecordValueSize(len(raw))
	}
}

func (r *redisBackend) buildSwapCall(c *swapCall) conn.Call {
	r.recordValueSize(c.Raw)
	c.TTL = ToTTLArg(c.TTL)
	c.keys[0] = c.Key
	c.args = [...]any{&c.Expected, &c.Raw, &c.TTL}
	call := conn.Call{Script: swapScript, Keys: c.keys[:], Args: c.args[:], IsRead: c.isRead}
	// Without staging, the benchmark value/1mb-text-miss is 68% slower. A Cluster cannot use
	// it, because a call with two keys fails while their slot migrates.
	if len(c.Raw) > conn.MaxLuaValueSize && r.conn.IsSingleServer() {
		call.Script, call.Staged = stagedSwapScript, c.Raw
		call.Keys, call.Args = []string{c.Key, r.conn.NewStagingKey(c.Key)}, []any{c.Expected, c.TTL}
	}
	if c.isWrite {
		call.Message = pubsub.FormatMessage(pubsub.Invalidate, c.Key)
	}
	return call
}

func (c *swapCall) parseReply(reply *conn.Reply) swapResult {
	result := swapResult{Value: parseValueReply(reply)}
	switch reply.Value.(type) {
	case int64:
		result.applied, result.Raw = true, c.Raw
		if c.Expected == anyUnmarked {
			result.Raw += reply.Timestamp
		}
	case nil:
		result.Err = cmp.Or(result.Err, errStagedValueEvicted)
	}
	return result
}

func (r *redisBackend) swap(ctx context.Context, swaps []Swap) []swapResult {
	calls, swapCalls := make([]conn.Call, len(swaps)), make([]swapCall, len(swaps))
	for i := range swaps {
		swapCalls[i].Swap = swaps[i]
		calls[i] = r.buildSwapCall(&swapCalls[i])
	}
	results := make([]swapResult, len(swaps))
	replies := r.conn.RunMany(ctx, calls)
	for i := range replies {
		results[i] = swapCalls[i].parseReply(&replies[i])
	}
	return results
}

func (r *redisBackend) swapAsync(swap Swap, onDone func(swapResult)) {
	storage := &struct {
		swapCall
		call conn.Call
	}{Swap: swap}
	storage.call = r.buildSwapCall(&storage.swapCall)
	r.conn.RunAsync(&storage.call, func(reply conn.Reply) { onDone(storage.parseReply(&reply)) })
}

func (r *redisBackend) requestWakeups(ctx context.Context, keys, versionPrefixes []string) bool {
	calls := make([]conn.Call, len(keys))
	for i := range keys {
		calls[i] = conn.Call{Script: requestWakeupScript, Keys: keys[i : i+1], Args: []any{versionPrefixes[i]}, IsRead: true}
	}
	return !slices.ContainsFunc(r.conn.RunMany(ctx, calls), func(reply conn.Reply) bool {
		return reply.Value == nil && (reply.Err == nil || errors.Is(reply.Err, errs.ErrUnavailable))
	})
}

// runMarkerScript runs script on each target, and publishes an invalidation message for it.
func (r *redisBackend) runMarkerScript(ctx context.Context, script *lua.Script, targets []target, parameters func(t *target) (keys []string, args []any)) []conn.Reply {
	calls := make([]conn.Call, len(targets))
	for i := range targets {
		keys, args := parameters(&targets[i])
		calls[i] = conn.Call{Script: script, Keys: keys, Args: args, Message: pubsub.FormatMessage(pubsub.Invalidate, targets[i].key)}
	}
	return r.conn.RunMany(ctx, calls)
}

func (r *redisBackend) mark(ctx context.Context, entries []target, ttl time.Duration) []conn.Value {
	ttlMillis := any(clock.Millis(ttl))
	replies := r.runMarkerScript(ctx, r.scripts.mark, entries, func(t *target) ([]string, []any) {
		return []string{t.key}, []any{t.token, ttlMillis, t.inTx}
	})
	heads := make([]conn.Value, len(entries))
	for i := range replies {
		heads[i] = parseValueReply(&replies[i])
	}
	return heads
}

func (r *redisBackend) unmark(ctx context.Context, entries []target, delay time.Duration) []error {
	argsWithoutToken := []any{"", clock.Millis(delay)}
	return conn.ListErrors(r.runMarkerScript(ctx, r.scripts.unmark, entries, func(t *target) ([]string, []any) {
		if t.token == "" {
			return []string{t.key}, argsWithoutToken
		}
		return []string{t.key}, []any{t.token, argsWithoutToken[1]}
	}))
}

func (r *redisBackend) clear(ctx context.Context, prefix string) error {
	err := r.conn.Scan(ctx, keyspace.ScanPattern(prefix), func(keys []string) error {
		return errs.First(r.unmark(ctx, newTargets(keys), 0))
	})
	if err != nil {
		return err
	}
	// Local tiers can hold entries that Redis has evicted.
	return r.conn.Run(ctx, conn.Call{Script: publishScript, Keys: []string{prefix}, Message: pubsub.FormatMessage(pubsub.InvalidateAll, "")}).Err
}
