package conn

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/redis/go-redis/v9"
)

// Clients are recognized by their methods, so that a wrapper that embeds one works too.
type (
	singleClient interface {
		Options() *redis.Options
		PoolStats() *redis.PoolStats
		WithTimeout(time.Duration) *redis.Client
	}
	clusterClient interface {
		Options() *redis.ClusterOptions
		MasterForKey(ctx context.Context, key string) (*redis.Client, error)
		ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
		ForEachShard(ctx context.Context, fn func(context.Context, *redis.Client) error) error
		ReloadState(ctx context.Context)
	}
)

func validateClient(client redis.UniversalClient) error {
	switch client.(type) {
	case clusterClient, singleClient:
		return nil
	case *redis.Ring:
		return errors.New("a Ring moves keys between shards, which can restore deleted values: use a Client or a ClusterClient")
	}
	return fmt.Errorf("%T hides the topology: pass the *redis.Client or *redis.ClusterClient itself", client)
}

// identifyClient returns a map key for client. A wrapper that is not comparable is
// identified by its type and its options pointer, which is unique to each client.
func identifyClient(client redis.UniversalClient) any {
	if reflect.ValueOf(client).Comparable() {
		return client
	}
	id := [2]any{reflect.TypeOf(client)}
	switch client := client.(type) {
	case clusterClient:
		id[1] = client.Options()
	case singleClient:
		id[1] = client.Options()
	}
	return id
}

// countDials returns the number of command connections that client has ever dialed.
func countDials(client singleClient) uint32 {
	var count uint32
	for pool := client.PoolStats(); pool != nil; pool = (*redis.PoolStats)(pool.PipelineStats) {
		count += pool.TotalConns + pool.StaleConns
	}
	return count
}

// pingClient applies timeout to each step of a handshake, so it succeeds on a server that
// is slow to connect to, and fails on a suspended one after one timeout.
func pingClient(ctx context.Context, client singleClient, timeout time.Duration) error {
	err := client.WithTimeout(timeout).Process(ctx, noRetryCmd{redis.NewCmd(ctx, "ping")})
	if isCommandError(err) {
		return nil // an error reply also shows that the server responds
	}
	return err
}

// A noRetryCmd is a command that go-redis sends only once.
type noRetryCmd struct{ redis.Cmder }

func (noRetryCmd) NoRetry() bool { return true }

// execPipeline sends cmds in one round trip, and stores each one's error in the command.
func execPipeline(ctx context.Context, client redis.UniversalClient, cmds ...redis.Cmder) {
	switch len(cmds) {
	case 0:
	case 1:
		_ = client.Process(ctx, cmds[0])
	default:
		pipe := client.Pipeline()
		_ = pipe.BatchProcess(ctx, cmds...)
		_, _ = pipe.Exec(ctx)
	}
}
