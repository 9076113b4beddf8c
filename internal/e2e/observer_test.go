package e2e

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
)

type recordingObserver struct {
	stats      func() levee.Stats
	loads      []levee.Load
	loadErrors []error
}

func (w *recordingObserver) Attach(_ string, stats func() levee.Stats) func() {
	w.stats = stats
	return func() { w.stats = nil }
}

func (w *recordingObserver) StartLoad(ctx context.Context, load levee.Load) (context.Context, func(error)) {
	w.loads = append(w.loads, load)
	return context.WithValue(ctx, w, true), func(err error) { w.loadErrors = append(w.loadErrors, err) }
}

func TestObserversReceiveLoadsAndStats(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var first, second recordingObserver
		db, ctx := newDatabase(2), t.Context()
		cfg := db.newConfig(newBubbleClient(t))
		cfg.Observer = levee.Observers(&first, &second)
		cache := openCache(t, cfg, withBatches(db), withExactTTL(time.Second), withGuards(guard.LogicalExpiry(time.Hour)))
		db.onRead(func(ctx context.Context, _ []int) error {
			assert.True(t, ctx.Value(&first) != nil && ctx.Value(&second) != nil)
			time.Sleep(time.Second)
			return nil
		})
		_, err := cache.GetMany(ctx, []int{1, 2, 404})
		require.NoError(t, err)
		time.Sleep(time.Second)
		db.failReads(errDatabase)
		getVersion(t, cache, 1)
		synctest.Wait()

		assert.Equal(t, []levee.Load{
			{Cache: "row", Keys: 3, Callers: []context.Context{ctx}},
			{Cache: "row", Keys: 1, Callers: []context.Context{ctx}, Refresh: true},
		}, second.loads)
		assert.Equal(t, []error{nil, errDatabase}, first.loadErrors)
		assert.Equal(t, levee.Stats{
			RedisHits: 1, RedisMisses: 3, Absences: 1, StaleServes: 1,
			Loads: 2, LoadedKeys: 4, LoadErrors: 1, LoadTime: time.Second, Refreshes: 1,
		}, first.stats())
		require.NoError(t, cache.Close(ctx))
		assert.Nil(t, second.stats)
	})
}
