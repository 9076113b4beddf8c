package e2e

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/loader"
)

// The rows of the model are assigned round-robin to each cache and, with Scope, each
// tenant. Different rows therefore share a key, and a read from the wrong cache or
// scope returns a wrong ID.

// rowsPerKey returns the number of rows that share each key.
func (h *historyRun) rowsPerKey() int {
	if h.Scope {
		return 2 * h.Caches
	}
	return h.Caches
}

// resolveRow returns the context, cache and key through which p accesses row id.
func (h *historyRun) resolveRow(p *historyProcess, id int) (ctx context.Context, cache historyCache, key int) {
	index := id % h.rowsPerKey()
	return contextWithTenant(context.Background(), strconv.Itoa(index/h.Caches)), p.caches[index%h.Caches], id / h.rowsPerKey()
}

// rowID is the inverse of resolveRow.
func (h *historyRun) rowID(ctx context.Context, cache, key int) int {
	tenant, _ := strconv.Atoi(tenantFromContext(ctx)) // without Scope, a load has no tenant
	return key*h.rowsPerKey() + tenant*h.Caches + cache
}

// historyCommitKey is the context key of the *historyWrite in which a write strategy
// records its commit.
type historyCommitKey struct{}

func historyTag(key int) string { return strconv.Itoa(key % 50) }

// openCache opens the nth cache of a process.
func (h *historyRun) openCache(client redis.UniversalClient, n int, local bool) historyCache {
	cfg := rowConfig{
		Name: "row" + strings.Repeat("s", n), Redis: client, TTL: h.TTL, NotFound: errNoRow, RedisTimeout: testTimeout, StrictWrites: true,
		Read: h.newReadStrategy(n), Write: h.newWriteStrategy(n), Guards: h.newGuards(), Logger: slog.New(slog.DiscardHandler),
	}
	if h.Tags {
		cfg.Tags = func(key int, _ row) []string { return []string{historyTag(key)} }
	}
	if h.Scope {
		cfg.Scope = tenantScope
	}
	if local {
		cfg.Local.MaxEntries = historyRowCount * 3 / 4 / h.Caches
	}
	if h.Faulty {
		cfg.RedisTimeout = 100 * time.Millisecond
	}
	cache := historyCache{rowCache: openCache(h.t, cfg)}
	if h.Index {
		var err error
		cache.index, err = levee.NewIndex(cache.rowCache, levee.IndexConfig[int, int, row]{
			Name: "name", Of: historySecondaryKey,
			Load: func(ctx context.Context, secondaryKey int) (int, row, error) {
				r, err := h.model.loadBySecondaryKey(ctx, secondaryKey)
				return r.ID / h.rowsPerKey(), r, err
			},
		})
		require.NoError(h.t, err)
	}
	return cache
}

func (h *historyRun) newReadStrategy(cache int) levee.ReadStrategy[int, row] {
	source := loader.Func(func(ctx context.Context, key int) (row, error) {
		return h.model.loadOne(ctx, h.rowID(ctx, cache, key))
	})
	if h.Batch {
		source = loader.Rows(func(ctx context.Context, keys []int) ([]row, error) {
			var ids []int
			for _, key := range keys {
				ids = append(ids, h.rowID(ctx, cache, key))
			}
			rows, err := h.model.loadMany(ctx, ids)
			return slices.Collect(maps.Values(rows)), err
		}, func(r row) int { return r.ID / h.rowsPerKey() })
	}
	if h.RefreshAhead {
		return levee.RefreshAhead(source, 0.5)
	}
	return levee.ReadThrough(source)
}

func (h *historyRun) newWriteStrategy(cache int) levee.WriteStrategy[int, row] {
	commit := func(ctx context.Context, key int, deleted bool) row {
		w := h.model.commit(h.rowID(ctx, cache, key), deleted)
		*ctx.Value(historyCommitKey{}).(*historyWrite) = w
		return row{ID: w.id, Version: w.version}
	}
	remove := func(ctx context.Context, key int) error {
		commit(ctx, key, true)
		return nil
	}
	if h.WriteThrough {
		return levee.WriteThrough(func(ctx context.Context, key int, _ row) (row, error) { return commit(ctx, key, false), nil }, remove)
	}
	return levee.CacheAside(func(ctx context.Context, key int, _ row) error {
		commit(ctx, key, false)
		return nil
	}, remove)
}

func (h *historyRun) newGuards() (guards []guard.Guard) {
	if h.LogicalExpiry {
		guards = append(guards, guard.LogicalExpiry(time.Minute))
	}
	if h.StaleIfError {
		guards = append(guards, guard.StaleIfError(time.Minute))
	}
	if h.NoDoubleDelete {
		guards = append(guards, guard.DoubleDelete(guard.Off))
	}
	if h.Faulty {
		// Faults leave orphaned leases, and waiting for them to expire tests nothing.
		guards = append(guards, guard.Lock(20*time.Millisecond))
	}
	return guards
}
