package conn

import (
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/lua"
	"github.com/levee-cache/levee/internal/testenv"
)

func TestRepliesMatchTheirKeys(t *testing.T) {
	t.Parallel()
	test := func(t *testing.T, newClient func() redis.UniversalClient) {
		client := newClient()
		c, keys, calls := openConn(t, client, testTimeout), []string{}, []Call{}
		for i := range 700 {
			key := "key" + strconv.Itoa(i)
			keys, calls = append(keys, key), append(calls, newSetCall(key, "\xff"+key))
		}
		for i, reply := range c.RunMany(t.Context(), calls) {
			require.NoError(t, reply.Err)
			require.Equal(t, keys[i], reply.Value)
		}
		require.NoError(t, client.LPush(t.Context(), "list", 1).Err())
		values := c.GetMany(t.Context(), append([]string{"missing", "list"}, keys...))
		for i, value := range values {
			require.NoError(t, value.Err)
			if i < 2 {
				require.Empty(t, value.Raw)
			} else {
				require.Equal(t, "\xff"+keys[i-2], value.Raw)
			}
		}
		var scannedKeys []string
		require.NoError(t, c.Scan(t.Context(), "key*", func(page []string) error {
			scannedKeys = append(scannedKeys, page...)
			return nil
		}))
		assert.ElementsMatch(t, keys, scannedKeys)
	}
	testenv.ForEachServer(t, test)
	t.Run("cluster", func(t *testing.T) {
		cluster := testenv.StartCluster(t, 0)
		test(t, func() redis.UniversalClient { return cluster.Client() })
	})
}

func TestCommandErrorLeavesBreakerClosed(t *testing.T) {
	t.Parallel()
	c := openConn(t, testenv.StartRedis(t).Client(), testTimeout)
	failingScript := lua.NewScript("-- keys: key\n-- args:\nreturn redis.call('INCRBY', key, 'not a number')")
	err := c.Run(t.Context(), Call{Script: failingScript, Keys: []string{"key"}}).Err
	require.ErrorContains(t, err, "Redis returned an error")
	assert.NotErrorIs(t, err, errs.ErrUnavailable)
	assert.True(t, c.Healthy())
}

func TestProbeDoesNotModifyExistingKey(t *testing.T) {
	t.Parallel()
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		client := newClient()
		require.NoError(t, client.Set(t.Context(), "probe", "original", 0).Err())
		require.NoError(t, openConn(t, client, testTimeout).Sync(t.Context()))
		assert.Equal(t, "original", client.Get(t.Context(), "probe").Val())
	})
}

func TestRecoveryDelayBlocksReadsButNotWrites(t *testing.T) {
	t.Parallel()
	c := openConn(t, testenv.StartRedis(t).Client(), testTimeout)
	n := c.state.defaultNode
	n.probeLock <- struct{}{} // prevents a background probe from closing the breaker
	_ = n.tripBreaker(assert.AnError)
	assert.ErrorIs(t, c.Run(t.Context(), newSetCall("key", "v")).Err, errs.ErrUnavailable)
	time.Sleep(maxRecoveryDelay)
	<-n.probeLock

	require.NoError(t, n.probe(t.Context(), probeAlways))
	assert.ErrorIs(t, c.Get(t.Context(), "key").Err, errRecovering)
	assert.NoError(t, c.Run(t.Context(), newSetCall("key", "v")).Err)
	require.NoError(t, c.Sync(t.Context()))
	assert.Equal(t, "v", c.Get(t.Context(), "key").Raw)
}

func TestAllKeysAndChannelsUsePrefix(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	require.NoError(t, client.ACLSetUser(t.Context(), "default", "resetkeys", "~app:levee:*", "~app:levee-*", "resetchannels", "&app:levee:*").Err())
	c := mustOpen(t, Config{Client: client, Prefix: "app:", Channel: "app:levee:a", CheckKey: "app:levee:a:", Timeout: testTimeout})
	subscribeAndSync(t, c, "app:levee:a")
	assert.Empty(t, client.Do(t.Context(), "ACL", "LOG").Val())
}

func TestCloseLeavesClientOpen(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	c := openConn(t, client, testTimeout)
	c.Close()
	assert.ErrorIs(t, c.Get(t.Context(), "key").Err, errs.ErrClosed)
	assert.NoError(t, client.Ping(t.Context()).Err())
}

type deterministicLimiter struct{ redis.Limiter }

func (deterministicLimiter) LeveeDeterministic() {}

type noopLimiter struct{}

func (noopLimiter) Allow() error       { return nil }
func (noopLimiter) ReportResult(error) {}

func TestIsDeterministicRequiresDeterministicLimiter(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	for limiter, expected := range map[redis.Limiter]bool{deterministicLimiter{noopLimiter{}}: true, noopLimiter{}: false, nil: false} {
		client := redis.NewClient(&redis.Options{Addr: server.Addr, Limiter: limiter})
		t.Cleanup(func() { _ = client.Close() })
		assert.Equal(t, expected, openConn(t, client, testTimeout).IsDeterministic(), "%T", limiter)
	}
}
