package e2e

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/loader"
)

// cacheMethods returns a function for each method that a tagged, write-through cache supports.
func cacheMethods(ctx context.Context, c *rowCache) map[string]func(id int) error {
	return map[string]func(int) error{
		"Get":            func(id int) error { _, err := c.Get(ctx, id); return err },
		"GetMany":        func(id int) error { _, err := c.GetMany(ctx, []int{id}); return err },
		"GetOrLoad":      func(id int) error { _, err := c.GetOrLoad(ctx, id, newConstantLoadFunc(row{})); return err },
		"Peek":           func(id int) error { _, _, err := c.Peek(ctx, id); return err },
		"Save":           func(id int) error { _, err := c.Save(ctx, id, row{}); return err },
		"Destroy":        func(id int) error { return c.Destroy(ctx, -id) },
		"Invalidate":     func(id int) error { return c.Invalidate(ctx, id) },
		"InvalidateTags": func(int) error { return c.InvalidateTags(ctx, "all") },
		"Clear":          func(int) error { return c.Clear(ctx) },
		"Warm":           func(id int) error { return c.Warm(ctx, keySeq(id), levee.WarmConfig{}) },
	}
}

func TestMethodsReturnErrClosedDuringAndAfterClose(t *testing.T) {
	t.Parallel()
	forEachStore(t, func(t *testing.T, _ *database, cfg rowConfig) {
		cache := openCache(t, cfg, withTags("all"))
		methods := cacheMethods(t.Context(), cache)
		running, ended := make(chan struct{}, len(methods)), make(chan error)
		for _, method := range methods {
			go func() {
				err := method(1)
				running <- struct{}{}
				for i := 0; err == nil; i++ {
					err = method(1 + i%100)
				}
				ended <- err
			}()
		}
		for range methods {
			receive(t, running)
		}
		require.NoError(t, cache.Close(t.Context()))
		for range methods {
			require.ErrorIs(t, receive(t, ended), levee.ErrClosed)
		}
		for name, method := range methods {
			require.ErrorIs(t, method(1), levee.ErrClosed, name)
		}
		require.ErrorIs(t, cache.Set(t.Context(), 1, row{}), levee.ErrClosed)
		require.NoError(t, cache.Close(t.Context()))
		assert.False(t, cache.Stats().RedisDown)
	})
}

func TestCloseReleasesWaitersAndLeases(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase(1)
		cfg := db.newConfig(newBubbleClient(t))
		closing, other, loadBarrier := openCache(t, cfg), openCache(t, cfg), db.blockNextRead(t)
		waiting := getAsync(t.Context(), closing, 1)
		loadBarrier.waitUntilBlocked()
		start := time.Now()
		require.NoError(t, closing.Close(t.Context()))
		require.ErrorIs(t, receive(t, waiting).err, levee.ErrClosed)
		assert.Equal(t, 1, getVersion(t, other, 1))
		assert.Less(t, time.Since(start), 10*time.Millisecond)
	})
}

func TestCloseWaitsForAWrite(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase(1)
		cfg := db.newConfig(newBubbleClient(t))
		cache, finish := startBlockedSave(t, db, cfg)
		closed := make(chan error)
		go func() { closed <- cache.Close(t.Context()) }()
		time.Sleep(time.Second)
		finish()
		require.NoError(t, receive(t, closed))
		assert.True(t, isCached(t, openCache(t, cfg), 1))
	})
}

func TestCloseStopsGoroutinesAndKeepsClientOpen(t *testing.T) {
	client, db := testenv.StartRedis(t).Client(), newDatabase(100_000)
	require.NoError(t, client.Ping(t.Context()).Err())
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	for _, cfg := range []rowConfig{db.newConfig(client), db.newConfig(nil)} {
		cfg.Read = levee.RefreshAhead(loader.Batch(db.loadMany), 0.5)
		cache := openCache(t, cfg, withLocal(levee.Local{MaxEntries: 1000}))
		require.NoError(t, cache.Warm(t.Context(), keySeq(intRange(1, 100_000)...), levee.WarmConfig{}))
		require.NoError(t, cache.Close(t.Context()))
	}
	assert.NoError(t, client.Ping(t.Context()).Err())
}
