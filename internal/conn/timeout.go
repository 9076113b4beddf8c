package conn

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// RunWithTimeout bounds a command that has no key, and so no node. It leaves the circuit
// breakers unchanged.
func RunWithTimeout[T any](ctx context.Context, timeout time.Duration, fn func(context.Context) (T, error)) (T, error) {
	return runOnMaster(ctx, nil, timeout, fn)
}

// runOnMaster is RunWithTimeout for a command to one of [ListMasters], which may have to
// dial first.
func runOnMaster[T any](ctx context.Context, master redis.UniversalClient, timeout time.Duration, fn func(context.Context) (T, error)) (T, error) {
	w := &watchdog{timeout: timeout}
	if client, ok := master.(singleClient); ok {
		w.server = masterServer{client, timeout, countDials(client)}
	}
	value, err := runWatched(ctx, w, fn)
	if err != nil && ctx.Err() == nil && !isCommandError(err) {
		err = wrapUnavailable(err)
	}
	return value, err
}

// runWatched calls fn in a new goroutine, because go-redis does not interrupt a read when
// its context is canceled.
func runWatched[T any](ctx context.Context, w *watchdog, fn func(context.Context) (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	results := make(chan result, 2)
	commandCtx, cancel := context.WithCancel(context.Background())
	defer cancel()
	w.onTimeout = func(err error) { results <- result{err: err} }
	defer w.start(commandCtx).stop()
	go func() {
		value, err := fn(commandCtx)
		results <- result{value, err}
	}()
	select {
	case r := <-results:
		return r.value, r.err
	case <-ctx.Done():
		return *new(T), ctx.Err()
	}
}

// masterServer is the [server] of a single command.
type masterServer struct {
	client           singleClient
	timeout          time.Duration
	initialDialCount uint32
}

func (masterServer) loadRTT() time.Duration { return 0 }

func (m masterServer) hasDialedSince(time.Duration) bool {
	return countDials(m.client) != m.initialDialCount
}

func (m masterServer) ping(ctx context.Context) error { return pingClient(ctx, m.client, m.timeout) }
