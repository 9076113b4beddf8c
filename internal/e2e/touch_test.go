package e2e

import (
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/leveetest"
)

func mustTouch(t testing.TB, cache *rowCache, id int) bool {
	t.Helper()
	touched, err := cache.Touch(t.Context(), id)
	require.NoError(t, err)
	return touched
}

// withoutStrategies configures a cache that is populated only by Set.
func withoutStrategies(cfg *rowConfig) { cfg.Read, cfg.Write = nil, nil }

func TestTouchRestartsTheTTL(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, map[string]func(*rowConfig){
		"TTL": withExactTTL(2 * time.Second),
		"TTLFor": func(cfg *rowConfig) {
			withExactTTL(time.Hour)(cfg)
			cfg.TTLFor = func(int, row) time.Duration { return 2 * time.Second }
		},
		"tags": func(cfg *rowConfig) {
			withExactTTL(2 * time.Second)(cfg)
			withTags()(cfg)
		},
	}, func(t *testing.T, edit func(*rowConfig), _ *database, cfg rowConfig) {
		edit(&cfg)
		withoutStrategies(&cfg)
		cache := openCache(t, cfg)
		reader := openSecondInstance(t, cache, cfg)
		require.NoError(t, cache.Set(t.Context(), 1, row{Version: 7}))
		for range 12 {
			time.Sleep(1500 * time.Millisecond)
			require.Equal(t, 7, getVersion(t, reader, 1))
			require.True(t, mustTouch(t, cache, 1))
		}
		time.Sleep(2*time.Second + time.Millisecond)
		assert.False(t, mustTouch(t, cache, 1))
		assert.False(t, isCached(t, reader, 1))
	})
}

func TestTouchExtendsTheKeyInRedis(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	require.NoError(t, openCache(t, newDatabase(0).newConfig(client), withoutStrategies, withExactTTL(time.Minute)).Set(t.Context(), 1, row{}))
	require.True(t, mustTouch(t, openCache(t, newDatabase(0).newConfig(client), withoutStrategies, withExactTTL(time.Hour)), 1))
	assert.Greater(t, client.PTTL(t.Context(), rowEntryKey(1)).Val(), 59*time.Minute)
}

func TestTouchDoesNotRestoreEntries(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, rowInvalidations, func(t *testing.T, invalidate rowInvalidation, db *database, cfg rowConfig) {
		withUncommittedWrites(&cfg)
		cache := openCache(t, cfg)
		assert.False(t, mustTouch(t, cache, 1), "nothing is cached")
		require.ErrorIs(t, getError(t, cache, 404), errNoRow)
		assert.False(t, mustTouch(t, cache, 404), "Touch ignores a negative entry")

		getVersion(t, cache, 1)
		require.NoError(t, invalidate(t.Context(), openSecondInstance(t, cache, cfg)))
		assert.False(t, mustTouch(t, cache, 1))
		synctest.Wait()
		assert.False(t, isCached(t, cache, 1))
		assert.EqualValues(t, 2, db.callCount.Load(), "Touch loads nothing")
	})
}

func TestTouchIsSupersededByConcurrentInvalidation(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"Invalidate", "InvalidateTags", "Clear"} {
		t.Run(name, func(t *testing.T) {
			server, db := testenv.StartRedis(t), newDatabase(0)
			proxy := testenv.NewProxy(t, server.Addr)
			cache := openCache(t, db.newConfig(proxy.Client()), withoutStrategies, withTags())
			other := openCache(t, db.newConfig(server.Client()), withoutStrategies, withTags())
			require.NoError(t, other.Set(t.Context(), 1, row{}))
			heldReply := proxy.HoldReply(func(cmd testenv.Command, reply string) bool {
				return cmd.Contains(rowEntryKey(1)) && !strings.HasPrefix(reply, "-")
			})
			done := make(chan error)
			go func() { done <- extractError(cache.Touch(t.Context(), 1)) }()
			heldReply.Wait()
			require.NoError(t, rowInvalidations[name](t.Context(), other))
			heldReply.Release()
			require.NoError(t, receive(t, done))
			assert.False(t, isCached(t, other, 1))
		})
	}
}

func TestConcurrentTouchesAllFindTheValue(t *testing.T) {
	t.Parallel()
	forEachStore(t, func(t *testing.T, _ *database, cfg rowConfig) {
		cache := openCache(t, cfg, withoutStrategies)
		require.NoError(t, cache.Set(t.Context(), 1, row{}))
		var requests sync.WaitGroup
		for range 32 {
			requests.Go(func() {
				for range 5 {
					touched, err := cache.Touch(t.Context(), 1)
					assert.NoError(t, err)
					assert.True(t, touched)
				}
			})
		}
		requests.Wait()
	})
}

func TestTouchDoesNotUndoADoubleDelete(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, rowInvalidations, func(t *testing.T, invalidate rowInvalidation, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withUncommittedWrites)
		require.NoError(t, invalidate(t.Context(), cache))
		getVersion(t, cache, 1)
		db.incrementVersion(1)
		assert.True(t, mustTouch(t, cache, 1))
		time.Sleep(doubleDeleteDelay + time.Millisecond)
		assert.Equal(t, 2, getVersion(t, cache, 1))
	})
}

func TestTouchFailsDuringOutageAndAfterClose(t *testing.T) {
	t.Parallel()
	cache, server := leveetest.New(t, newDatabase(1).newConfig(nil))
	server.Stop()
	assert.ErrorIs(t, extractError(cache.Touch(t.Context(), 1)), levee.ErrUnavailable)
	server.Start()
	require.NoError(t, cache.Close(t.Context()))
	assert.ErrorIs(t, extractError(cache.Touch(t.Context(), 1)), levee.ErrClosed)
}

func TestGetWithNoLoaderReturnsErrNotCached(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, _ *database, cfg rowConfig) {
		cache := openCache(t, cfg, withoutStrategies)
		err := getError(t, cache, 1)
		assert.ErrorIs(t, err, levee.ErrNotCached)
		assert.NotErrorIs(t, err, levee.ErrNotFound)

		require.NoError(t, extractError(cache.GetOrLoad(t.Context(), 1, newConstantLoadFunc(row{Version: 7}))))
		assert.Equal(t, 7, getVersion(t, cache, 1))
		assert.Zero(t, cache.Stats().LockWaits, "the miss left no lease")
	})
}

func TestOutageDoesNotReturnErrNotCached(t *testing.T) {
	t.Parallel()
	cfg := newDatabase(0).newConfig(nil)
	withoutStrategies(&cfg)
	cache, server := leveetest.New(t, cfg)
	require.NoError(t, cache.Set(t.Context(), 1, row{}))
	server.Stop()
	err := getError(t, cache, 1)
	assert.ErrorIs(t, err, levee.ErrUnavailable)
	assert.NotErrorIs(t, err, levee.ErrNotCached, "the key may be cached in the unreachable Redis")
}
