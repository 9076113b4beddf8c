package e2e

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
)

// Caches on one client share round trips, in which each must use only its own filter.
func TestBloomFiltersOnSharedClientAreIsolated(t *testing.T) {
	t.Parallel()
	const rows = 100
	client := testenv.StartRedis(t).Client()
	var caches []*rowCache
	for _, name := range []string{"first", "second"} {
		caches = append(caches, openBloom(t, newBloomTable(0).newConfig(client), withName(name)))
	}
	forEachRow := func(use func(cache *rowCache, id int) error) {
		var callers sync.WaitGroup
		for id := range rows {
			callers.Go(func() { assert.NoError(t, use(caches[id%2], id), "row %d", id) })
		}
		callers.Wait()
	}
	forEachRow(func(cache *rowCache, id int) error { return extractError(cache.Save(t.Context(), id, row{})) })

	// A cache hit would skip the filter.
	entries := client.Keys(t.Context(), "levee:*").Val()
	require.NoError(t, client.Del(t.Context(), entries...).Err())
	forEachRow(func(cache *rowCache, id int) error { return extractError(cache.Get(t.Context(), id)) })
}

func TestNewRejectsBloomOnKvrocks(t *testing.T) {
	t.Parallel()
	client := testenv.StartKvrocks(t).Client()
	_, err := levee.New(newBloomTable(100).newConfig(client))
	require.ErrorContains(t, err, "guard.Bloom")
	assert.ErrorContains(t, err, "BITOP")
}
