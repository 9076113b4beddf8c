package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
)

func TestReplicaLagPreventsCachingStaleRows(t *testing.T) {
	t.Parallel()
	const lag = 2 * time.Second
	for _, method := range []string{"Invalidate", "Save", "InvalidateTags"} {
		t.Run(method, func(t *testing.T) {
			runInBubble(t, func(t *testing.T, replica *database, cfg rowConfig) {
				cfg.ReplicaLag, cfg.Write = lag, levee.CacheAside(newDatabase(1).save, nil)
				cfg.Tags = func(id int, _ row) []string { return []string{fmt.Sprint(id)} }
				cache := openCache(t, cfg)
				getVersion(t, cache, 1)
				var err error
				switch method {
				case "Invalidate":
					err = cache.Invalidate(t.Context(), 1)
				case "Save":
					_, err = cache.Save(t.Context(), 1, row{})
				default:
					err = cache.InvalidateTags(t.Context(), "1")
				}
				require.NoError(t, err)

				time.Sleep(lag - 100*time.Millisecond)
				assert.Equal(t, 1, getVersion(t, cache, 1), "the replica is stale")
				replica.incrementVersion(1)
				time.Sleep(200 * time.Millisecond)
				assert.Equal(t, 2, getVersion(t, cache, 1))
				assert.True(t, isCached(t, cache, 1))
			})
		})
	}
}

func TestReplicaLagOutlivesTheWriter(t *testing.T) {
	t.Parallel()
	server, replica := testenv.StartRedis(t), newDatabase(1)
	cfg := replica.newConfig(server.Client())
	cfg.ReplicaLag = time.Hour
	writer, reader := openCache(t, cfg), openCache(t, cfg)
	require.NoError(t, writer.Invalidate(t.Context(), 1))
	require.NoError(t, writer.Close(t.Context()))
	assert.Equal(t, 1, getVersion(t, reader, 1))
	replica.incrementVersion(1)
	assert.Equal(t, 2, getVersion(t, reader, 1))
}

func TestReplicaLagAppliesAfterWrittenValueExpires(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, replica *database, cfg rowConfig) {
		cfg.ReplicaLag, cfg.Write = 5*time.Second, levee.WriteThrough(newDatabase(1).put, nil)
		cache := openCache(t, cfg, withExactTTL(time.Second))
		_, err := cache.Save(t.Context(), 1, row{})
		require.NoError(t, err)
		assert.Equal(t, 2, getVersion(t, cache, 1))
		time.Sleep(2 * time.Second)
		getVersion(t, cache, 1)
		assert.False(t, isCached(t, cache, 1))
	})
}

func TestReplicaLagSurvivesAConcurrentClear(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, _ *database, cfg rowConfig) {
		cfg.ReplicaLag = 2 * time.Second
		cache, cleared := openCache(t, cfg), make(chan error)
		go func() { cleared <- cache.Clear(t.Context()) }()
		time.Sleep(1500 * time.Millisecond)
		require.NoError(t, cache.Invalidate(t.Context(), 1))
		require.NoError(t, receive(t, cleared))
		getVersion(t, cache, 1)
		assert.False(t, isCached(t, cache, 1))
	})
}

func TestReplicaLagDoesNotBlockSet(t *testing.T) {
	t.Parallel()
	forEachStore(t, func(t *testing.T, _ *database, cfg rowConfig) {
		cfg.ReplicaLag = time.Hour
		cache := openCache(t, cfg, withoutWrite)
		require.NoError(t, cache.Invalidate(t.Context(), 1))
		require.NoError(t, cache.Set(t.Context(), 1, row{Version: 7}))
		assert.Equal(t, 7, getVersion(t, cache, 1))
	})
}
