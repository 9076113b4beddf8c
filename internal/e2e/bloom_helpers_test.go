package e2e

import (
	"context"
	"iter"
	"maps"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/guard"
)

const (
	bloomLiveKey    = "levee-bloom:{row}:live"
	bloomStagingKey = "levee-bloom:{row}:draft"
	bloomAddLogKey  = "levee-bloom:{row}:recent"

	// bloomMissingID is an id that no test creates.
	bloomMissingID = -1
)

// A bloomTable is a database whose keys can be scanned.
type bloomTable struct {
	*database
	scanCount atomic.Int64
	// afterScan, if set, runs after the last key is yielded, before the scan ends.
	afterScan atomic.Pointer[func(context.Context) error]
}

func newBloomTable(n int) *bloomTable { return &bloomTable{database: newDatabase(n)} }

func (db *bloomTable) onScan(hook func(context.Context) error) { db.afterScan.Store(&hook) }

func (db *bloomTable) scanKeys(ctx context.Context) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		db.scanCount.Add(1)
		db.mu.Lock()
		ids := slices.Collect(maps.Keys(db.rows))
		db.mu.Unlock()
		for _, id := range ids {
			if !yield(id, nil) {
				return
			}
		}
		if hook := db.afterScan.Load(); hook != nil && *hook != nil {
			if err := (*hook)(ctx); err != nil {
				yield(0, err)
			}
		}
	}
}

// blockNextScan blocks the next scan after it has yielded its keys.
func (db *bloomTable) blockNextScan(t *testing.T) *barrier {
	b := newBarrier(t)
	db.onScan(func(context.Context) error {
		b.blockFirst()
		return nil
	})
	return b
}

// newConfig returns a configuration whose filter is too sparse for false positives.
func (db *bloomTable) newConfig(client redis.UniversalClient, edits ...func(*guard.BloomConfig[int])) rowConfig {
	bloom := guard.BloomConfig[int]{Capacity: 1000, FalsePositiveRate: 1e-7, Keys: db.scanKeys}
	for _, edit := range edits {
		edit(&bloom)
	}
	cfg := db.database.newConfig(client)
	cfg.LoadTimeout, cfg.Guards = testTimeout, []guard.Guard{guard.Bloom(bloom)}
	return cfg
}

func openBloom(t testing.TB, cfg rowConfig, edits ...func(*rowConfig)) *rowCache {
	t.Helper()
	cache := openCache(t, cfg, edits...)
	require.NoError(t, receive(t, runAsync(t, cache.WaitBloom)))
	return cache
}

// runAsync calls method in a goroutine and returns a channel for its error.
func runAsync(t testing.TB, method func(context.Context) error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- method(t.Context()) }()
	return done
}

func rebuildBloom(t testing.TB, cache *rowCache) {
	t.Helper()
	require.NoError(t, receive(t, runAsync(t, cache.RebuildBloom)))
}

// bloomRejects reads id and reports whether the filter rejected it.
func bloomRejects(t testing.TB, cache *rowCache, id int) bool {
	t.Helper()
	before := cache.Stats().Bloom.Rejections
	if _, err := cache.Get(t.Context(), id); err != nil {
		assert.ErrorIs(t, err, errNoRow)
	}
	return cache.Stats().Bloom.Rejections > before
}

// assertBloomPasses asserts that the filter admits id. It first deletes the cache
// entry, because a hit skips the filter.
func assertBloomPasses(t testing.TB, client redis.UniversalClient, cache *rowCache, id int) {
	t.Helper()
	require.NoError(t, client.Del(t.Context(), rowEntryKey(id)).Err())
	_, err := cache.Get(t.Context(), id)
	assert.NoError(t, err, "row %d exists", id)
}

// consecutiveIDs returns the n ids that start at first.
func consecutiveIDs(first, n int) []int {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = first + i
	}
	return ids
}
