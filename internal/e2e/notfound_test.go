package e2e

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/loader"
)

// A missingRowError is a not-found error type that errors.Is cannot match, like ent's.
type missingRowError struct{ id int }

func (e *missingRowError) Error() string { return fmt.Sprint("no row ", e.id) }

func isMissingRow(err error) bool {
	_, ok := errors.AsType[*missingRowError](err)
	return ok
}

func loadMissingRow(_ context.Context, id int) (row, error) {
	return row{}, fmt.Errorf("query: %w", &missingRowError{id})
}

func TestIsNotFoundMatchesErrorType(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, readMethods[int, row](), func(t *testing.T, read readMethod[int, row], _ *database, cfg rowConfig) {
		cfg.NotFound, cfg.IsNotFound = &missingRowError{}, isMissingRow
		cfg.Read = levee.ReadThrough(loader.Func(loadMissingRow))
		cache := openCache(t, cfg, withGuards(guard.Breaker(guard.BreakerConfig{})))
		for i := range 20 {
			assert.ErrorIs(t, extractError(read(t.Context(), cache, i%10, loadMissingRow)), levee.ErrNotFound)
		}
		stats := cache.Stats()
		assert.EqualValues(t, 10, stats.Loads)
		assert.Zero(t, stats.LoadErrors)
		assert.False(t, stats.BreakerOpen)

		for _, ctx := range []context.Context{t.Context(), levee.Bypass(t.Context())} {
			err := extractError(cache.Get(ctx, 1))
			assert.ErrorIs(t, err, levee.ErrNotFound)
			assert.True(t, isMissingRow(err), "callers get Config.NotFound")
		}
	})
}

func TestIsNotFoundIgnoresOtherErrors(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cfg.IsNotFound = isMissingRow
		cache := openCache(t, cfg)
		assert.ErrorIs(t, getError(t, cache, 404), levee.ErrNotFound, "Config.NotFound still applies")
		db.failReads(errDatabase)
		assert.NotErrorIs(t, getError(t, cache, 1), levee.ErrNotFound)
		db.failReads(nil)
		assert.Equal(t, 1, getVersion(t, cache, 1))
	})
}

func TestPanicInIsNotFoundBecomesAnError(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cfg.IsNotFound = func(error) bool { panic("boom") }
		cache := openCache(t, cfg)
		db.failReads(errDatabase)
		assert.ErrorContains(t, getError(t, cache, 1), "boom")
		assert.ErrorContains(t, extractError(cache.Get(levee.Bypass(t.Context()), 1)), "boom")
	})
}

func TestNestedNotFoundIsLoadError(t *testing.T) {
	t.Parallel()
	errNoOrder := errors.New("no such order")
	runEachInBubble(t, readMethods[int, row](), func(t *testing.T, read readMethod[int, row], _ *database, cfg rowConfig) {
		customers := openCache(t, cfg, withName("customer"))
		loadOrder := func(ctx context.Context, id int) (row, error) {
			if _, err := customers.Get(ctx, 404); err != nil {
				return row{}, fmt.Errorf("customer of order %d: %w", id, err)
			}
			return row{ID: id}, nil
		}
		cfg.NotFound, cfg.Read = errNoOrder, levee.ReadThrough(loader.Func(loadOrder))
		orders := openCache(t, cfg)

		err := extractError(read(t.Context(), orders, 1, loadOrder))
		require.ErrorContains(t, err, "customer of order 1")
		require.NotErrorIs(t, err, errNoOrder)
		mustSaveRow(t, customers, 404)
		assert.NoError(t, extractError(read(t.Context(), orders, 1, loadOrder)))
	})
}

func TestNestedNotFoundIsCachedIfItMatchesConfig(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, _ *database, cfg rowConfig) {
		cfg.Read = levee.ReadThrough(loader.Func(openCache(t, cfg, withName("inner")).Get))
		outer := openCache(t, cfg)
		for range 2 {
			assert.ErrorIs(t, getError(t, outer, 404), errNoRow)
		}
		assert.EqualValues(t, 1, outer.Stats().Loads)
	})
}

func TestLoaderMayReturnErrNotFound(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg)
		db.failReads(fmt.Errorf("row: %w", levee.ErrNotFound))
		for range 2 {
			assert.ErrorIs(t, getError(t, cache, 1), errNoRow)
		}
		assert.EqualValues(t, 1, db.callCount.Load())
	})
}
