package e2e

import (
	"math"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/loader"
)

func TestInvalidConfigErrorNamesField(t *testing.T) {
	t.Parallel()
	db := newDatabase(0)
	for _, tc := range []struct {
		expected string
		edit     func(*rowConfig)
	}{
		{"Config.Name", withName("")},
		{"Config.Name", withName("a:b")},
		{"Config.Name", withName("a*")},
		{"Config.Redis", func(cfg *rowConfig) { cfg.Local = levee.Local{} }},
		{"Config.Redis", func(cfg *rowConfig) { cfg.Redis = (*redis.Client)(nil) }},
		{"Config.TTL", func(cfg *rowConfig) { cfg.TTL = 0 }},
		{"Config.TTL", func(cfg *rowConfig) { cfg.TTL = -1 }},
		{"Config.Local", func(cfg *rowConfig) { cfg.Local.MaxBytes = -1 }},
		{"Config.Local", func(cfg *rowConfig) { cfg.Local = levee.Local{Shared: true} }},
		{"Config.LoadTimeout", func(cfg *rowConfig) { cfg.LoadTimeout = 10 }},
		{"Config.RedisTimeout", func(cfg *rowConfig) { cfg.RedisTimeout = -time.Second }},
		{"Config.ReplicaLag", func(cfg *rowConfig) { cfg.ReplicaLag = levee.NoExpiry }},
		{"Config.Read", func(cfg *rowConfig) { cfg.Read = levee.ReadThrough(loader.Func[int, row](nil)) }},
		{"Config.Read", func(cfg *rowConfig) { cfg.Read = levee.RefreshAhead(loader.Func(db.loadOne), 75) }},
		{"Config.Read", func(cfg *rowConfig) { cfg.Read = levee.RefreshAhead(loader.Func(db.loadOne), 0) }},
		{"Config.Write", func(cfg *rowConfig) { cfg.Write = levee.CacheAside[int, row](nil, db.remove) }},
		{"Config.Write", func(cfg *rowConfig) { cfg.Write = levee.WriteThrough[int, row](nil, db.remove) }},
		{"Config.Codec", func(cfg *rowConfig) { cfg.Codec = newJSONCodec[row]("") }},
		{"Config.Guards", withGuards(nil)},
		{"Config.Guards: guard.Validate", withGuards(guard.Validate(func(string) error { return nil }))},
		{"Config.Guards: guard.Validate", withGuards(guard.Validate[int](nil))},
		{"Config.Guards: guard.Singleflight", withGuards(guard.Singleflight(guard.Off))},
		{"Config.Guards: guard.Lock", withGuards(guard.Lock(0))},
		{"Config.Guards: guard.Null", withGuards(guard.Null(0))},
		{"Config.Guards: guard.Jitter", withGuards(guard.Jitter(0))},
		{"Config.Guards: guard.Jitter", withGuards(guard.Jitter(math.NaN()))},
		{"Config.Guards: guard.LogicalExpiry", withGuards(guard.LogicalExpiry(0))},
		{"Config.Guards: guard.StaleIfError", withGuards(guard.StaleIfError(-time.Second))},
		{"Config.Guards: guard.Concurrency", withGuards(guard.Concurrency(0))},
		{"Config.Guards: guard.RateLimit", withGuards(guard.RateLimit(10, 0))},
		{"Config.Guards: guard.Breaker", withGuards(guard.Breaker(guard.BreakerConfig{Failures: -1}))},
		{"Config.Guards: guard.Func", withGuards(guard.Func(nil))},
	} {
		cfg := db.newConfig(nil)
		cfg.Local.MaxEntries = 10
		tc.edit(&cfg)
		_, err := levee.New(cfg)
		assert.ErrorContains(t, err, tc.expected)
	}
	_, err := levee.New(levee.Config[float64, int]{Name: "n", TTL: time.Hour, Local: levee.Local{MaxEntries: 1}})
	assert.ErrorContains(t, err, "Config.Key")
}

func TestMethodErrorsNameMissingConfig(t *testing.T) {
	t.Parallel()
	forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
		cfg.Write = levee.CacheAside(db.save, nil)
		cache, ctx := openCache(t, cfg), t.Context()
		require.ErrorContains(t, cache.Set(ctx, 1, row{}), "use Save")
		require.ErrorContains(t, cache.Destroy(ctx, 1), "no del function")
		require.ErrorContains(t, cache.InvalidateTags(ctx, "tag"), "Config.Tags")
		_, err := openCache(t, cfg, withoutWrite).Save(ctx, 1, row{})
		require.ErrorContains(t, err, "Config.Write")
	})
}
