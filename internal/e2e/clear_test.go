package e2e

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/testenv"
)

func TestClearDoubleDeleteAppliesToLaterProcess(t *testing.T) {
	t.Parallel()
	runInBubbleWithRedis(t, func(t *testing.T, db *database, cfg rowConfig) {
		writer := openCache(t, cfg)
		require.NoError(t, writer.Clear(t.Context()))
		require.NoError(t, writer.Close(t.Context()))

		reader := openCache(t, cfg)
		getVersion(t, reader, 1)
		db.incrementVersion(1) // the commit
		time.Sleep(doubleDeleteDelay - time.Second)
		assert.True(t, isCached(t, reader, 1), "the key is cached during the delay")
		time.Sleep(time.Second + time.Millisecond)
		assert.Equal(t, 2, getVersion(t, reader, 1))
		time.Sleep(time.Minute)
		assert.True(t, isCached(t, reader, 1), "a load after the delay has the full TTL")
	})
}

func TestClearDoubleDeleteAppliesWithoutSubscription(t *testing.T) {
	t.Parallel()
	server, db := testenv.StartRedis(t), newDatabase(1)
	proxy := testenv.NewProxy(t, server.Addr)
	writer, reader := openCache(t, db.newConfig(server.Client())), openCache(t, db.newConfig(proxy.Client()))
	setter := openCache(t, db.newConfig(server.Client()), withoutStrategies)
	proxy.BlackholeSubscribers()
	require.NoError(t, writer.Clear(t.Context()))
	require.NoError(t, writer.Close(t.Context()))
	waitForNextMillisecond(t, server)
	require.NoError(t, setter.Set(t.Context(), 2, row{Version: 9}))

	getVersion(t, reader, 1)
	db.incrementVersion(1) // the commit
	waitForVersion(t, reader, 1, 2)
	require.NoError(t, reader.Close(t.Context()))
	assert.Equal(t, 9, getVersion(t, setter, 2), "the double delete skips a later Set")
}

func TestClearDoubleDeleteDelayStartsAfterScan(t *testing.T) {
	t.Parallel()
	runInBubbleWithRedis(t, func(t *testing.T, db *database, cfg rowConfig) {
		const scanTime = 10*time.Second + 500*time.Millisecond
		addCommandMeter(cfg.Redis).before = func(cmds []redis.Cmder) error {
			if cmds[0].Name() == "scan" {
				time.Sleep(scanTime)
			}
			return nil
		}
		cache := openCache(t, cfg)
		require.NoError(t, cache.Clear(t.Context()))
		synctest.Wait()

		time.Sleep(doubleDeleteDelay - 100*time.Millisecond)
		getVersion(t, cache, 1)
		db.incrementVersion(1) // the commit
		time.Sleep(101 * time.Millisecond)
		assert.Equal(t, 2, getVersion(t, cache, 1))
	})
}
