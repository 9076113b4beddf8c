package conn

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/testenv"
)

func TestWaitCanBeRepeatedAfterCancellation(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.StartRedis(t).Addr)
	c, hold := openConn(t, proxy.Client(), testTimeout), holdReplyTo(proxy, "key")
	canceledCtx, cancel := context.WithCancel(t.Context())
	cancel()
	pending := c.Start(new(newSetCall("key", "v")))
	require.ErrorIs(t, pending.Wait(canceledCtx).Err, context.Canceled)
	hold.Release()
	assert.Equal(t, "key", pending.Wait(t.Context()).Value)
}

func TestRunAsyncCallsOnDoneExactlyOnce(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.StartRedis(t).Addr)
	c, replies := openConn(t, proxy.Client(), testTimeout), make(chan Reply, 10)
	runAsync := func() {
		c.RunAsync(new(newSetCall("key", "v")), func(reply Reply) {
			c.state.defaultNode.scripts.Flush() // would deadlock if onDone ran with the batcher's lock held
			replies <- reply
		})
	}
	runAsync()
	assert.Equal(t, "key", (<-replies).Value)

	hold := holdReplyTo(proxy, "key")
	runAsync()
	hold.Wait()
	c.Close()
	runAsync()
	hold.Release()
	for range 2 {
		assert.ErrorIs(t, (<-replies).Err, errs.ErrClosed)
	}
	assert.Never(t, func() bool { return len(replies) > 0 }, 50*time.Millisecond, time.Millisecond)
}
