package e2e

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
)

func withLocal(local levee.Local) func(*rowConfig) { return func(cfg *rowConfig) { cfg.Local = local } }

func TestLocalTierServesValuesAndNegativeEntries(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase(1)
		cfg := db.newConfig(newBubbleClient(t))
		reader, writer := openCache(t, cfg, withLocal(levee.Local{MaxEntries: 10})), openCache(t, cfg)
		for range 10 {
			getVersion(t, reader, 1)
			require.ErrorIs(t, getError(t, reader, 404), errNoRow)
			time.Sleep(time.Second) // heartbeats keep the local entries valid
		}
		assert.EqualValues(t, 18, reader.Stats().LocalHits)

		for _, id := range []int{1, 404} {
			_, err := writer.Save(t.Context(), id, row{})
			require.NoError(t, err)
		}
		synctest.Wait()
		assert.Equal(t, 2, getVersion(t, reader, 1), "a process without a local tier still publishes invalidations")
		assert.Equal(t, 1, getVersion(t, reader, 404))

		getVersion(t, reader, 1)
		require.NoError(t, cfg.Redis.FlushAll(t.Context()).Err())
		db.incrementVersion(1)
		require.NoError(t, writer.Clear(t.Context()))
		synctest.Wait()
		assert.Equal(t, 3, getVersion(t, reader, 1), "Clear invalidates local entries that are no longer in Redis")
	})
}

func TestLocalTierChecksRedisBeforeReloading(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase(1)
		cfg := db.newConfig(newBubbleClient(t))
		edits := []func(*rowConfig){withLocal(levee.Local{MaxEntries: 10}), withExactTTL(time.Second), withGuards(guard.LogicalExpiry(time.Hour))}
		a, b := openCache(t, cfg, edits...), openCache(t, cfg, edits...)
		getVersion(t, a, 1)
		getVersion(t, b, 1)
		db.incrementVersion(1)
		time.Sleep(time.Second)
		assert.Equal(t, 1, getVersion(t, a, 1))
		synctest.Wait()
		assert.Equal(t, 2, getVersion(t, b, 1))
		assert.EqualValues(t, 2, db.callCount.Load())
	})
}

func TestLocalTierIsBounded(t *testing.T) {
	t.Parallel()
	big := row{Labels: []string{strings.Repeat("x", 1000)}}
	for name, local := range map[string]levee.Local{
		"entries": {MaxEntries: 20}, "bytes": {MaxBytes: 20_000}, "both": {MaxEntries: 20, MaxBytes: 1 << 30},
	} {
		t.Run(name, func(t *testing.T) {
			forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
				for id := range db.rows {
					db.rows[id] = big
				}
				cache := openCache(t, cfg, withLocal(local), withBatches(db))
				waitUntil(t, func() bool {
					_, err := cache.GetMany(t.Context(), intRange(1, 100))
					return err == nil && cache.Stats().LocalHits > 0
				})
				waitUntil(t, func() bool { return cache.Stats().LocalEntries <= 20 })
			})
		})
	}
}

func TestSharedValuesAreNotCopied(t *testing.T) {
	t.Parallel()
	db := newDatabase(0)
	db.rows[1] = row{Labels: []string{"a"}}
	cache := openCache(t, db.newConfig(nil), withLocal(levee.Local{MaxEntries: 10, Shared: true}))
	first, second := receive(t, getAsync(t.Context(), cache, 1)), receive(t, getAsync(t.Context(), cache, 1))
	assert.Same(t, &first.Labels[0], &second.Labels[0])
}
