package e2e

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/loader"
)

func TestRefreshCompletingAfterExpiryIsStored(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cfg.Read = levee.RefreshAhead(loader.Func(db.loadOne), 0.9)
		cache := openCache(t, cfg, withExactTTL(5*time.Second))
		getVersion(t, cache, 1)
		time.Sleep(4600 * time.Millisecond)
		db.incrementVersion(1)
		db.delayReads(2500 * time.Millisecond)
		assert.Equal(t, 1, getVersion(t, cache, 1))
		time.Sleep(2600 * time.Millisecond)
		assert.True(t, isCached(t, cache, 1))
		assert.EqualValues(t, 2, db.callCount.Load())
	})
}

func TestTouchPreservesRevalidationOfWrittenRow(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		rolledBack := func(context.Context, int, row) (row, error) { return row{Version: 99}, nil }
		cfg.Write = levee.WriteThrough(rolledBack, nil)
		cache := openCache(t, cfg)
		mustSaveRow(t, cache, 1)
		for range 4 {
			time.Sleep(2 * time.Second)
			touched, err := cache.Touch(t.Context(), 1)
			require.NoError(t, err)
			require.True(t, touched)
		}
		getVersion(t, cache, 1)
		synctest.Wait()
		assert.Equal(t, 1, getVersion(t, cache, 1))
	})
}
