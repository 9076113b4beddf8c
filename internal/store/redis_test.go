package store

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/pubsub"
	"github.com/levee-cache/levee/internal/testenv"
)

// markWithToken marks testKey as the process with token does, and returns the marker's
// head. The memory backend ignores a token that is not in the Store's markerTable.
func (f keyFixture) markWithToken(token string) string {
	head := f.backend.mark(f.Context(), []target{{key: testKey, token: token}}, entry.LeaseTTL)[0]
	require.NoError(f, head.Err)
	return head.Raw
}

func (f keyFixture) unmarkWithToken(token string) {
	require.NoError(f, f.backend.unmark(f.Context(), []target{{key: testKey, token: token}}, 0)[0])
}

func TestRedisMarkerContention(t *testing.T) {
	forEachRedisBackend(t, 0, func(f keyFixture) {
		f.acquireLease()
		head := f.markWithToken("writer-a")
		assert.True(f, strings.HasPrefix(f.getRaw(), head))
		assert.Equal(f, head, f.markWithToken("writer-a"), "a renewal must not make the marker contended")
		assert.False(f, f.swapEntry(anyUnmarked, rawLease).applied)

		assert.Empty(f, f.markWithToken("writer-b"))
		f.unmarkWithToken("writer-b")
		assert.False(f, f.swapEntry(head, rawValues).applied)
		assert.NotEqual(f, head, f.markWithToken("writer-a"), "a renewal must not restore the head of a contended marker")
		require.NoError(f, f.backend.clear(f.Context(), "levee:p:"))
		assert.Equal(f, entry.Marker, f.getKind())
		f.unmarkWithToken("writer-a")
		assert.Equal(f, entry.Empty, f.getKind())
		assert.True(f, f.swapEntry(anyUnmarked, rawLease).applied)
	})
}

func TestRedisMarkerPreservesDoubleDelete(t *testing.T) {
	forEachRedisBackend(t, 0, func(f keyFixture) {
		f.markWithToken("writer-a")
		f.invalidateKeys(time.Hour, "levee:p:first", testKey)
		assert.Equal(f, entry.Marker, f.getKind(), "the marker still lists writer-a")
		assert.Empty(f, f.markWithToken("writer-a"))
		f.unmarkWithToken("writer-a")
		assert.Equal(f, entry.Tombstone, f.getKind())

		f.backend.mark(f.Context(), []target{{key: testKey, token: "writer-b", inTx: true}}, entry.LeaseTTL)
		f.unmarkWithToken("writer-b")
		assert.Equal(f, entry.Tombstone, f.getKind())
		assert.NotEmpty(f, f.markWithToken("writer-c"), "a Save schedules its own double delete, so it may store a value")
	})
}

func TestRedisMarkerPersistsForReplicaLag(t *testing.T) {
	forEachRedisBackend(t, time.Hour, func(f keyFixture) {
		f.invalidateKeys(0, testKey)
		assert.Equal(f, entry.Marker, f.getKind())
		assert.True(f, f.swapEntry(f.markWithToken("writer-a"), rawValues).applied, "a marker without writers must not cause contention")
	})
}

func TestRedisWakeupRequestPreservesMarker(t *testing.T) {
	forEachRedisBackend(t, 0, func(f keyFixture) {
		require.True(f, f.swapEntry("", rawValues).applied)
		head := f.markWithToken("writer-a")
		assert.True(f, f.requestWakeup(head[:entry.MarkerHeadSize]))
		assert.False(f, f.swapEntry(anyUnmarked, rawLease).applied)
		assert.True(f, f.swapEntry(head, rawValues).applied)
	})
}

func TestRedisSwapSetsTTL(t *testing.T) {
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		ctx, client := t.Context(), newClient()
		f := newKeyFixture(t, client, 0)
		f.swapEntry(f.acquireLease().Raw, rawLargeValues)
		assert.InDelta(t, 60, client.TTL(ctx, testKey).Val().Seconds(), 30)
		require.True(t, f.backend.swap(ctx, []Swap{{Key: testKey, Expected: rawValues, Raw: rawLargeValues, TTL: entry.NoDeadline}})[0].applied)
		assert.EqualValues(t, -1, client.TTL(ctx, testKey).Val())
	})
}

func TestRedisStagedSwapLeavesOnlyItsEntry(t *testing.T) {
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		client := newClient()
		f := newKeyFixture(t, client, 0)
		require.True(t, f.swapEntry(f.acquireLease().Raw, rawLargeValues).applied)
		require.False(t, f.swapEntry(rawLease, rawLargeValues).applied)
		assert.Equal(t, []string{testKey}, testenv.ListKeys(t, client))
	})
}

func TestRedisEvictedStagedValueIsAnError(t *testing.T) {
	server := testenv.StartRedis(t)
	ctx, admin, proxy := t.Context(), server.Client(), testenv.NewProxy(t, server.Addr)
	f := newKeyFixture(t, proxy.Client(), 0)
	fill := []Swap{{Key: testKey, Expected: f.acquireLease().Raw, Raw: rawLargeValues, TTL: 60_000}}

	script := proxy.HoldCommand(func(cmd testenv.Command) bool { return cmd.Is("eval") && cmd.Contains("levee-stage:") })
	done := make(chan error)
	go func() { done <- f.backend.swap(ctx, fill)[0].Err }()
	script.Wait()
	require.NoError(t, admin.Del(ctx, admin.Keys(ctx, "levee-stage:*").Val()...).Err())
	script.Release()
	require.ErrorIs(t, <-done, errStagedValueEvicted)
	assert.Equal(t, entry.Lease, f.getKind())
}

func TestRedisSwapOutOfMemoryKeepsLease(t *testing.T) {
	ctx, client := t.Context(), testenv.StartRedis(t).Client()
	f := newKeyFixture(t, client, 0)
	fill := []Swap{{Key: testKey, Expected: f.acquireLease().Raw, Raw: rawLargeValues, TTL: 60_000}}
	require.NoError(t, client.ConfigSet(ctx, "maxmemory", "1").Err())
	require.ErrorContains(t, f.backend.swap(ctx, fill)[0].Err, "OOM")
	assert.Equal(t, entry.Lease, f.getKind())
}

// If requestWakeups returned false, the waiter would retry in a busy loop.
func TestRedisRejectedWakeupRequestReturnsTrue(t *testing.T) {
	client := testenv.StartRedis(t).Client()
	f := newKeyFixture(t, client, 0)
	lease := f.acquireLease().Raw
	require.NoError(t, client.Do(t.Context(), "ACL", "SETUSER", "default", "-@scripting").Err())
	assert.True(t, f.requestWakeup(lease))
}

func TestRedisPublishesWakeupsOnlyOnRequest(t *testing.T) {
	const channel = "levee:p" + pubsub.WaitersSuffix
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		ctx, client := t.Context(), newClient()
		f, subscription := newKeyFixture(t, client, 0), client.Subscribe(ctx, channel)
		defer subscription.Close()
		_, err := subscription.Receive(ctx)
		require.NoError(t, err)
		drainMessages := func() (messages []string) {
			require.NoError(t, client.Publish(ctx, channel, "end").Err())
			for {
				message, err := subscription.ReceiveMessage(ctx)
				require.NoError(t, err)
				if message.Payload == "end" {
					return messages
				}
				messages = append(messages, message.Payload)
			}
		}
		for name, changeEntry := range map[string]func(lease string){
			"fill":       func(lease string) { f.swapEntry(lease, rawValues) },
			"large fill": func(lease string) { f.swapEntry(lease, rawLargeValues) },
			"set":        func(string) { f.swapEntry(anyUnmarked, rawLease) },
			"mark":       func(string) { f.markWithToken("writer-a") },
			"unmark":     func(string) { f.invalidateKeys(0, testKey) },
		} {
			for _, expected := range [][]string{nil, {"w" + testKey}} {
				require.NoError(t, client.Del(ctx, testKey).Err())
				lease := f.acquireLease().Raw
				require.True(t, expected == nil || f.requestWakeup(lease))
				changeEntry(lease)
				assert.Equal(t, expected, drainMessages(), name)
			}
		}
	})
}

// Deployed application versions share these bytes.
func TestGoldenScripts(t *testing.T) {
	server := testenv.StartMiniredis(t)
	server.SetTime(time.UnixMicro(1_700_000_000_000_123))
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	t.Cleanup(func() { _ = client.Close() })
	f := newKeyFixture(t, client, 0)
	f.acquireLease()
	lease := f.getRaw()
	assert.Equal(t, "L\x01l"+entry.Revision(lease)+"1700000000000123", lease)
	f.requestWakeup(lease)
	assert.Equal(t, "W"+lease[1:], f.getRaw())
	f.invalidateKeys(time.Second, testKey)
	assert.Equal(t, "L\x01m21700000000000123", f.getRaw())
	f.markWithToken("writer-a")
	f.markWithToken("writer-b")
	assert.Equal(t, "L\x01m11700000000000123writer-a1700000003000writer-b1700000003000", f.getRaw())
}
