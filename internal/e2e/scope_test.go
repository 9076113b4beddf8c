package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/leveetest"
	"github.com/levee-cache/levee/loader"
)

type tenantKey struct{}

var tenantScope = levee.Scope{Of: tenantFromContext, With: contextWithTenant}

func tenantFromContext(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

func contextWithTenant(ctx context.Context, tenant string) context.Context {
	return context.WithValue(ctx, tenantKey{}, tenant)
}

// specialCharTenants collide unless the scope is escaped in keys, patterns and hash tags.
var specialCharTenants = []string{
	"a", "A", "a:", "a:1", ":a", "a:a", "ab", "*", "a*", "?", "[a]", `\`, `\a`, "%61", "%3A", ":", "{a}", "}", "{}", "@a", "a@", "1:a", " ", "a\x00", "\n", "\xff", "租户",
}

func loadTenantRow(ctx context.Context, key string) (string, error) {
	return fmt.Sprintf("%q of %q", key, tenantFromContext(ctx)), nil
}

// newTenantConfig configures a scoped cache whose tags equal its keys.
func newTenantConfig(base rowConfig) levee.Config[string, string] {
	cfg := convertConfig[string, string](base)
	cfg.Scope, cfg.Read = tenantScope, levee.ReadThrough(loader.Func(loadTenantRow))
	cfg.Tags = func(key, _ string) []string { return []string{key} }
	return cfg
}

func TestScopesHaveSeparateEntries(t *testing.T) {
	t.Parallel()
	for name, read := range readMethods[string, string]() {
		t.Run(name, func(t *testing.T) {
			forEachStore(t, func(t *testing.T, _ *database, base rowConfig) {
				cfg, keys := newTenantConfig(base), []string{"1", ":1", "1:1", "a:1", ""}
				cfg.Tags, cfg.Local.MaxEntries = nil, 1000
				cache := openCache(t, cfg)
				for range 2 {
					for _, tenant := range specialCharTenants {
						for _, key := range keys {
							actual, err := read(contextWithTenant(t.Context(), tenant), cache, key, loadTenantRow)
							require.NoError(t, err)
							require.Equal(t, fmt.Sprintf("%q of %q", key, tenant), actual)
						}
					}
				}
				assert.EqualValues(t, len(specialCharTenants)*len(keys), cache.Stats().Loads)
			})
		})
	}
}

func TestInvalidationsAreIsolatedByScope(t *testing.T) {
	t.Parallel()
	invalidations := maps.Clone(stringInvalidations)
	invalidations["Clear"] = func(cache *stringCache, ctx context.Context, _ ...string) error { return cache.Clear(ctx) }
	for name, invalidate := range invalidations {
		run := func(t *testing.T, cfg levee.Config[string, string]) {
			cache := openCache(t, cfg)
			for _, tenant := range specialCharTenants {
				mustGet(contextWithTenant(t.Context(), tenant), t, cache, "1")
			}
			for i, tenant := range specialCharTenants {
				ctx := contextWithTenant(t.Context(), tenant)
				require.True(t, hasCachedValue(ctx, t, cache, "1"), "%q was invalidated by an earlier tenant", tenant)
				if i%2 == 0 {
					require.NoError(t, invalidate(cache, ctx, "1"))
				} else {
					require.NoError(t, levee.Tx(ctx, func(ctx context.Context) error { return invalidate(cache, ctx, "1") }))
				}
				require.False(t, hasCachedValue(ctx, t, cache, "1"), "%q", tenant)
			}
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			t.Run("real Redis", func(t *testing.T) { run(t, newTenantConfig(newDatabase(0).newConfig(testenv.StartRedis(t).Client()))) })
			runInBubble(t, func(t *testing.T, _ *database, base rowConfig) { run(t, newTenantConfig(base)) })
		})
	}
}

func TestDoubleDeleteAndNegativeEntriesAreIsolatedByScope(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, rowInvalidations, func(t *testing.T, invalidate rowInvalidation, db *database, cfg rowConfig) {
		cfg.Scope = tenantScope
		cache, ann, bob := openCache(t, cfg, withUncommittedWrites), contextWithTenant(t.Context(), "ann"), contextWithTenant(t.Context(), "bob")
		require.ErrorIs(t, extractError(cache.Get(bob, 404)), errNoRow)
		require.NoError(t, invalidate(ann, cache))
		mustGet(ann, t, cache, 1)
		mustGet(bob, t, cache, 1)
		time.Sleep(doubleDeleteDelay + time.Millisecond)
		assert.False(t, hasCachedValue(ann, t, cache, 1))
		assert.True(t, hasCachedValue(bob, t, cache, 1))
		require.ErrorIs(t, extractError(cache.Get(bob, 404)), errNoRow)
		assert.EqualValues(t, 3, db.callCount.Load())
	})
}

func TestClearAllClearsEveryScope(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, _ *database, base rowConfig) {
		cfg := newTenantConfig(base)
		cache := openCache(t, cfg)
		reader := openSecondInstance(t, cache, cfg)
		cfg.Name += "s"
		unrelatedCache := openCache(t, cfg)
		for _, tenant := range specialCharTenants {
			mustGet(contextWithTenant(t.Context(), tenant), t, reader, "1")
		}
		mustGet(contextWithTenant(t.Context(), "a"), t, unrelatedCache, "1")
		require.NoError(t, cache.ClearAll(t.Context()))
		synctest.Wait()
		for _, tenant := range specialCharTenants {
			assert.False(t, hasCachedValue(contextWithTenant(t.Context(), tenant), t, reader, "1"), "%q", tenant)
		}
		assert.True(t, hasCachedValue(contextWithTenant(t.Context(), "a"), t, unrelatedCache, "1"))

		mustGet(contextWithTenant(t.Context(), "a"), t, reader, "1")
		time.Sleep(doubleDeleteDelay + time.Millisecond)
		assert.False(t, hasCachedValue(contextWithTenant(t.Context(), "a"), t, reader, "1"), "the double delete also applies to every scope")
	})
}

func TestScopesShareNoLoadOrBatch(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, _ *database, cfg rowConfig) {
		cfg.Scope = tenantScope
		cfg.Read = levee.ReadThrough(loader.Batch(func(ctx context.Context, ids []int) (map[int]row, error) {
			assert.Nil(t, ctx.Value(userKey{}), "a load gets the scope, and none of the caller's other values")
			time.Sleep(10 * time.Millisecond)
			rows := map[int]row{}
			for _, id := range ids {
				rows[id] = row{ID: id, Labels: []string{tenantFromContext(ctx)}}
			}
			return rows, nil
		}))
		cache, tenants := openCache(t, cfg), []string{"ann", "bob", "cy"}
		const keys = 100
		var readers sync.WaitGroup
		for id := range keys {
			for _, tenant := range tenants {
				readers.Go(func() {
					actual, err := cache.Get(contextWithTenant(newPooledRequest(t.Context(), "someone"), tenant), id)
					assert.NoError(t, err)
					assert.Equal(t, row{ID: id, Labels: []string{tenant}}, actual)
				})
			}
		}
		readers.Wait()
		assert.Less(t, cache.Stats().Loads, uint64(len(tenants)*keys/2), "misses of one scope share batches")
	})
}

func TestRefreshKeepsItsScope(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, _ *database, base rowConfig) {
		cfg := newTenantConfig(base)
		cfg.TTL = time.Minute
		cfg.Read = levee.RefreshAhead(loader.Func(func(ctx context.Context, key string) (string, error) {
			time.Sleep(time.Second)
			return loadTenantRow(ctx, key)
		}), 0.05)
		cache, buffer := openCache(t, cfg), requestBuffer("ann")
		expected := mustGet(contextWithTenant(t.Context(), "ann"), t, cache, "1")
		time.Sleep(4 * time.Second)
		mustGet(contextWithTenant(t.Context(), buffer.unsafeString()), t, cache, "1")
		synctest.Wait()
		copy(buffer, "bob")
		time.Sleep(2 * time.Second)
		require.EqualValues(t, 1, cache.Stats().Refreshes)
		assert.Equal(t, expected, mustGet(contextWithTenant(t.Context(), "ann"), t, cache, "1"))
		assert.False(t, hasCachedValue(contextWithTenant(t.Context(), "bob"), t, cache, "1"))
	})
}

func TestWritesAreIsolatedByScope(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, _ *database, cfg rowConfig) {
		cfg.Scope = tenantScope
		ann, bob := contextWithTenant(t.Context(), "ann"), contextWithTenant(t.Context(), "bob")
		cache := openCache(t, cfg)
		require.NoError(t, extractError(cache.Save(ann, 1, row{})))
		assert.True(t, hasCachedValue(ann, t, cache, 1))
		assert.False(t, hasCachedValue(bob, t, cache, 1))

		plain := openCache(t, cfg, withName("plain"), withoutWrite)
		require.NoError(t, plain.Set(ann, 1, row{}))
		touched, err := plain.Touch(bob, 1)
		require.NoError(t, err)
		assert.False(t, touched)

		require.NoError(t, plain.Set(bob, 1, row{}))
		require.NoError(t, levee.Tx(t.Context(), func(ctx context.Context) error {
			return errors.Join(plain.Invalidate(contextWithTenant(ctx, "ann"), 1), plain.Invalidate(contextWithTenant(ctx, "bob"), 1))
		}))
		assert.False(t, hasCachedValue(ann, t, plain, 1) || hasCachedValue(bob, t, plain, 1), "one Tx can span scopes")
	})
}

func TestPendingClearIsIsolatedByScope(t *testing.T) {
	t.Parallel()
	cache, server := leveetest.New(t, newTenantConfig(newDatabase(0).newConfig(nil)))
	ann, bob := contextWithTenant(t.Context(), "ann"), contextWithTenant(t.Context(), "bob")
	mustGet(ann, t, cache, "1")
	mustGet(bob, t, cache, "1")
	server.Stop()
	require.ErrorIs(t, cache.Clear(ann), levee.ErrPending)
	server.Start()
	assert.False(t, hasCachedValue(ann, t, cache, "1"))
	assert.True(t, hasCachedValue(bob, t, cache, "1"))
}

func TestEmptyScopeIsRejected(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cfg.Scope = tenantScope
		cache, ctx := openCache(t, cfg, withTags("all")), t.Context()
		for name, method := range cacheMethods(ctx, cache) {
			assert.ErrorIs(t, method(1), levee.ErrInvalidKey, name)
		}
		assert.ErrorIs(t, extractError(cache.Get(levee.Bypass(ctx), 1)), levee.ErrInvalidKey)
		assert.ErrorIs(t, extractError(cache.Touch(ctx, 1)), levee.ErrInvalidKey)
		assert.ErrorIs(t, extractError(cache.Inspect(ctx, 1)), levee.ErrInvalidKey)
		assert.ErrorIs(t, extractError(cache.Create(ctx, db.newInsertFunc(1))), levee.ErrInvalidKey)
		assert.ErrorIs(t, openCache(t, cfg, withoutWrite).Set(ctx, 1, row{}), levee.ErrInvalidKey)
		assert.Zero(t, db.callCount.Load())
		assert.Equal(t, 1, mustGet(contextWithTenant(ctx, "ann"), t, cache, 1).Version, "nothing was written")
	})
}

func TestNewRejectsInvalidScopeConfig(t *testing.T) {
	t.Parallel()
	client := leveetest.NewRedis(t).Client()
	bloom, writeBehind := newBloomTable(1).newConfig(client), newFakeTable().newConfig(client, flushOnDrain)
	bloom.Scope, writeBehind.Scope = tenantScope, tenantScope
	noOf, noWith := newDatabase(1).newConfig(client), newDatabase(1).newConfig(client)
	noOf.Scope.With, noWith.Scope.Of = contextWithTenant, tenantFromContext
	for cause, err := range map[string]error{
		"Bloom":       extractError(levee.New(bloom)),
		"WriteBehind": extractError(levee.New(writeBehind)),
		"Of":          extractError(levee.New(noOf)),
		"With":        extractError(levee.New(noWith)),
	} {
		assert.ErrorContains(t, err, "Scope")
		assert.ErrorContains(t, err, cause)
	}
}
