package e2e

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/leveetest"
	"github.com/levee-cache/levee/loader"
)

// In these tests the secondary key of a row is its name, which is its first label.

type nameIndex = levee.Index[string, int, row]

func newNamedRow(name string) row { return row{Labels: []string{name}} }

func getRowName(r row) string {
	if len(r.Labels) == 0 {
		return ""
	}
	return r.Labels[0]
}

// rename changes the name of a row externally, without invalidating the cache.
func (db *database) rename(id int, name string) {
	_ = db.save(context.Background(), id, newNamedRow(name))
}

// loadByName counts as a query, and runs the afterRead hook with no ids.
func (db *database) loadByName(ctx context.Context, name string) (int, row, error) {
	db.mu.Lock()
	rows := slices.Collect(maps.Values(db.rows))
	db.mu.Unlock()
	if _, err := db.loadMany(ctx, nil); err != nil {
		return 0, row{}, err
	}
	for _, r := range rows {
		if getRowName(r) == name {
			return r.ID, r, nil
		}
	}
	return 0, row{}, errNoRow
}

func (db *database) newIndexConfig() levee.IndexConfig[string, int, row] {
	return levee.IndexConfig[string, int, row]{Name: "name", Of: getRowName, Load: db.loadByName}
}

func newNameIndex(t testing.TB, cache *rowCache, db *database) *nameIndex {
	t.Helper()
	index, err := levee.NewIndex(cache, db.newIndexConfig())
	require.NoError(t, err)
	return index
}

// lookupID returns the id of the row that has name, or 0 if there is none.
func lookupID(ctx context.Context, t testing.TB, index *nameIndex, name string) int {
	t.Helper()
	r, err := index.Get(ctx, name)
	if err != nil {
		require.ErrorIs(t, err, levee.ErrNotFound)
		require.ErrorIs(t, err, errNoRow)
	}
	return r.ID
}

// warmName looks up name until both its index entry and its row are cached.
func warmName(ctx context.Context, t testing.TB, index *nameIndex, name string) {
	t.Helper()
	for range 3 {
		lookupID(ctx, t, index, name)
	}
}

func TestIndexLookupsAreCached(t *testing.T) {
	t.Parallel()
	forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
		db.rename(1, "ann")
		cache := openCache(t, cfg)
		index := newNameIndex(t, cache, db)
		// The first lookup had no lease on the primary key, so only the second can store the record.
		for i, expected := range []int64{1, 2, 2, 2} {
			assert.Equal(t, 1, lookupID(t.Context(), t, index, "ann"))
			assert.Equal(t, expected, db.callCount.Load(), "queries after lookup %d", i+1)
			assert.Equal(t, i > 0, isCached(t, cache, 1))
		}
		for range 3 {
			assert.Zero(t, lookupID(t.Context(), t, index, "nobody"))
		}
		assert.EqualValues(t, 3, db.callCount.Load(), "the negative entry is cached")
	})
}

func TestIndexIsConsistentAfterEveryWriteMethod(t *testing.T) {
	t.Parallel()
	type rename func(ctx context.Context, cache *rowCache, db *database, id int, name string) error
	renameExternally := func(invalidate func(context.Context, *rowCache, int) error) rename {
		return func(ctx context.Context, cache *rowCache, db *database, id int, name string) error {
			db.rename(id, name)
			return invalidate(ctx, cache, id)
		}
	}
	save := func(ctx context.Context, cache *rowCache, _ *database, id int, name string) error {
		return extractError(cache.Save(ctx, id, newNamedRow(name)))
	}
	renames := map[string]rename{
		"WriteThrough": save,
		"CacheAside":   save,
		"Invalidate":   renameExternally(func(ctx context.Context, cache *rowCache, id int) error { return cache.Invalidate(ctx, id) }),
		"Clear":        renameExternally(func(ctx context.Context, cache *rowCache, _ int) error { return cache.Clear(ctx) }),
		"InvalidateTags": renameExternally(func(ctx context.Context, cache *rowCache, id int) error {
			return cache.InvalidateTags(ctx, fmt.Sprint("row:", id))
		}),
	}
	for name, rename := range maps.Clone(renames) {
		renames[name+" in Tx"] = func(ctx context.Context, cache *rowCache, db *database, id int, name string) error {
			return levee.Tx(ctx, func(ctx context.Context) error { return rename(ctx, cache, db, id, name) })
		}
	}
	runEachInBubble(t, renames, func(t *testing.T, rename rename, db *database, cfg rowConfig) {
		if strings.Contains(t.Name(), "CacheAside") {
			cfg.Write = levee.CacheAside(db.save, db.remove)
		}
		if strings.Contains(t.Name(), "Tags") {
			withTags()(&cfg)
		}
		db.rename(1, "ann")
		ctx, writer := t.Context(), openCache(t, cfg)
		indexes := []*nameIndex{newNameIndex(t, writer, db)}
		if cfg.Redis != nil {
			indexes = append(indexes, newNameIndex(t, openCache(t, cfg), db))
		}
		assertRowIDs := func(expected map[string]int) {
			t.Helper()
			synctest.Wait()
			for _, index := range indexes {
				for name, id := range expected {
					assert.Equal(t, id, lookupID(ctx, t, index, name), name)
					warmName(ctx, t, index, name)
				}
			}
		}
		assertRowIDs(map[string]int{"ann": 1, "bob": 0})
		require.NoError(t, rename(ctx, writer, db, 1, "bob"))
		assertRowIDs(map[string]int{"ann": 0, "bob": 1})
		require.NoError(t, rename(ctx, writer, db, 2, "ann"))
		assertRowIDs(map[string]int{"ann": 2, "bob": 1})
		require.NoError(t, writer.Destroy(ctx, 1))
		assertRowIDs(map[string]int{"ann": 2, "bob": 0})
		require.NoError(t, extractError(writer.Create(ctx, func(ctx context.Context) (int, row, error) {
			r, err := db.put(ctx, 707, newNamedRow("bob"))
			return 707, r, err
		})))
		assertRowIDs(map[string]int{"ann": 2, "bob": 707})
	})
}

func TestIndexIsConsistentAfterSet(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withoutWrite)
		index := newNameIndex(t, cache, db)
		warmName(t.Context(), t, index, "ann")
		saved, _ := db.put(t.Context(), 1, newNamedRow("ann"))
		require.NoError(t, cache.Set(t.Context(), 1, saved))
		assert.Equal(t, 1, lookupID(t.Context(), t, index, "ann"))
	})
}

func TestIndexIsConsistentWhenDatabaseChangesSecondaryKey(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cfg.Write = levee.CacheAside(func(ctx context.Context, id int, r row) error {
			return db.save(ctx, id, newNamedRow(strings.ToLower(getRowName(r))))
		}, nil)
		cache := openCache(t, cfg)
		index := newNameIndex(t, cache, db)
		warmName(t.Context(), t, index, "ann")
		require.NoError(t, extractError(cache.Save(t.Context(), 1, newNamedRow("ANN"))))
		assert.Equal(t, 1, lookupID(t.Context(), t, index, "ann"))
	})
}

func TestSupersededIndexLoadIsNotStored(t *testing.T) {
	t.Parallel()
	for name, before := range map[string]string{"not found": "other", "record": "ann"} {
		t.Run(name, func(t *testing.T) {
			forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
				db.rename(1, before)
				cache := openCache(t, cfg)
				index, loadBarrier := newNameIndex(t, cache, db), db.blockNextRead(t)
				early := make(chan error)
				go func() { early <- extractError(index.Get(t.Context(), "ann")) }()
				loadBarrier.waitUntilBlocked()
				db.rename(1, "bob")
				db.rename(2, "ann")
				require.NoError(t, cache.Invalidate(t.Context(), 1, 2))
				loadBarrier.release()
				_ = receive(t, early)
				assert.Equal(t, 2, lookupID(t.Context(), t, index, "ann"))
				assert.Equal(t, 3, getVersion(t, cache, 1))
			})
		})
	}
}

func TestIndexDoubleDeleteRepairsInvalidationBeforeCommit(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, map[string]rowInvalidation{
		"Invalidate": rowInvalidations["Invalidate"],
		"Clear":      rowInvalidations["Clear"],
		"Save": func(ctx context.Context, cache *rowCache) error {
			return extractError(cache.Save(ctx, 1, newNamedRow("ann")))
		},
	}, func(t *testing.T, invalidate rowInvalidation, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withUncommittedWrites)
		index := newNameIndex(t, cache, db)
		require.NoError(t, invalidate(t.Context(), cache))
		warmName(t.Context(), t, index, "ann")
		db.rename(1, "ann")
		time.Sleep(doubleDeleteDelay + time.Millisecond)
		assert.Equal(t, 1, lookupID(t.Context(), t, index, "ann"))
	})
}

func TestIndexUnderTx(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg)
		index := newNameIndex(t, cache, db)
		warmName(t.Context(), t, index, "ann")
		require.NoError(t, levee.Tx(t.Context(), func(ctx context.Context) error {
			db.rename(1, "ann")
			assert.Equal(t, 1, lookupID(ctx, t, index, "ann"), "a read inside Tx calls the loader")
			db.rename(1, "rolled back")

			require.NoError(t, cache.Invalidate(ctx, 2))
			warmName(t.Context(), t, index, "bob")
			db.rename(2, "bob") // the commit
			return nil
		}))
		assert.Zero(t, lookupID(t.Context(), t, index, "ann"))
		assert.Equal(t, 2, lookupID(t.Context(), t, index, "bob"))
	})
}

func TestIndexLoadsPassThroughCacheGuards(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		db.rename(1, "ann")
		db.delayReads(10 * time.Millisecond)
		index := newNameIndex(t, openCache(t, cfg, withGuards(guard.RateLimit(0.1, 1), guard.Validate(func(int) error { return nil }))), db)
		var readers sync.WaitGroup
		for range 20 {
			readers.Go(func() { assert.ErrorIs(t, extractError(index.Get(t.Context(), "nobody")), errNoRow) })
		}
		readers.Wait()
		assert.EqualValues(t, 1, db.callCount.Load())
		assert.ErrorIs(t, extractError(index.Get(t.Context(), "ann")), levee.ErrOverloaded)
	})
}

func TestIndexCallersShareQueryAndGetCopies(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		db.rename(1, "ann")
		db.delayReads(10 * time.Millisecond)
		index, rows := newNameIndex(t, openCache(t, cfg), db), make([]row, 20)
		var readers sync.WaitGroup
		for i := range rows {
			readers.Go(func() { rows[i], _ = index.Get(t.Context(), "ann") })
		}
		readers.Wait()
		assert.LessOrEqual(t, db.callCount.Load(), int64(2))
		for _, r := range rows {
			require.Equal(t, "ann", getRowName(r))
			r.Labels[0] = "changed"
		}
	})
}

func TestIndexIsIsolatedByScope(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, _ *database, cfg rowConfig) {
		tables := map[string]*database{"a": newDatabase(2), "b": newDatabase(2), "c": newDatabase(2)}
		tables["a"].rename(1, "ann")
		tables["b"].rename(2, "ann")
		cfg.Scope = tenantScope
		cfg.Read = levee.ReadThrough(loader.Func(func(ctx context.Context, id int) (row, error) { return tables[tenantFromContext(ctx)].loadOne(ctx, id) }))
		index, err := levee.NewIndex(openCache(t, cfg), levee.IndexConfig[string, int, row]{
			Name: "name", Of: getRowName,
			Load: func(ctx context.Context, name string) (int, row, error) {
				return tables[tenantFromContext(ctx)].loadByName(ctx, name)
			},
		})
		require.NoError(t, err)
		for range 3 {
			for tenant, expected := range map[string]int{"a": 1, "b": 2, "c": 0} {
				assert.Equal(t, expected, lookupID(contextWithTenant(t.Context(), tenant), t, index, "ann"))
			}
		}
		assert.ErrorIs(t, extractError(index.Get(t.Context(), "ann")), levee.ErrInvalidKey)
	})
}

func TestIndexComparesKeyStrings(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		db.rename(1, "ann")
		indexCfg := db.newIndexConfig()
		indexCfg.Key = strings.ToLower
		indexCfg.Load = func(ctx context.Context, name string) (int, row, error) {
			return db.loadByName(ctx, strings.ToLower(name))
		}
		index, err := levee.NewIndex(openCache(t, cfg), indexCfg)
		require.NoError(t, err)
		for _, name := range []string{"Ann", "ANN", "ann", "aNN"} {
			assert.Equal(t, 1, lookupID(t.Context(), t, index, name))
		}
		assert.EqualValues(t, 2, db.callCount.Load())
	})
}

func TestIndexIsServedByTheLocalTier(t *testing.T) {
	t.Parallel()
	runInBubbleWithRedis(t, func(t *testing.T, db *database, cfg rowConfig) {
		db.rename(1, "ann")
		meter := addCommandMeter(cfg.Redis)
		index := newNameIndex(t, openCache(t, cfg, withLocalRows), db)
		time.Sleep(time.Second)
		warmName(t.Context(), t, index, "ann")
		synctest.Wait()
		before := meter.commands.Load()
		assert.Equal(t, 1, lookupID(t.Context(), t, index, "ann"))
		assert.Equal(t, before, meter.commands.Load())
	})
}

func TestIndexOfACacheWithNoLoader(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		db.rename(1, "ann")
		cfg.Read = nil
		index := newNameIndex(t, openCache(t, cfg), db)
		for range 3 {
			assert.Equal(t, 1, lookupID(t.Context(), t, index, "ann"))
		}
	})
}

func TestIndexDuringOutageAndAfterClose(t *testing.T) {
	t.Parallel()
	db := newDatabase(1)
	cache, server := leveetest.New(t, db.newConfig(nil))
	index := newNameIndex(t, cache, db)
	warmName(t.Context(), t, index, "ann")
	server.Stop()
	require.NoError(t, extractError(cache.Save(t.Context(), 1, newNamedRow("ann"))))
	assert.Equal(t, 1, lookupID(t.Context(), t, index, "ann"))
	server.Start()
	assert.Equal(t, 1, lookupID(t.Context(), t, index, "ann"))

	require.NoError(t, cache.Close(t.Context()))
	assert.ErrorIs(t, extractError(index.Get(t.Context(), "ann")), levee.ErrClosed)
}

func TestNewIndexErrorNamesInvalidField(t *testing.T) {
	t.Parallel()
	db, client := newDatabase(1), leveetest.NewRedis(t).Client()
	cache := openCache(t, db.newConfig(client))
	type indexConfig = levee.IndexConfig[string, int, row]
	for _, c := range []struct {
		field string
		edit  func(*indexConfig)
	}{
		{"Name", func(cfg *indexConfig) { cfg.Name = "" }},
		{"Name", func(cfg *indexConfig) { cfg.Name = "a:b" }},
		{"Of", func(cfg *indexConfig) { cfg.Of = nil }},
		{"Load", func(cfg *indexConfig) { cfg.Load = nil }},
	} {
		cfg := db.newIndexConfig()
		c.edit(&cfg)
		assert.ErrorContains(t, extractError(levee.NewIndex(cache, cfg)), "IndexConfig."+c.field)
	}

	_, err := levee.NewIndex(openCache(t, newFakeTable().newConfig(client, flushOnDrain)), levee.IndexConfig[string, int, string]{
		Name: "text", Of: strings.Clone, Load: func(context.Context, string) (int, string, error) { return 0, "", errNoRow },
	})
	assert.ErrorContains(t, err, "WriteBehind")
}
