package e2e

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
)

// newHighLatencyDialer returns a dialer that adds the latency roundTrip through one
// proxy per address.
func newHighLatencyDialer(t *testing.T, roundTrip time.Duration, addrs ...string) func(context.Context, string, string) (net.Conn, error) {
	proxies := map[string]string{}
	for _, addr := range addrs {
		proxy := testenv.NewProxy(t, addr)
		proxy.SetLatency(roundTrip)
		proxies[addr] = proxy.Addr
	}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, proxies[addr])
	}
}

func TestEndpointWithSlowHandshakeIsSupported(t *testing.T) {
	t.Parallel()
	for name, slow := range map[string]struct{ roundTrip, credentials time.Duration }{
		"latency":     {roundTrip: 120 * time.Millisecond},
		"credentials": {credentials: 300 * time.Millisecond},
	} {
		credentials := func() (user, password string) {
			time.Sleep(slow.credentials)
			return "", ""
		}
		test := func(t *testing.T, directClient, slowClient redis.UniversalClient) {
			t.Cleanup(func() { _ = slowClient.Close() })
			const rows = 6
			db, log := newDatabase(rows), &logBuffer{}
			reader := openCache(t, db.newConfig(directClient))
			for id := 1; id <= rows; id++ {
				waitUntilCached(t, reader, id)
			}
			writer := openCache(t, db.newConfig(slowClient), withDefaultRedisTimeout, func(cfg *rowConfig) { cfg.Logger, cfg.StrictWrites = log.logger(), true })
			var saves sync.WaitGroup
			for id := 1; id <= rows; id++ {
				saves.Go(func() {
					_, err := writer.Save(t.Context(), id, row{})
					assert.NoError(t, err)
				})
			}
			saves.Wait()
			for id := 1; id <= rows; id++ {
				assert.Equal(t, 2, getVersion(t, reader, id))
			}
			require.NoError(t, writer.Clear(t.Context()))
			assert.Zero(t, log.count("unavailable"))
		}
		t.Run(name+", standalone", func(t *testing.T) {
			t.Parallel()
			server := testenv.StartRedis(t)
			test(t, server.Client(), redis.NewClient(&redis.Options{
				Addr: server.Addr, Dialer: newHighLatencyDialer(t, slow.roundTrip, server.Addr), CredentialsProvider: credentials,
			}))
		})
		t.Run(name+", cluster", func(t *testing.T) {
			t.Parallel()
			cluster := testenv.StartCluster(t, 0)
			test(t, cluster.Client(), redis.NewClusterClient(&redis.ClusterOptions{
				Addrs: cluster.Addrs(), Dialer: newHighLatencyDialer(t, slow.roundTrip, cluster.Addrs()...), CredentialsProvider: credentials,
			}))
		})
	}
}

// At the higher latency, the handshake and the probe take longer than RedisTimeout. The
// durations are long so that a scheduling delay cannot fail a single round trip.
func TestEndpointReplicaIsRejectedUnderHighLatency(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.StartRedis(t).StartReplica().Addr)
	for _, roundTrip := range []time.Duration{80 * time.Millisecond, 400 * time.Millisecond} {
		proxy.SetLatency(roundTrip)
		cfg := newDatabase(1).newConfig(proxy.Client())
		cfg.RedisTimeout = time.Second
		_, err := levee.New(cfg)
		assert.ErrorContains(t, err, "replica", roundTrip)
	}
}
