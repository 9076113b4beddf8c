package e2e

import (
	"context"
	"math"
	"math/rand/v2"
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

// readRepeatedly reads id every 100 ms for the duration d.
func readRepeatedly[V any](t *testing.T, cache *levee.Cache[int, V], id int, d time.Duration) {
	t.Helper()
	for range d / (100 * time.Millisecond) {
		_, _ = cache.Get(t.Context(), id)
		time.Sleep(100 * time.Millisecond)
	}
}

func TestAuditRepairsCountsAndLogsMismatch(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, readMethodsWithout[int, row]("Warm"), func(t *testing.T, read readMethod[int, row], db *database, cfg rowConfig) {
		log := &logBuffer{}
		cfg.Logger = log.logger()
		db.rename(77, "old-secret")
		cache := openCache(t, cfg, withName("accounts"), withGuards(guard.Audit(2)))
		getVersion(t, cache, 77)
		db.mu.Lock()
		db.rows[77] = row{ID: 77, Version: 2, Labels: []string{"new-secret"}}
		db.mu.Unlock()
		for range 30 {
			require.NoError(t, extractError(read(t.Context(), cache, 77, db.loadOne)))
			time.Sleep(100 * time.Millisecond)
		}
		assert.Equal(t, "new-secret", getRowName(mustGet(t.Context(), t, cache, 77)))
		assert.EqualValues(t, 1, cache.Stats().AuditMismatches)
		assert.Equal(t, 1, log.count("Labels"))
		assert.Positive(t, log.count("accounts"))
		assert.Positive(t, log.count("77"))
		assert.Zero(t, log.count("Version"), "Version is unchanged")
		assert.Zero(t, log.count("secret"))
	})
}

func TestAuditDetectsExternalDeleteAndInsert(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withGuards(guard.Audit(2)))
		getVersion(t, cache, 1)
		require.ErrorIs(t, getError(t, cache, 404), errNoRow)
		require.NoError(t, db.remove(t.Context(), 1))
		db.incrementVersion(404)
		readRepeatedly(t, cache, 1, 2*time.Second)
		readRepeatedly(t, cache, 404, 2*time.Second)
		assert.ErrorIs(t, getError(t, cache, 1), errNoRow)
		assert.Equal(t, 1, getVersion(t, cache, 404))
		assert.EqualValues(t, 2, cache.Stats().AuditMismatches)
	})
}

func TestAuditRespectsRate(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		off := openCache(t, cfg, withName("off"))
		readRepeatedly(t, off, 1, 2*time.Second)
		assert.Zero(t, off.Stats().Audits, "auditing is off by default")

		cache := openCache(t, cfg, withGuards(guard.Audit(2)))
		readRepeatedly(t, cache, 1, 5*time.Second)
		stats := cache.Stats()
		assert.InDelta(t, 9, stats.Audits, 2)
		assert.Equal(t, 1+stats.Audits, stats.Loads)
		assert.Zero(t, stats.AuditMismatches)

		time.Sleep(5 * time.Second)
		assert.Equal(t, stats.Loads, cache.Stats().Loads, "only hits trigger audits")
	})
}

func TestAuditRespectsGuardsAndIgnoresLoadErrors(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		limited := openCache(t, cfg, withName("limited"), withGuards(guard.Audit(10), guard.RateLimit(0.1, 1)))
		readRepeatedly(t, limited, 1, 2*time.Second)
		assert.EqualValues(t, 1, db.callCount.Load())

		cache := openCache(t, cfg, withGuards(guard.Audit(10)))
		getVersion(t, cache, 1)
		db.failReads(errDatabase)
		readRepeatedly(t, cache, 1, 2*time.Second)
		assert.Equal(t, 1, getVersion(t, cache, 1))
		assert.Zero(t, cache.Stats().AuditMismatches+limited.Stats().AuditMismatches)
	})
}

func TestAuditIgnoresWritesThroughTheCache(t *testing.T) {
	t.Parallel()
	// Each write has 300 ms between its commit and its invalidation.
	commit := func(db *database) {
		db.incrementVersion(1)
		time.Sleep(300 * time.Millisecond)
	}
	type write func(context.Context, *rowCache, *database) error
	writes := map[string]write{
		"Save": func(ctx context.Context, cache *rowCache, _ *database) error {
			return extractError(cache.Save(ctx, 1, row{}))
		},
	}
	for _, name := range []string{"Invalidate", "InvalidateTags", "Clear"} {
		invalidate := rowInvalidations[name]
		writes[name+" after the commit"] = func(ctx context.Context, cache *rowCache, db *database) error {
			commit(db)
			return invalidate(ctx, cache)
		}
		writes[name+" in Tx"] = func(ctx context.Context, cache *rowCache, db *database) error {
			return levee.Tx(ctx, func(ctx context.Context) error {
				defer commit(db)
				return invalidate(ctx, cache)
			})
		}
	}
	runEachInBubble(t, writes, func(t *testing.T, write write, db *database, cfg rowConfig) {
		cfg.Write = levee.CacheAside(func(context.Context, int, row) error { commit(db); return nil }, nil)
		withTags()(&cfg)
		cache := openCache(t, cfg, withGuards(guard.Audit(10)))
		writer := openSecondInstance(t, cache, cfg)
		db.delayReads(20 * time.Millisecond)
		var writing sync.WaitGroup
		writing.Go(func() {
			for _, delay := range []time.Duration{time.Second, 0, 4 * time.Second} {
				time.Sleep(delay)
				assert.NoError(t, write(t.Context(), writer, db))
			}
		})
		readRepeatedly(t, cache, 1, 7*time.Second)
		writing.Wait()
		time.Sleep(5 * time.Second)
		assert.Positive(t, cache.Stats().Audits)
		assert.Zero(t, cache.Stats().AuditMismatches)
	})
}

func TestAuditIgnoresQueuedChanges(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cfg := newFakeTable().newConfig(newBubbleClient(t), flushOnDrain)
		cfg.Guards = []guard.Guard{guard.Audit(10)}
		cache := openCache(t, cfg)
		saveNote(t, cache, 1, "not in the database yet")
		readRepeatedly(t, cache, 1, 5*time.Second)
		assert.Equal(t, "not in the database yet", readNote(t, cache, 1))
		assert.Zero(t, cache.Stats().AuditMismatches)
	})
}

func TestAuditIgnoresMapOrder(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, _ *database, base rowConfig) {
		cfg := convertConfig[int, map[int]float64](base)
		cfg.Guards = []guard.Guard{guard.Audit(10)}
		cfg.Read = levee.ReadThrough(loader.Func(func(context.Context, int) (map[int]float64, error) {
			scores := map[int]float64{-1: math.NaN()}
			for _, n := range rand.Perm(50) {
				scores[n] = float64(n)
			}
			return scores, nil
		}))
		cache := openCache(t, cfg)
		readRepeatedly(t, cache, 1, 5*time.Second)
		assert.Positive(t, cache.Stats().Audits)
		assert.Zero(t, cache.Stats().AuditMismatches)
	})
}

func TestAuditIgnoresAValueInItsStaleWindow(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withExactTTL(time.Second), withGuards(guard.LogicalExpiry(time.Hour), guard.Audit(10)))
		getVersion(t, cache, 1)
		time.Sleep(2 * time.Second)
		db.incrementVersion(1)
		readRepeatedly(t, cache, 1, 5*time.Second)
		assert.Equal(t, 2, getVersion(t, cache, 1))
		assert.Zero(t, cache.Stats().AuditMismatches)
	})
}

func TestAuditRejectsInvalidRate(t *testing.T) {
	t.Parallel()
	cfg := newDatabase(0).newConfig(leveetest.NewRedis(t).Client())
	for _, rate := range []float64{-2, math.NaN()} {
		cfg.Guards = []guard.Guard{guard.Audit(rate)}
		assert.ErrorContains(t, extractError(levee.New(cfg)), "Audit")
	}
}
