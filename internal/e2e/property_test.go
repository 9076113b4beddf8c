package e2e

import (
	"context"
	"fmt"
	"math/big"
	"math/rand/v2"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/loader"
)

// Package codec tests generated types. These tests check that generated keys and
// values are preserved by every method and tier.

type randomKey struct {
	Tenant string
	path   [2]string
	Day    time.Time
}

type randomValue struct {
	Text    string
	At      time.Time
	Amount  *big.Int
	Session jsonSession
	Extra   map[string]any
	loaded  []*randomValue
}

// randomCollisionProneString returns a short string of separators and escapes, so that
// keys collide if they are escaped incorrectly.
func randomCollisionProneString(r *rand.Rand) (text string) {
	for range r.IntN(3) {
		text += []string{":", "%3A", "%", "{", "*", "\xff"}[r.IntN(6)]
	}
	return text
}

func randomTime(r *rand.Rand) time.Time {
	berlin, _ := time.LoadLocation("Europe/Berlin")
	zones := []*time.Location{time.UTC, time.Local, berlin, time.FixedZone("", 60), time.FixedZone("CET", 3600)}
	return time.Date(2025, time.Month(1+6*r.IntN(2)), 1, 0, 0, 0, r.IntN(2), time.UTC).In(zones[r.IntN(len(zones))])
}

func generateValue(r *rand.Rand, depth int) *randomValue {
	v := &randomValue{Text: randomCollisionProneString(r), At: randomTime(r), Amount: big.NewInt(r.Int64()), Session: jsonSession{"user", randomCollisionProneString(r)}}
	if r.IntN(2) == 0 {
		v.Extra, v.loaded = map[string]any{randomCollisionProneString(r): []any{randomTime(r), r.Int(), nil}}, []*randomValue{}
		for range r.IntN(depth + 1) {
			v.loaded = append(v.loaded, generateValue(r, depth-1))
		}
	}
	return v
}

// generateValueForKey simulates the database. It returns a new value derived from k,
// which is the same for equal instants in any zone.
func generateValueForKey(k randomKey) *randomValue {
	var seed [32]byte
	for i, b := range fmt.Appendf(nil, "%q %q %d", k.Tenant, k.path, k.Day.UnixNano()) {
		seed[i%len(seed)] += b
	}
	return generateValue(rand.New(rand.NewChaCha8(seed)), 2)
}

func generateKeys(count int) (keys []randomKey) {
	r := rand.New(rand.NewPCG(1, 2))
	for range count {
		keys = append(keys, randomKey{randomCollisionProneString(r), [2]string{randomCollisionProneString(r), randomCollisionProneString(r)}, randomTime(r)})
	}
	return keys
}

// requireValueAndMutate checks actual and then mutates it, which must not affect any
// other caller.
func requireValueAndMutate(t *testing.T, k randomKey, actual *randomValue, description string) {
	t.Helper()
	require.True(t, reflect.DeepEqual(generateValueForKey(k), actual), "%s of %+v\nexpected %+v\nactual   %+v", description, k, generateValueForKey(k), actual)
	actual.Amount.SetInt64(0)
	clear(actual.Extra)
	clear(actual.loaded)
	*actual = randomValue{}
}

func newRandomValueConfig(client redis.UniversalClient, name string) levee.Config[randomKey, *randomValue] {
	return levee.Config[randomKey, *randomValue]{Name: name, Redis: client, TTL: time.Hour, RedisTimeout: testTimeout, Logger: new(logBuffer).logger()}
}

func TestEveryReadPreservesGeneratedValues(t *testing.T) {
	t.Parallel()
	ctx, keys, server := t.Context(), generateKeys(150), testenv.StartRedis(t)
	batch := loader.Batch(func(_ context.Context, keys []randomKey) (map[randomKey]*randomValue, error) {
		found := map[randomKey]*randomValue{}
		for _, k := range keys {
			found[k] = generateValueForKey(k)
		}
		return found, nil
	})
	for tiers, edit := range map[string]func(*levee.Config[randomKey, *randomValue]){
		"redis": func(*levee.Config[randomKey, *randomValue]) {},
		"both":  func(cfg *levee.Config[randomKey, *randomValue]) { cfg.Local.MaxEntries = 1000 },
		"local": func(cfg *levee.Config[randomKey, *randomValue]) { cfg.Local.MaxEntries, cfg.Redis = 1000, nil },
	} {
		cfg := newRandomValueConfig(server.Client(), tiers)
		cfg.Read = levee.ReadThrough(batch)
		first, second := openCache(t, cfg, edit), openCache(t, cfg, edit)
		for _, k := range keys[:50] {
			input := generateValueForKey(k)
			require.NoError(t, first.Set(ctx, k, input))
			requireValueAndMutate(t, k, input, "argument of Set")
		}
		for _, cache := range []*levee.Cache[randomKey, *randomValue]{first, second, second} {
			for _, k := range keys[:100] {
				actual, err := cache.Get(ctx, k)
				require.NoError(t, err)
				requireValueAndMutate(t, k, actual, tiers+": Get")
			}
			found, err := cache.GetMany(ctx, keys)
			require.NoError(t, err)
			for _, k := range keys {
				require.Contains(t, found, k)
			}
			for k, actual := range found {
				requireValueAndMutate(t, k, actual, tiers+": GetMany")
			}
		}
		for _, k := range keys {
			otherZoneKey := k
			otherZoneKey.Day = k.Day.In(time.FixedZone("", -7200))
			actual, ok, err := second.Peek(ctx, otherZoneKey)
			require.NoError(t, err)
			require.True(t, ok, tiers)
			requireValueAndMutate(t, k, actual, tiers+": Peek at the same instant")
		}
		require.Zero(t, second.Stats().Corrupt+first.Stats().Unencodable, tiers)
	}
}

func TestEveryQueuedChangeIsFlushedUnmodified(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var flushed []levee.Change[randomKey, *randomValue]
	ctx, cfg := t.Context(), newRandomValueConfig(testenv.StartRedis(t).Client(), "queued")
	cfg.Write = levee.WriteBehind(func(_ context.Context, changes []levee.Change[randomKey, *randomValue]) error {
		mu.Lock()
		defer mu.Unlock()
		flushed = append(flushed, changes...)
		return nil
	}, levee.WriteBehindConfig{Interval: time.Hour, AllowVolatile: true})
	cache := openCache(t, cfg)

	var saved []randomKey
	for i, k := range generateKeys(100) {
		k.Tenant += fmt.Sprint("#", i) // so that no change supersedes another
		_, err := cache.Save(ctx, k, generateValueForKey(k))
		require.NoError(t, err)
		actual, _, err := cache.Peek(ctx, k)
		require.NoError(t, err)
		requireValueAndMutate(t, k, actual, "Peek")
		saved = append(saved, k)
	}
	require.NoError(t, cache.Drain(ctx))
	mu.Lock()
	defer mu.Unlock()
	var keys []randomKey
	for _, change := range flushed {
		requireValueAndMutate(t, change.Key, change.Value, "flushed change")
		keys = append(keys, change.Key)
	}
	require.ElementsMatch(t, saved, keys, "each key keeps its zone")
}
