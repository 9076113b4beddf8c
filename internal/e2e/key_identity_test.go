package e2e

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/loader"
)

// newCollatingLoader returns a batch loader over the rows stored, each of which is its
// own key. It compares keys after normalize, and returns them as stored.
func newCollatingLoader(normalize func(string) string, stored ...string) loader.Loader[string, string] {
	return loader.Rows(func(_ context.Context, requested []string) (rows []string, _ error) {
		for _, name := range stored {
			if slices.ContainsFunc(requested, func(key string) bool { return normalize(key) == normalize(name) }) {
				rows = append(rows, name)
			}
		}
		return rows, nil
	}, func(name string) string { return name })
}

func TestRowsAreMatchedByKeyString(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, readMethodsWithout[string, string]("GetOrLoad"), func(t *testing.T, read readMethod[string, string], _ *database, base rowConfig) {
		cfg := convertConfig[string, string](base)
		cfg.Key, cfg.Read = strings.ToLower, levee.ReadThrough(newCollatingLoader(strings.ToLower, "sam", "Kim"))
		cache := openCache(t, cfg)
		for _, c := range [][2]string{{"Sam", "sam"}, {"sam", "sam"}, {"kim", "Kim"}, {"KIM", "Kim"}} {
			actual, err := read(t.Context(), cache, c[0], nil)
			require.NoError(t, err, c[0])
			assert.Equal(t, c[1], actual)
		}
		assert.EqualValues(t, 2, cache.Stats().Loads)

		for _, ctx := range []context.Context{t.Context(), levee.Bypass(t.Context())} {
			rows, err := cache.GetMany(ctx, []string{"SAM", "sAm", "nobody"})
			require.NoError(t, err)
			assert.Equal(t, map[string]string{"SAM": "sam", "sAm": "sam"}, rows)
		}
	})
}

func TestRefreshMatchesRowsByKeyString(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, _ *database, base rowConfig) {
		cfg := convertConfig[string, string](base)
		cfg.TTL, cfg.Key = time.Minute, strings.ToLower
		cfg.Read = levee.RefreshAhead(newCollatingLoader(strings.ToLower, "sam"), 0.01)
		cache := openCache(t, cfg)
		mustGet(t.Context(), t, cache, "sam")
		time.Sleep(time.Second)
		mustGet(t.Context(), t, cache, "SAM")
		synctest.Wait()
		require.EqualValues(t, 1, cache.Stats().Refreshes)
		assert.Equal(t, "sam", mustGet(t.Context(), t, cache, "sam"))
	})
}

func TestKeyVariantRowIsNotCached(t *testing.T) {
	t.Parallel()
	type column struct {
		normalize         func(string) string
		stored, requested string
	}
	unpadded := func(s string) string { return strings.TrimRight(s, " ") }
	runEachInBubble(t, map[string]column{
		"case":       {strings.ToLower, "sam", "Sam"},
		"padded key": {unpadded, "sam", "sam  "},
		"padded row": {unpadded, "sam  ", "sam"},
		"UUID":       {strings.ToLower, "6ba7b810-9dad-11d1-80b4-00c04fd430c8", "6BA7B810-9DAD-11D1-80B4-00C04FD430C8"},
	}, func(t *testing.T, c column, _ *database, base rowConfig) {
		cfg, log := convertConfig[string, string](base), &logBuffer{}
		cfg.Read, cfg.Logger = levee.ReadThrough(newCollatingLoader(c.normalize, c.stored, "kim")), log.logger()
		cache, ctx := openCache(t, cfg), t.Context()

		rows, err := cache.GetMany(ctx, []string{c.requested, c.stored, "kim", "nobody"})
		require.NoError(t, err)
		assert.Equal(t, map[string]string{c.requested: c.stored, c.stored: c.stored, "kim": "kim"}, rows)
		for range 3 {
			assert.Equal(t, c.stored, mustGet(ctx, t, cache, c.requested))
		}
		assert.Equal(t, c.stored, mustGet(levee.Bypass(ctx), t, cache, c.requested))
		assert.False(t, hasCachedValue(ctx, t, cache, c.requested), "an invalidation would not reach this key variant")
		assert.True(t, hasCachedValue(ctx, t, cache, c.stored))
		assert.Equal(t, 1, log.count("Config.Key"))
	})
}

func TestCaseSensitiveTableKeepsNegativeEntries(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, _ *database, base rowConfig) {
		cfg, log := convertConfig[string, string](base), &logBuffer{}
		cfg.Read, cfg.Logger = levee.ReadThrough(newCollatingLoader(strings.Clone, "sam")), log.logger()
		cache := openCache(t, cfg)
		rows, err := cache.GetMany(t.Context(), []string{"Sam", "sam", "sam "})
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"sam": "sam"}, rows)

		loads := cache.Stats().Loads
		assert.ErrorIs(t, extractError(cache.Get(t.Context(), "Sam")), levee.ErrNotFound)
		assert.Equal(t, loads, cache.Stats().Loads)
		assert.Zero(t, log.count("Config.Key"))
	})
}

func TestReorderedKeyFieldsMiss(t *testing.T) {
	t.Parallel()
	runInBubbleWithRedis(t, func(t *testing.T, _ *database, base rowConfig) {
		{
			type membership struct{ Org, User int }
			cache := openCache(t, convertConfig[membership, string](base))
			require.NoError(t, extractError(cache.GetOrLoad(t.Context(), membership{Org: 1, User: 2}, newConstantLoadFunc("admin"))))
		}
		type membership struct{ User, Org int }
		cache := openCache(t, convertConfig[membership, string](base))
		role, err := cache.GetOrLoad(t.Context(), membership{Org: 2, User: 1}, newConstantLoadFunc("guest"))
		require.NoError(t, err)
		assert.Equal(t, "guest", role)
	})
}

func TestTypesWithSameFieldsAreCachedSeparately(t *testing.T) {
	t.Parallel()
	type (
		user struct{ Name string }
		team struct{ Name string }
	)
	runInBubbleWithRedis(t, func(t *testing.T, _ *database, base rowConfig) {
		users, teams := openCache(t, convertConfig[int, user](base)), openCache(t, convertConfig[int, team](base))
		for range 2 {
			u, err := users.GetOrLoad(t.Context(), 1, newConstantLoadFunc(user{"ann"}))
			require.NoError(t, err)
			assert.Equal(t, user{"ann"}, u)
			g, err := teams.GetOrLoad(t.Context(), 1, newConstantLoadFunc(team{"ops"}))
			require.NoError(t, err)
			assert.Equal(t, team{"ops"}, g)
		}

		require.ErrorIs(t, extractError(users.GetOrLoad(t.Context(), 2, func(context.Context) (user, error) { return user{}, errNoRow })), errNoRow)
		assert.NoError(t, extractError(teams.GetOrLoad(t.Context(), 2, newConstantLoadFunc(team{"dev"}))), "the negative entry of one type does not apply to the other")
	})
}

func TestSaveStoresNothingUnderAZeroKey(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cfg.Write = levee.WriteThrough(func(ctx context.Context, _ int, r row) (row, error) { return db.put(ctx, 707, r) }, nil)
		cache := openCache(t, cfg)
		saved, err := cache.Save(t.Context(), 0, row{})
		require.NoError(t, err)
		assert.Equal(t, 707, saved.ID)
		assert.ErrorIs(t, getError(t, cache, 0), errNoRow)
	})
}

func TestRowWhoseKeyIsZeroIsStillCached(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, _ *database, cfg rowConfig) {
		cache := openCache(t, cfg)
		for expected := 1; expected <= 2; expected++ {
			mustSaveRow(t, cache, 0)
			assert.Equal(t, expected, getVersion(t, cache, 0))
			assert.True(t, isCached(t, cache, 0))
		}
	})
}
