package e2e

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/loader"
)

func TestTxHoldsWriteMarkersUntilOutermostEnds(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		a, b := openCache(t, cfg), openCache(t, cfg, withName("other"))
		getVersion(t, a, 1)
		getVersion(t, b, 2)
		var inside context.Context
		require.NoError(t, levee.Tx(t.Context(), func(ctx context.Context) error {
			inside = ctx
			require.NoError(t, levee.Tx(ctx, func(ctx context.Context) error { return a.Invalidate(ctx, 1, 1) }))
			_, err := b.Save(ctx, 2, row{})
			time.Sleep(10 * time.Second) // the write markers are renewed
			getVersion(t, a, 1)
			getVersion(t, b, 2)
			assert.False(t, isCached(t, a, 1) || isCached(t, b, 2))
			db.incrementVersion(1)
			return err
		}))
		assert.False(t, isCached(t, b, 2), "Save stores nothing")
		assertResult(t, 2, getAsync(inside, a, 1))
		assert.True(t, isCached(t, a, 1), "the context has no effect after its Tx ends")
	})
}

func TestReadsUnderTxAndBypassCallLoader(t *testing.T) {
	t.Parallel()
	type session struct{}
	for name, scope := range map[string]func(context.Context, func(context.Context) error) error{
		"Tx":     levee.Tx,
		"Bypass": func(ctx context.Context, fn func(context.Context) error) error { return fn(levee.Bypass(ctx)) },
	} {
		t.Run(name, func(t *testing.T) {
			forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
				cfg.Read = levee.ReadThrough(loader.Func(func(ctx context.Context, id int) (row, error) {
					if ctx.Value(session{}) != nil && id != 404 {
						return row{Version: 99}, nil // uncommitted
					}
					return db.loadOne(ctx, id)
				}))
				cache := openCache(t, cfg)
				getVersion(t, cache, 1)
				require.NoError(t, scope(context.WithValue(t.Context(), session{}, true), func(ctx context.Context) error {
					assertResult(t, 99, getAsync(ctx, cache, 1))
					require.ErrorIs(t, receive(t, getAsync(ctx, cache, 404)).err, errNoRow)
					_, ok, _ := cache.Peek(ctx, 1)
					assert.False(t, ok)
					rows, err := cache.GetMany(ctx, []int{1, 2, 404})
					assert.Equal(t, map[int]row{1: {Version: 99}, 2: {Version: 99}}, rows)
					return err
				}))
				assert.Equal(t, 1, getVersion(t, cache, 1))
				assert.False(t, isCached(t, cache, 2))
			})
		})
	}
}

func TestFailedTxLetsWriteMarkersExpire(t *testing.T) {
	t.Parallel()
	for expected, end := range map[string]func() error{errDatabase.Error(): func() error { return errDatabase }, "boom": func() error { panic("boom") }} {
		runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
			cache := openCache(t, cfg, withoutWrite)
			require.ErrorContains(t, levee.Tx(t.Context(), func(ctx context.Context) error {
				require.ErrorContains(t, cache.Set(ctx, 1, row{}), "inside Tx")
				require.NoError(t, cache.Invalidate(ctx, 1))
				return end()
			}), expected)
			getVersion(t, cache, 1)
			db.incrementVersion(1) // the commit succeeds despite the error
			time.Sleep(3 * time.Second)
			assert.Equal(t, 2, getVersion(t, cache, 1))
			assert.True(t, isCached(t, cache, 1))
		})
	}
}

func TestCanceledCallerStillInvalidates(t *testing.T) {
	t.Parallel()
	forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
		ctx, cancel := context.WithCancel(t.Context())
		cfg.Write = levee.CacheAside(func(ctx context.Context, id int, r row) error {
			defer cancel()
			return db.save(ctx, id, r)
		}, nil)
		cache := openCache(t, cfg)
		getVersion(t, cache, 1)
		getVersion(t, cache, 2)
		_, err := cache.Save(ctx, 1, row{})
		require.NoError(t, err)
		assert.Equal(t, 2, getVersion(t, cache, 1))

		db.incrementVersion(2)
		if err := cache.Invalidate(ctx, 2); err != nil {
			require.ErrorIs(t, err, levee.ErrPending)
		}
		assert.Equal(t, 2, getVersion(t, cache, 2))

		_, err = cache.Save(ctx, 3, row{})
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, 1, getVersion(t, cache, 3))
	})
}
