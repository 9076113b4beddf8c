package conn

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"
)

var endpointScript = luaDir.Script("endpoint")

// endpointKeyCount is enough random keys for some to be on a different shard than the first.
const endpointKeyCount = 24

// detectEndpointType determines what is behind a non-Cluster client's address, by writing
// keys of many slots in one script:
//
//	the script is rejected          shards, which accept one slot in each command
//	GET finds every key             a single server
//	only scripts find the keys      a proxy that sends reads to replicas
//	single-key scripts miss some    a proxy that routes a script by its first key
func (n *node) detectEndpointType(ctx context.Context) error {
	s := n.state
	keys, countCalls := make([]string, endpointKeyCount), make([]Call, endpointKeyCount)
	for i := range keys {
		keys[i] = s.prefix + "levee-check:" + rand.Text()
		countCalls[i] = Call{Script: endpointScript, Keys: keys[i : i+1], Args: []any{"count"}}
	}
	runOnAllKeys := func(operation string) (int64, error) {
		return n.sumResults(ctx, Call{Script: endpointScript, Keys: keys, Args: []any{operation}})
	}

	_, err := runOnAllKeys("write")
	if IsCrossSlot(err) {
		s.sharded.Store(true)
		_, err = n.sumResults(ctx, countCalls...) // one node of a Cluster returns MOVED
		return err
	}
	if err != nil {
		return err
	}
	values, err := runWatched(ctx, n.newWatchdog(), func(ctx context.Context) ([]Value, error) {
		values := make([]Value, len(keys))
		n.fetchEach(redis.WithoutCache(ctx), "get", keys, values)
		return values, values[0].Err
	})
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(values, func(v Value) bool { return v.Raw == "" }) {
		_, err = runOnAllKeys("remove")
		return err
	}

	foundCount, countErr := n.sumResults(ctx, countCalls...)
	removedCount, removeErr := runOnAllKeys("remove")
	switch {
	case countErr != nil || removeErr != nil:
		return errors.Join(countErr, removeErr)
	case removedCount < endpointKeyCount:
		return errors.New("the server evicts keys as soon as they are written")
	case foundCount < endpointKeyCount:
		return errRoutesByFirstKey
	}
	s.replicaReads.Store(true)
	return nil
}

// sumResults runs calls unbatched, and returns the sum of their integer results.
func (n *node) sumResults(ctx context.Context, calls ...Call) (sum int64, err error) {
	replies, err := n.runUnbatched(ctx, calls...)
	for _, reply := range replies {
		sum += asInt64(reply.Value)
	}
	return sum, err
}
