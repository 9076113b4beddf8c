package pubsub_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/pubsub"
	"github.com/levee-cache/levee/internal/testenv"
)

const testTimeout = 20 * time.Second

func newBus(t *testing.T, client redis.UniversalClient) *pubsub.Bus {
	bus := pubsub.NewBus(pubsub.Config{
		Client:      client,
		ListMasters: func(ctx context.Context) ([]redis.UniversalClient, error) { return conn.ListMasters(ctx, client) },
	})
	t.Cleanup(func() { bus.Close(context.Background()) })
	return bus
}

// subscribeAndSync returns a confirmed subscription, and its listener with no events.
func subscribeAndSync(t *testing.T, bus *pubsub.Bus, channel string) (*pubsub.Subscription, *recordingListener) {
	t.Helper()
	listener := &recordingListener{}
	subscription := bus.Subscribe(listener, slog.New(slog.DiscardHandler), channel)
	syncBus(t, bus)
	listener.drainEvents()
	return subscription, listener
}

func syncBus(t *testing.T, bus *pubsub.Bus) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	require.NoError(t, bus.Sync(ctx))
}

func TestHeartbeatArrivesAfterAllEarlierMessages(t *testing.T) {
	t.Parallel()
	testenv.ForEachTopology(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		bus, publisher := newBus(t, newClient()), newClient()
		_, usersListener := subscribeAndSync(t, bus, "users")
		_, ordersListener := subscribeAndSync(t, bus, "orders")
		require.NoError(t, publisher.Publish(t.Context(), "users", pubsub.FormatMessage(pubsub.Invalidate, "a")).Err())
		syncBus(t, bus)
		assert.Contains(t, usersListener.drainEvents(), newEvent(pubsub.Invalidate, "a"))
		assert.NotContains(t, ordersListener.drainEvents(), newEvent(pubsub.Invalidate, "a"))
	})
}

func TestSubscriptionsShareConnectionUntilClose(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	waitForChannelCount := func(expected int) {
		t.Helper()
		require.Eventually(t, func() bool { return len(client.PubSubChannels(t.Context(), "*").Val()) == expected }, testTimeout, time.Millisecond)
	}
	bus := newBus(t, client)
	users, _ := subscribeAndSync(t, bus, "users")
	orders, _ := subscribeAndSync(t, bus, "orders")
	waitForChannelCount(3) // including the connection's heartbeat channel
	users.Unsubscribe()
	waitForChannelCount(2)
	orders.Unsubscribe()
	waitForChannelCount(1)
	bus.Close(t.Context())
	waitForChannelCount(0)
}

func TestHeartbeatTimeoutInvalidatesSubscriptionAndReconnectResetsListener(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.StartRedis(t).Addr)
	bus := newBus(t, proxy.Client())
	subscription, listener := subscribeAndSync(t, bus, "users")
	proxy.BlackholeSubscribers()
	blackholedAt := clock.Now()
	require.Eventually(t, func() bool {
		validUntil := subscription.ValidUntil()
		assert.LessOrEqual(t, validUntil, blackholedAt+pubsub.MaxStaleness)
		return validUntil == 0
	}, testTimeout, time.Millisecond)

	proxy.ClearFaults()
	syncBus(t, bus)
	assert.Contains(t, listener.drainEvents(), resetEvent)
}
