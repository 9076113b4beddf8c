package conn

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/lua"
	"github.com/levee-cache/levee/internal/testenv"
)

func TestCloseFailsOnlyItsOwnPendingReads(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.StartRedis(t).Addr)
	client := proxy.Client()
	a, b := openNamedConn(t, client, "a", testTimeout), openNamedConn(t, client, "b", testTimeout)
	hold, results := holdReplyTo(proxy, "key"), map[*Conn]chan error{a: make(chan error), b: make(chan error)}
	batcher := a.state.defaultNode.reads
	for c, result := range results {
		future := batcher.Add(readRequest{"key", c}, 0)
		go func() { result <- c.waitForValue(context.Background(), future).Err }()
	}
	batcher.Flush()
	hold.Wait()
	a.Close()
	assert.ErrorIs(t, <-results[a], errs.ErrClosed)
	hold.Release()
	assert.NoError(t, <-results[b])
}

func TestCachesShareSubscriberUntilLastClose(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	countChannels := func() int { return len(client.PubSubChannels(t.Context(), "*").Val()) }
	a, b := openNamedConn(t, client, "a", testTimeout), openNamedConn(t, client, "b", testTimeout)
	subscribeAndSync(t, a, "a")
	subscribeAndSync(t, b, "b")
	require.Eventually(t, func() bool { return countChannels() == 3 }, testTimeout, time.Millisecond, "a, b and one heartbeat channel")
	a.Close()
	subscribeAndSync(t, b, "b") // fails if the bus was closed
	b.Close()
	assert.Eventually(t, func() bool { return countChannels() == 0 }, testTimeout, time.Millisecond)
}

func TestEachCacheUsesItsOwnTimeout(t *testing.T) {
	t.Parallel()
	for name, ctx := range map[string]context.Context{"non-cancelable": context.Background(), "cancelable": t.Context()} {
		server := testenv.StartRedis(t)
		client := server.Client()
		shortTimeoutConn, longTimeoutConn := openNamedConn(t, client, "a", 300*time.Millisecond), openNamedConn(t, client, "b", testTimeout)
		server.Suspend()
		result := make(chan error)
		go func() { result <- longTimeoutConn.Get(ctx, "key").Err }()
		start := time.Now()
		assert.ErrorIs(t, shortTimeoutConn.Get(ctx, "key").Err, errs.ErrUnavailable, name)
		assert.Less(t, time.Since(start), client.Options().ReadTimeout, name)
		server.Resume()
		assert.NoError(t, <-result, name)
	}
}

func TestPermissionErrorFailsOnlyDeniedCache(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	a, b := openNamedConn(t, client, "a", testTimeout), openNamedConn(t, client, "b", testTimeout)
	require.NoError(t, client.ACLSetUser(t.Context(), "default", "resetkeys", "~levee-*", "~b:*").Err())
	values := sendReadBatch(t, readRequest{"a:1", a}, readRequest{"b:1", b})
	assert.ErrorContains(t, values[0].Err, "NOPERM")
	assert.NoError(t, values[1].Err)

	batcher := a.state.defaultNode.scripts
	denied, allowed := batcher.Add(scriptRequest{new(newSetCall("a:1", "v")), a, nil}, 0), batcher.Add(scriptRequest{new(newSetCall("b:1", "v")), b, nil}, 0)
	batcher.Flush()
	assert.ErrorContains(t, PendingCall{conn: a, future: denied}.Wait(t.Context()).Err, "NOPERM")
	assert.NoError(t, PendingCall{conn: b, future: allowed}.Wait(t.Context()).Err)
	assert.False(t, a.Healthy())
	assert.True(t, b.Healthy())
	assert.Zero(t, b.cfg.Counters.RedisErrors.Load())

	require.NoError(t, client.ACLSetUser(t.Context(), "default", "allkeys").Err())
	assert.Eventually(t, a.Healthy, testTimeout, time.Millisecond)
}

func TestRequestsSucceedAfterEndpointBecomesSharded(t *testing.T) {
	t.Parallel()
	shardedServer := testenv.StartOneNodeCluster(t)
	renameScript := lua.NewScript("-- keys: key stagingKey\n-- args:\nreturn redis.call('RENAME', stagingKey, key).ok")
	for name, sendRequests := range map[string]func(*Conn){
		"reads": func(c *Conn) {
			for _, value := range c.GetMany(t.Context(), []string{"a", "b"}) {
				assert.NoError(t, value.Err)
			}
		},
		"scripts": func(c *Conn) {
			stagedCall := Call{Script: renameScript, Keys: []string{"c", c.NewStagingKey("c")}, Staged: "3"}
			require.NoError(t, errs.First(ListErrors(c.RunMany(t.Context(), []Call{newSetCall("a", "1"), newSetCall("b", "2"), stagedCall}))))
			for i, value := range c.GetMany(t.Context(), []string{"a", "b", "c"}) {
				assert.Equal(t, strconv.Itoa(i+1), value.Raw)
			}
		},
	} {
		proxy := testenv.NewProxy(t, testenv.StartRedis(t).Addr)
		c := openConn(t, proxy.Client(), testTimeout)
		require.True(t, c.IsSingleServer(), name)
		proxy.SetUpstream(shardedServer.Addr)
		sendRequests(c)
		assert.False(t, c.IsSingleServer(), name)
	}
}
