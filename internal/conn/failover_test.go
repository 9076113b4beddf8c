package conn

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/pubsub"
	"github.com/levee-cache/levee/internal/testenv"
)

// A process is a Conn with its own client, and the server changes that it has reported.
type process struct {
	*Conn
	t       *testing.T
	changes chan ServerChange
}

func startProcess(t *testing.T, client redis.UniversalClient) process {
	p := process{openConn(t, client, testTimeout), t, make(chan ServerChange, 10)}
	p.OnServerChange(func(change ServerChange) { p.changes <- change })
	require.NoError(t, p.Run(t.Context(), newSetCall("key", "v")).Err)
	require.NoError(t, p.Sync(t.Context()))
	return p
}

// waitForRead returns the first successful read of "key".
func (p process) waitForRead() (value Value) {
	p.t.Helper()
	require.Eventually(p.t, func() bool {
		value = p.Get(p.t.Context(), "key")
		return value.Err == nil
	}, testTimeout, time.Millisecond)
	return value
}

func (p process) waitForChange() ServerChange {
	p.t.Helper()
	select {
	case change := <-p.changes:
		return change
	case <-time.After(testTimeout):
		require.FailNow(p.t, "timed out waiting for a ServerChange")
		return ServerChange{}
	}
}

func TestEveryProcessDetectsServerChange(t *testing.T) {
	t.Parallel()
	type clientFunc = func() redis.UniversalClient
	startProxiedServer := func(t *testing.T, args ...string) (*testenv.Server, *testenv.Proxy, clientFunc) {
		server := testenv.StartRedis(t, args...)
		proxy := testenv.NewProxy(t, server.Addr)
		return server, proxy, func() redis.UniversalClient { return proxy.Client() }
	}
	for name, test := range map[string]struct {
		start           func(t *testing.T) (newClient clientFunc, changeServer func())
		expectedDropped bool
	}{
		"restart from a snapshot": {expectedDropped: true, start: func(t *testing.T) (clientFunc, func()) {
			server, _, newClient := startProxiedServer(t)
			return newClient, func() {
				server.Snapshot()
				server.Restart()
			}
		}},
		"restart from a snapshot, with a replica": {expectedDropped: true, start: func(t *testing.T) (clientFunc, func()) {
			server, _, newClient := startProxiedServer(t)
			server.StartReplica()
			return newClient, func() {
				server.Snapshot()
				server.Restart()
			}
		}},
		"restart without data": {expectedDropped: true, start: func(t *testing.T) (clientFunc, func()) {
			server, _, newClient := startProxiedServer(t)
			return newClient, server.Restart
		}},
		"restart from AOF": {start: func(t *testing.T) (clientFunc, func()) {
			server, _, newClient := startProxiedServer(t, "--appendonly", "yes", "--appendfsync", "always")
			return newClient, server.Restart
		}},
		"address switches to a replica": {start: func(t *testing.T) (clientFunc, func()) {
			server, proxy, newClient := startProxiedServer(t)
			replica := server.StartReplica()
			return newClient, func() {
				server.WaitForReplica(replica)
				replica.Promote()
				proxy.SetUpstream(replica.Addr)
			}
		}},
		"address switches to a lagging replica": {expectedDropped: true, start: func(t *testing.T) (clientFunc, func()) {
			server, proxy, newClient := startProxiedServer(t)
			replica := server.StartReplica()
			return newClient, func() {
				server.WaitForReplica(replica)
				replica.Promote()
				require.NoError(t, replica.Client().HIncrBy(t.Context(), serverStateKey, "time", -20_000).Err())
				proxy.SetUpstream(replica.Addr)
			}
		}},
		"address switches to an unrelated server": {expectedDropped: true, start: func(t *testing.T) (clientFunc, func()) {
			_, proxy, newClient := startProxiedServer(t)
			other := testenv.StartRedis(t)
			startProcess(t, other.Client())
			return newClient, func() { proxy.SetUpstream(other.Addr) }
		}},
		"planned Sentinel failover": {start: func(t *testing.T) (clientFunc, func()) {
			sentinel := testenv.StartSentinel(t)
			return func() redis.UniversalClient { return sentinel.Client() }, func() {
				sentinel.WaitForReplication()
				sentinel.PlannedFailover()
			}
		}},
		"manual Cluster failover": {start: func(t *testing.T) (clientFunc, func()) {
			cluster := testenv.StartCluster(t, 1)
			return func() redis.UniversalClient { return cluster.Client() }, func() { cluster.ManualFailover("key") }
		}},
		"Cluster master crash": {start: func(t *testing.T) (clientFunc, func()) {
			cluster := testenv.StartCluster(t, 1)
			return func() redis.UniversalClient { return cluster.Client() }, func() {
				cluster.WaitForReplication()
				cluster.Failover("key")
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			newClient, changeServer := test.start(t)
			processes := []process{startProcess(t, newClient()), startProcess(t, newClient())}
			assert.Equal(t, clock.MaxDuration, processes[0].TimeSinceServerChange("key"))
			changeStart := clock.Now()
			changeServer()
			for _, p := range processes {
				assert.Equal(t, test.expectedDropped, p.waitForRead().ValidFrom > 0, "ValidFrom of the first read after the change")
				change := p.waitForChange()
				assert.Less(t, change.LostSince, changeStart)
				assert.True(t, change.HoldsKey("key"))
				assert.Equal(t, p.state.cluster == nil, change.HoldsKey("b"), "in a Cluster, key b is on another master")
				assert.Equal(t, test.expectedDropped, p.waitForRead().ValidFrom > 0)
				if !test.expectedDropped {
					assert.Equal(t, "v", p.waitForRead().Raw)
					assert.Greater(t, change.LostSince, changeStart-time.Minute)
					assert.Less(t, p.TimeSinceServerChange("key"), time.Minute)
				}
				require.NoError(t, p.Sync(t.Context()))
				assert.Empty(t, p.changes)
			}
		})
	}
}

func TestServerChangeWithNoRunningProcessDropsLoadedEntries(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	replica := server.StartReplica()
	startProcess(t, server.Client()).Close()
	server.WaitForReplica(replica)
	replica.Promote()
	assert.Positive(t, openConn(t, replica.Client(), testTimeout).Get(t.Context(), "key").ValidFrom)
}

func TestRestartIsDetectedFromStoredTimeWithoutINFO(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t, "--user", "default", "on", "nopass", "~*", "&*", "+@all", "-info")
	p := startProcess(t, server.Client())
	server.Snapshot()
	time.Sleep(2 * time.Millisecond) // the stored time has millisecond resolution
	require.NoError(t, p.Sync(t.Context()))
	server.Restart()
	assert.Positive(t, p.waitForRead().ValidFrom)
	p.waitForChange()
}

func TestFlushOrReconnectIsNotServerChange(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	proxy := testenv.NewProxy(t, server.Addr)
	p := startProcess(t, proxy.Client())
	for _, afterFlush := range []func(){func() {}, proxy.CloseConnections, func() { startProcess(t, server.Client()) }} {
		require.NoError(t, server.Client().FlushAll(t.Context()).Err())
		afterFlush()
		require.NoError(t, p.Sync(t.Context()))
		assert.Zero(t, p.waitForRead().ValidFrom)
	}
	assert.Empty(t, p.changes)
}

func TestDropLoadedEntriesPropagatesToOtherProcessesAndResetsListeners(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	initiator, other := startProcess(t, server.Client()), startProcess(t, server.Client())
	listener := subscribeAndSync(t, other.Conn, "news"+pubsub.WaitersSuffix)
	require.NoError(t, initiator.DropLoadedEntries(t.Context(), ServerChange{node: initiator.state.defaultNode}))
	validFrom := initiator.waitForRead().ValidFrom
	require.Positive(t, validFrom)

	// An eviction of the server state must not reset ValidFrom.
	require.NoError(t, server.Client().Del(t.Context(), serverStateKey).Err())
	require.NoError(t, initiator.Sync(t.Context()))
	require.NoError(t, other.Sync(t.Context()))
	assert.Equal(t, validFrom, other.Run(t.Context(), newSetCall("key", "v")).ValidFrom)
	assert.Positive(t, listener.count.Load())
}

// Different application versions share the server state, so its fields must never change.
func TestServerStateGolden(t *testing.T) {
	t.Parallel()
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		client := newClient()
		stored := map[string]string{
			"v": "1", "server": "", "time": "1700000003000", "epoch": "0123456789abcdef", "previous": "fedcba9876543210",
			"changed_at": "1700000002000", "lost_from": "1700000001000", "valid_from": "1700000002000",
			"note:largest:news": "70000 9000000000000", "note:silent:news": "1 1700000004000", "later": "kept",
		}
		require.NoError(t, client.HSet(t.Context(), serverStateKey, stored).Err())
		c := openConn(t, client, testTimeout)
		assert.EqualValues(t, 1700000002000, c.Get(t.Context(), "key").ValidFrom)
		assert.Equal(t, map[string]int64{"largest:news": 70000}, c.Hints())
		assert.InDelta(t, 70000, c.ValueSize(), 700, "the size decays")

		rewritten := client.HGetAll(t.Context(), serverStateKey).Val()
		assert.Greater(t, rewritten["time"], stored["time"])
		stored["time"], stored["server"] = rewritten["time"], rewritten["server"]
		delete(stored, "note:silent:news")
		assert.Equal(t, stored, rewritten)
	})
}
