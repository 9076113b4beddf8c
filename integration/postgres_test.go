package integration

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
)

func TestAgainstPostgres(t *testing.T) {
	t.Parallel()
	f, ctx := newFixture(t), t.Context()
	save := func(cache *levee.Cache[int64, int64], id, points int64) {
		_, err := cache.Save(ctx, id, points)
		require.NoError(t, err)
	}

	t.Run("the last change wins and is readable before the flush", func(t *testing.T) {
		cache := f.openCache(t, f.db.write)
		f.postgres.Stop()
		save(cache, 1, 1)
		save(cache, 1, 2)
		require.NoError(t, cache.Destroy(ctx, 1))
		require.NoError(t, cache.Destroy(ctx, 2))
		save(cache, 2, 1)
		save(cache, 2, 2)
		require.NoError(t, cache.Clear(ctx))
		points, err := cache.GetMany(ctx, []int64{1, 2})
		require.NoError(t, err)
		assert.Equal(t, map[int64]int64{2: 2}, points)

		err = cache.Close(context.Background())
		require.ErrorIs(t, err, levee.ErrPending)
		assert.ErrorContains(t, err, " 2 write-behind changes")

		f.postgres.Restart()
		drainQueue(t, f.openCache(t, f.db.write))
		assert.Equal(t, points, f.db.readRows(t))
	})

	t.Run("an invalid row is distinguished from an outage", func(t *testing.T) {
		cache := f.openCache(t, f.db.write)
		f.postgres.Stop()
		save(cache, 2, -1)
		for id := range int64(100) {
			save(cache, 100+id, id)
		}
		waitUntil(t, "flush errors", func() bool { return cache.Stats().Queue.FlushErrors > 10 })
		assert.Empty(t, listFailed(t, cache))

		f.postgres.Restart()
		drainQueue(t, cache)
		assert.Len(t, f.db.readRows(t), 101)
		list := listFailed(t, cache)
		require.Len(t, list, 1)
		assert.ErrorContains(t, list[0].Err, "scores_points_check")
		require.NoError(t, list[0].Discard(ctx))
		points, err := cache.Get(ctx, 2)
		require.NoError(t, err)
		assert.EqualValues(t, 2, points)
	})

	t.Run("ErrRejected dead-letters a row without a canary", func(t *testing.T) {
		cache := f.openCache(t, f.db.writeOrReject)
		save(cache, 3, -1)
		drainQueue(t, cache)
		list := listFailed(t, cache)
		require.Len(t, list, 1)
		require.NoError(t, list[0].Discard(ctx))
	})

	t.Run("a locked row does not block other rows", func(t *testing.T) {
		cache, err := newCache(f.redis.Client(), f.db, f.db.write, levee.WriteBehindConfig{Interval: time.Hour, Timeout: 2 * time.Second})
		require.NoError(t, err)
		defer cache.Close(ctx)
		tx, err := f.db.Begin(ctx)
		require.NoError(t, err)
		defer func() { _ = tx.Rollback(ctx) }()
		_, err = tx.Exec(ctx, `SELECT 1 FROM scores WHERE id = 150 FOR UPDATE`)
		require.NoError(t, err)
		for id := range int64(100) {
			save(cache, 100+id, 1000)
		}
		drainQueue(t, cache)
		list := listFailed(t, cache)
		require.Len(t, list, 1)
		assert.EqualValues(t, 150, list[0].Key)
		var written int
		require.NoError(t, tx.QueryRow(ctx, `SELECT count(*) FROM scores WHERE points = 1000`).Scan(&written))
		assert.Equal(t, 99, written)

		require.NoError(t, tx.Commit(ctx))
		waitUntil(t, "the unlocked row to be written", func() bool { return len(listFailed(t, cache)) == 0 })
		assert.EqualValues(t, 1000, f.db.readRows(t)[150])
	})
}
