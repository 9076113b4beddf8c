package e2e

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
)

// convertConfig returns the store and settings of cfg for the types K and V, without
// strategies.
func convertConfig[K comparable, V any](cfg rowConfig) levee.Config[K, V] {
	return levee.Config[K, V]{
		Name: cfg.Name, Redis: cfg.Redis, Local: cfg.Local, TTL: cfg.TTL, Guards: cfg.Guards,
		NotFound: cfg.NotFound, RedisTimeout: cfg.RedisTimeout, Logger: cfg.Logger,
	}
}

// openSecondInstance opens the cache again to simulate another process. If cfg.Redis
// is nil no state can be shared, so it returns first.
func openSecondInstance[K comparable, V any](t *testing.T, first *levee.Cache[K, V], cfg levee.Config[K, V]) *levee.Cache[K, V] {
	t.Helper()
	if cfg.Redis == nil {
		return first
	}
	return openCache(t, cfg)
}

// runInBubbleWithRedis is runInBubble for tests that need Redis and no local tier.
func runInBubbleWithRedis(t *testing.T, test func(t *testing.T, db *database, cfg rowConfig)) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase(100)
		test(t, db, db.newConfig(newBubbleClient(t)))
	})
}

// runEachInBubble runs runInBubble once for each of the cases.
func runEachInBubble[C any](t *testing.T, cases map[string]C, test func(t *testing.T, c C, db *database, cfg rowConfig)) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) { test(t, c, db, cfg) })
		})
	}
}

// A readMethod reads one key through one of the methods that can load it. GetOrLoad
// calls load; the others call Config.Read.
type readMethod[K comparable, V any] func(ctx context.Context, cache *levee.Cache[K, V], key K, load func(context.Context, K) (V, error)) (V, error)

func readMethods[K comparable, V any]() map[string]readMethod[K, V] {
	type loadFunc = func(context.Context, K) (V, error)
	return map[string]readMethod[K, V]{
		"Get": func(ctx context.Context, cache *levee.Cache[K, V], key K, _ loadFunc) (V, error) {
			return cache.Get(ctx, key)
		},
		"GetMany": func(ctx context.Context, cache *levee.Cache[K, V], key K, _ loadFunc) (V, error) {
			values, err := cache.GetMany(ctx, []K{key})
			value, found := values[key]
			if err == nil && !found {
				err = levee.ErrNotFound
			}
			return value, err
		},
		"GetOrLoad": func(ctx context.Context, cache *levee.Cache[K, V], key K, load loadFunc) (V, error) {
			return cache.GetOrLoad(ctx, key, func(ctx context.Context) (V, error) { return load(ctx, key) })
		},
		"Warm": func(ctx context.Context, cache *levee.Cache[K, V], key K, _ loadFunc) (value V, err error) {
			only := func(yield func(K, error) bool) { yield(key, nil) }
			if err := cache.Warm(ctx, only, levee.WarmConfig{}); err != nil {
				return value, err
			}
			return cache.Get(ctx, key)
		},
	}
}

// readMethodsWithout returns readMethods excluding names.
func readMethodsWithout[K comparable, V any](names ...string) map[string]readMethod[K, V] {
	methods := readMethods[K, V]()
	for _, name := range names {
		delete(methods, name)
	}
	return methods
}

func mustGet[K comparable, V any](ctx context.Context, t testing.TB, cache *levee.Cache[K, V], key K) V {
	t.Helper()
	value, err := cache.Get(ctx, key)
	require.NoError(t, err)
	return value
}

// hasCachedValue reports whether a value, not a negative entry, is cached for key.
func hasCachedValue[K comparable, V any](ctx context.Context, t testing.TB, cache *levee.Cache[K, V], key K) bool {
	t.Helper()
	_, ok, err := cache.Peek(ctx, key)
	if !errors.Is(err, levee.ErrNotFound) {
		require.NoError(t, err)
	}
	return ok
}

func extractError[V any](_ V, err error) error { return err }

// A commandMeter counts the commands, arguments and bytes that a client sends.
type commandMeter struct {
	commands, arguments, bytes atomic.Int64
	// before, if set, runs before each round trip. An error from it fails the round trip.
	before func([]redis.Cmder) error
}

// addCommandMeter must be called before client is used.
func addCommandMeter(client redis.UniversalClient) *commandMeter {
	m := &commandMeter{}
	client.AddHook(m)
	return m
}

func (m *commandMeter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (m *commandMeter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if err := m.record([]redis.Cmder{cmd}); err != nil {
			return err
		}
		return next(ctx, cmd)
	}
}

func (m *commandMeter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if err := m.record(cmds); err != nil {
			return err
		}
		return next(ctx, cmds)
	}
}

func (m *commandMeter) record(cmds []redis.Cmder) (err error) {
	if m.before != nil {
		err = m.before(cmds)
	}
	for _, cmd := range cmds {
		if err != nil {
			cmd.SetErr(err)
			continue
		}
		m.commands.Add(1)
		m.arguments.Add(int64(len(cmd.Args())))
		for _, arg := range cmd.Args() {
			m.bytes.Add(int64(argumentSize(arg)))
		}
	}
	return err
}

func argumentSize(arg any) int {
	switch arg := arg.(type) {
	case string:
		return len(arg)
	case []byte:
		return len(arg)
	}
	return 8
}
