package e2e

import (
	"context"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A replyBarrier is a hook that blocks the first command for key after its reply arrives.
type replyBarrier struct {
	*barrier
	key string
}

func (b replyBarrier) DialHook(next redis.DialHook) redis.DialHook { return next }

func (b replyBarrier) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (b replyBarrier) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		if args := cmd.Args(); err == nil && len(args) > 3 && args[3] == b.key {
			b.blockFirst()
		}
		return err
	}
}

func TestReplayCoversWriteAcknowledgedAfterFailover(t *testing.T) {
	t.Parallel()
	failover, db, log := newFailoverFixture(t), newDatabase(1), &logBuffer{}
	reader := openCache(t, db.newConfig(failover.Client()))
	waitUntilCached(t, reader, 1)
	client, reply := failover.Client(), replyBarrier{newBarrier(t), rowEntryKey(1)}
	client.AddHook(reply)
	writer := openCache(t, db.newConfig(client), func(cfg *rowConfig) { cfg.Logger = log.logger() })
	failover.promoteReplica()

	db.incrementVersion(1)
	done := make(chan error, 1)
	go func() { done <- writer.Invalidate(t.Context(), 1) }()
	reply.waitUntilBlocked()
	failover.switchToReplica()
	waitUntil(t, func() bool { return log.count("server has changed") > 0 })
	waitForNextMillisecond(t, failover.replica)
	reply.release()
	require.NoError(t, receive(t, done))

	require.NoError(t, writer.Close(t.Context()))
	assert.Equal(t, 2, getVersion(t, reader, 1))
}
