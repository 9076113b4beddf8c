//go:build !race

package e2e

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/testenv"
)

// Allocation counts are process-wide, so they include those of go-redis.
func TestAllocations(t *testing.T) {
	server, db := testenv.StartRedis(t), newDatabase(10_000)
	db.rows[1] = row{Labels: []string{"a", "b"}}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ids, next := intRange(1, 100), 1000
	get := func(id int) func(*rowCache) {
		return func(c *rowCache) { _, _ = c.Get(ctx, id) }
	}
	local, shared := withLocal(levee.Local{MaxEntries: 100}), withLocal(levee.Local{MaxEntries: 100, Shared: true})
	for _, tc := range []struct {
		name           string
		maxAllocations float64
		edit           func(*rowConfig)
		call           func(*rowCache)
	}{
		{"local hit, Shared", 0, shared, get(1)},
		{"local hit, one slice copied", 1, local, get(1)},
		{"local negative entry", 0, local, get(-1)},
		{"Redis hit", 18, withGuards(guard.Validate(func(int) error { return nil })), get(1)},
		{"GetMany of 100", 350, withBatches(db), func(c *rowCache) { _, _ = c.GetMany(ctx, ids) }},
		{"miss", 150, withoutWrite, func(c *rowCache) { next++; _, _ = c.Get(ctx, next) }},
		{"Invalidate", 50, withoutWrite, func(c *rowCache) { _ = c.Invalidate(ctx, 2) }},
	} {
		cache := openCache(t, db.newConfig(server.Client()), tc.edit)
		tc.call(cache)
		count := testing.AllocsPerRun(500, func() { tc.call(cache) })
		t.Log(tc.name, count)
		assert.LessOrEqual(t, count, tc.maxAllocations, tc.name)
		require.NoError(t, cache.Close(ctx))
	}
}

func TestAllocationsOfLocalHitWithoutDeepCopy(t *testing.T) {
	type card struct {
		ID   int
		Name string
	}
	cfg := newValueConfig[card](nil)
	cfg.Local.MaxEntries = 10
	cache, ctx := openCache(t, cfg), t.Context()
	require.NoError(t, cache.Set(ctx, "k", card{1, "Ada"}))
	assert.Zero(t, testing.AllocsPerRun(1000, func() { _, _ = cache.Get(ctx, "k") }))
	assert.EqualValues(t, 1000, cache.Stats().LocalHits)
}
