package e2e

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/leveetest"
)

// A goroutine that starts inside a Tx inherits its context, and can outlive the Tx.

func TestNestedTxOutlivingOuterKeepsWriteMarkers(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, rowInvalidations, func(t *testing.T, invalidate rowInvalidation, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withUncommittedWrites)
		outer, endOuter := levee.Begin(t.Context())
		inner, endInner := levee.Begin(outer)
		require.NoError(t, invalidate(inner, cache))
		require.NoError(t, endOuter(nil))
		require.NoError(t, endOuter(nil), "a second call of endOuter does not end the inner transaction")
		getVersion(t, cache, 1)
		db.incrementVersion(1)
		require.NoError(t, endInner(nil))
		assert.Equal(t, 2, getVersion(t, cache, 1))
		assert.True(t, hasCachedValue(inner, t, cache, 1), "the transaction has ended")
	})
}

func TestSaveOutlivingTxLeavesNoStaleRow(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		writing := newBarrier(t)
		cfg.Write = levee.CacheAside(func(ctx context.Context, id int, r row) error {
			writing.blockFirst()
			return db.save(ctx, id, r)
		}, nil)
		cache := openCache(t, cfg)
		index, saved := newNameIndex(t, cache, db), make(chan error)
		require.NoError(t, levee.Tx(t.Context(), func(ctx context.Context) error {
			go func() { saved <- extractError(cache.Save(ctx, 1, newNamedRow("ann"))) }()
			writing.waitUntilBlocked()
			return nil
		}))
		getVersion(t, cache, 1)
		warmName(t.Context(), t, index, "ann")
		writing.release()
		require.NoError(t, receive(t, saved))
		assert.Equal(t, 2, getVersion(t, cache, 1))
		assert.Equal(t, 1, lookupID(t.Context(), t, index, "ann"))
	})
}

func TestLateCommitOfFailedWriteInTxBecomesVisible(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, map[string]rowInvalidation{
		"Save": rowInvalidations["Save"],
		"Create": func(ctx context.Context, cache *rowCache) error {
			return extractError(cache.Create(ctx, func(context.Context) (int, row, error) { return 1, row{}, errDatabase }))
		},
		"nested Tx": func(ctx context.Context, cache *rowCache) error {
			ctx, end := levee.Begin(ctx)
			_ = cache.Invalidate(ctx, 1)
			return end(errDatabase)
		},
	}, func(t *testing.T, write rowInvalidation, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withFailingWrites)
		require.NoError(t, levee.Tx(t.Context(), func(ctx context.Context) error {
			assert.ErrorIs(t, write(ctx, cache), errDatabase)
			return nil
		}))
		getVersion(t, cache, 1)
		db.incrementVersion(1)
		time.Sleep(doubleDeleteDelay + time.Millisecond)
		assert.Equal(t, 2, getVersion(t, cache, 1))
	})
}

func TestLateCommitOfFailedCreateBecomesVisibleWithDoubleDeleteOff(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withGuards(guard.DoubleDelete(guard.Off)))
		_, err := cache.Create(t.Context(), func(context.Context) (int, row, error) { return 707, row{}, errDatabase })
		require.ErrorIs(t, err, errDatabase)
		require.ErrorIs(t, getError(t, cache, 707), errNoRow)
		db.incrementVersion(707)
		time.Sleep(doubleDeleteDelay + time.Millisecond)
		assert.Equal(t, 1, getVersion(t, cache, 707))
	})
}

func TestTxWithFailedNestedTxReportsUndeliveredInvalidation(t *testing.T) {
	t.Parallel()
	cfg := newDatabase(1).newConfig(nil)
	cfg.StrictWrites = true
	cache, server := leveetest.New(t, cfg)
	ctx, end := levee.Begin(t.Context())
	require.NoError(t, cache.Invalidate(ctx, 1))
	require.ErrorIs(t, levee.Tx(ctx, func(context.Context) error { return errDatabase }), errDatabase)
	server.Stop()
	assert.ErrorIs(t, end(nil), levee.ErrPending)
}
