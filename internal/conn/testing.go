package conn

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

// This file has the two hooks that package leveetest needs.

// A DeterministicLimiter identifies a test's client, as its redis.Options.Limiter. The
// caches of that client finish their work in Redis before a call returns.
type DeterministicLimiter interface {
	redis.Limiter
	LeveeDeterministic()
}

// IsDeterministic reports whether the client has a [DeterministicLimiter].
func (c *Conn) IsDeterministic() bool { return c.state.deterministic }

func isDeterministic(client redis.UniversalClient) bool {
	single, ok := client.(singleClient)
	if ok {
		_, ok = single.Options().Limiter.(DeterministicLimiter)
	}
	return ok
}

// SyncClient makes every cache of client observe the server's current clock and health,
// and every message published so far.
func SyncClient(ctx context.Context, client redis.UniversalClient) (err error) {
	for _, state := range listClientStates(client) {
		err = errors.Join(err, state.bus.Sync(ctx))
	}
	return err
}
