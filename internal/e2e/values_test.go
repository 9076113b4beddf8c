package e2e

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/testenv"
)

func newValueConfig[V any](client redis.UniversalClient) levee.Config[string, V] {
	return levee.Config[string, V]{Name: "value", Redis: client, TTL: time.Hour, RedisTimeout: testTimeout, Logger: new(logBuffer).logger()}
}

func newConstantLoadFunc[V any](value V) func(context.Context) (V, error) {
	return func(context.Context) (V, error) { return value, nil }
}

// assertRoundTrip checks value as loaded, as read from Redis by another instance, and
// as a hit in the local tier of that instance.
func assertRoundTrip[V any](t *testing.T, client redis.UniversalClient, key string, value V) {
	t.Helper()
	cfg := newValueConfig[V](client)
	first := openCache(t, cfg)
	loaded, err := first.GetOrLoad(t.Context(), key, newConstantLoadFunc(value))
	require.NoError(t, err)
	assert.Equal(t, value, loaded, key)
	require.NoError(t, first.Close(t.Context())) // Close waits for the cache fill
	cfg.Local.MaxEntries = 10
	other := openCache(t, cfg)
	for range 2 {
		hit, ok, err := other.Peek(t.Context(), key)
		require.NoError(t, err)
		require.True(t, ok, key)
		assert.Equal(t, value, hit, key)
	}
}

func TestHitEqualsLoadedValue(t *testing.T) {
	type Audit struct{ Note string }
	type account struct {
		Audit
		Note     string // shadows the embedded one
		Password string `json:"-"`
		Count    *int   `json:",omitempty"`
		Empty    []int
		Nil      []int
		Opened   time.Time
		Balance  *big.Int
		ID       [16]byte
		Nickname sql.Null[string]
		Extra    map[string]any
		Bytes    string
	}
	client := testenv.StartRedis(t).Client()
	assertRoundTrip(t, client, "struct", account{
		Audit{"inner"}, "outer", "secret", new(0), []int{}, nil, time.Date(2020, 1, 2, 3, 4, 5, 6, time.FixedZone("", 19800)),
		new(big.Int).Lsh(big.NewInt(3), 200), [16]byte{15: 1}, sql.Null[string]{Valid: true},
		map[string]any{"a": []any{1.0, "x", nil, map[string]any{"b": true}}}, "\xff\x00\r\n",
	})
	berlin, err := time.LoadLocation("Europe/Berlin")
	require.NoError(t, err)
	assertRoundTrip(t, client, "zone", time.Date(2025, 3, 27, 9, 0, 0, 0, berlin))
	assertRoundTrip(t, client, "local time", time.Now().Round(0))
	assertRoundTrip(t, client, "lossy marshaler", jsonSession{"ada", "token"})
	assertRoundTrip(t, client, "empty string", "")
	assertRoundTrip(t, client, "zero", 0)
	assertRoundTrip(t, client, "false", false)
	assertRoundTrip(t, client, "nil pointer", (*account)(nil))
	assertRoundTrip(t, client, "nil slice", []string(nil))
	assertRoundTrip(t, client, "empty slice", []byte{})
	assertRoundTrip(t, client, "nil interface", any(nil))
	assertRoundTrip(t, client, "1 MiB string", strings.Repeat("x", 1<<20))
}

func TestNewErrorSuggestsCodecOption(t *testing.T) {
	type config struct{ log func(...any) }
	type entity struct {
		config
		Name   string
		loaded [1]bool
	}
	ctx, cfg := t.Context(), newValueConfig[*entity](testenv.StartRedis(t).Client())
	_, err := levee.New(cfg)
	for _, text := range []string{"Config.Codec", "config.log", `levee:"-"`, "CodecFunc", `Codec: levee.DefaultCodec[*e2e.entity](levee.SkipField("e2e.entity.config"))`} {
		assert.ErrorContains(t, err, text)
	}

	cfg.Codec = levee.DefaultCodec[*entity](levee.SkipField("e2e.entity.config"))
	expected := &entity{Name: "n", loaded: [1]bool{true}}
	loaded, err := openCache(t, cfg).GetOrLoad(ctx, "k", newConstantLoadFunc(&entity{config{t.Log}, "n", [1]bool{true}}))
	require.NoError(t, err)
	assert.Equal(t, expected, loaded, "a miss returns the same value as a hit")
	hit, err := openCache(t, cfg).GetOrLoad(ctx, "k", newConstantLoadFunc[*entity](nil))
	require.NoError(t, err)
	assert.Equal(t, expected, hit)
}

func TestNewRejectsInvalidCodecOptions(t *testing.T) {
	cfg := newValueConfig[row](testenv.StartRedis(t).Client())
	for expected, option := range map[string]levee.CodecOption{
		`SkipField("Lables") matches no field`: levee.SkipField("Lables"),
		"TypeCodec is for float64":             levee.TypeCodec(newJSONCodec[float64]("v1")),
		"TypeCodec: CodecFunc needs a version": levee.TypeCodec(newJSONCodec[int]("")),
		"TypeCodec's codec must not be nil":    levee.TypeCodec[int](nil),
		"an option is empty":                   {},
	} {
		cfg.Codec = levee.DefaultCodec[row](option)
		_, err := levee.New(cfg)
		assert.ErrorContains(t, err, "Config.Codec")
		assert.ErrorContains(t, err, expected)
	}
}

func TestDefaultCodecCanBeWrapped(t *testing.T) {
	inner, cfg := levee.DefaultCodec[row](), newValueConfig[row](testenv.StartRedis(t).Client())
	cfg.Codec = levee.CodecFunc("wrapped "+inner.Version(), inner.Encode, inner.Decode)
	expected := row{ID: 1, Labels: []string{}}
	require.NoError(t, openCache(t, cfg).Set(t.Context(), "k", expected))
	actual, _, err := openCache(t, cfg).Peek(t.Context(), "k")
	require.NoError(t, err)
	assert.Equal(t, expected, actual)
	assert.NotEqual(t, inner.Version(), levee.DefaultCodec[row](levee.SkipField("ID")).Version())
}

func TestNilPointerUsesNegativeEntryTTL(t *testing.T) {
	client := testenv.StartRedis(t).Client()
	cfg := newValueConfig[*row](client)
	cfg.TTLFor = func(_ string, r *row) time.Duration { return time.Duration(r.Version) }
	cfg.Guards = []guard.Guard{guard.Null(time.Minute), guard.LogicalExpiry(levee.NoExpiry)}
	r, err := openCache(t, cfg).GetOrLoad(t.Context(), "k", newConstantLoadFunc[*row](nil))
	require.NoError(t, err)
	assert.Nil(t, r)
	assert.InDelta(t, time.Minute, client.PTTL(t.Context(), "levee:value:k").Val(), float64(testTimeout))
}

func TestUncacheableValuesAreReturnedAndCounted(t *testing.T) {
	type secret struct{ hidden string }
	cycle := map[string]any{}
	cycle["self"] = cycle
	var log logBuffer
	cfg := newValueConfig[map[string]any](testenv.StartRedis(t).Client())
	cfg.Logger, cfg.Local.MaxEntries = log.logger(), 10
	cache := openCache(t, cfg)
	for key, value := range map[string]map[string]any{
		"cycle": cycle, "unsupported type": {"x": secret{"hunter2"}}, "oversized": {"x": strings.Repeat("hunter2", 2<<20)},
	} {
		require.NoError(t, cache.Set(t.Context(), key, map[string]any{"old": true}))
		require.ErrorContains(t, cache.Set(t.Context(), key, value), "cannot be cached")
		actual, err := cache.GetOrLoad(t.Context(), key, newConstantLoadFunc(value))
		require.NoError(t, err)
		assert.Equal(t, value["x"], actual["x"])
		assert.NotContains(t, actual, "old")
		_, ok, err := cache.Peek(t.Context(), key)
		require.NoError(t, err)
		assert.False(t, ok)
	}
	assert.EqualValues(t, 2, cache.Stats().Oversized)
	assert.EqualValues(t, 4, cache.Stats().Unencodable)
	assert.Equal(t, 1, log.count("was not cached"))
	assert.Zero(t, log.count("hunter2"))
}

// The marshaling methods of jsonResult drop err, which the codec cannot store separately.
type jsonResult struct{ err error }

func (r jsonResult) MarshalBinary() ([]byte, error) { return []byte("{}"), nil }
func (r *jsonResult) UnmarshalBinary([]byte) error  { return nil }

func TestValueWithLossyMarshalerIsNotCached(t *testing.T) {
	cfg := newValueConfig[jsonResult](testenv.StartRedis(t).Client())
	cfg.Local.MaxEntries = 10
	cache, expected := openCache(t, cfg), jsonResult{errDatabase}
	for range 2 {
		actual, err := cache.GetOrLoad(t.Context(), "k", newConstantLoadFunc(expected))
		require.NoError(t, err)
		assert.Equal(t, expected, actual)
	}
	assert.EqualValues(t, 2, cache.Stats().Unencodable)
	assert.ErrorContains(t, cache.Set(t.Context(), "k", expected), `SkipField("e2e.jsonResult.err")`)
}

func newJSONCodec[V any](version string) levee.Codec[V] {
	return levee.CodecFunc(version, func(v V) ([]byte, error) { return json.Marshal(v) }, func(data []byte) (v V, err error) {
		err = json.Unmarshal(data, &v)
		return v, err
	})
}

func TestEachCallerGetsDeepCopy(t *testing.T) {
	for name, codec := range map[string]levee.Codec[row]{"default": nil, "custom": newJSONCodec[row]("v1")} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
				cfg.Codec = codec
				cache := openCache(t, cfg)
				db.rows[1] = row{Labels: []string{"original"}}
				db.delayReads(time.Second)
				assertAndMutate := func(r row) {
					require.Equal(t, []string{"original"}, r.Labels)
					r.Labels[0] = "mutated"
				}
				for range 3 {
					for _, ch := range []<-chan getResult{getAsync(t.Context(), cache, 1), getAsync(t.Context(), cache, 1)} {
						assertAndMutate(receive(t, ch).row)
					}
				}
				assert.Equal(t, "original", db.rows[1].Labels[0], "the loader's value is not modified")

				input := row{Labels: []string{"original"}}
				_, err := cache.Save(t.Context(), 2, input)
				require.NoError(t, err)
				assertAndMutate(input)
				for range 2 {
					rows, err := cache.GetMany(t.Context(), []int{2})
					require.NoError(t, err)
					assertAndMutate(rows[2])
				}
			})
		})
	}
}

func TestTwoApplicationVersionsShareKey(t *testing.T) {
	type before struct{ Name string }
	type after struct{ Name, Email string }
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		old, next := openCache(t, newValueConfig[before](newClient())), openCache(t, newValueConfig[after](newClient()))
		calls := 0
		readBoth := func() {
			b, err := old.GetOrLoad(t.Context(), "k", func(context.Context) (before, error) { calls++; return before{"n"}, nil })
			require.NoError(t, err)
			assert.Equal(t, before{"n"}, b)
			a, err := next.GetOrLoad(t.Context(), "k", func(context.Context) (after, error) { calls++; return after{"n", "e"}, nil })
			require.NoError(t, err)
			assert.Equal(t, after{"n", "e"}, a)
		}
		readBoth()
		readBoth()
		assert.Equal(t, 2, calls, "both versions hit")
		require.NoError(t, old.Invalidate(t.Context(), "k"))
		readBoth()
		assert.Equal(t, 4, calls, "one invalidation applies to both versions")
		require.NoError(t, next.Set(t.Context(), "k", after{"n", "e"}))
		readBoth()
		assert.Equal(t, 5, calls, "a write deletes the value of the other version")
	})
}

func TestTaggedCacheIgnoresUntaggedValue(t *testing.T) {
	db, client := newDatabase(1), testenv.StartRedis(t).Client()
	plain, tagged := openCache(t, db.newConfig(client)), openCache(t, db.newConfig(client), withTags("all"))
	getVersion(t, tagged, 1)
	getVersion(t, plain, 1)
	db.incrementVersion(1)
	require.NoError(t, tagged.InvalidateTags(t.Context(), "all"))
	assert.Equal(t, 2, getVersion(t, tagged, 1), "the tagged cache does not use the untagged value")
}

func TestCorruptEntryIsCountedAndReplaced(t *testing.T) {
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		ctx, client, db := t.Context(), newClient(), newDatabase(1)
		cache := openCache(t, db.newConfig(client))
		getVersion(t, cache, 1)
		const key = "levee:row:1"
		validEntry := client.Get(ctx, key).Val()
		assertReplaced := func(description string) {
			assert.Equal(t, 1, getVersion(t, cache, 1), description)
			assert.True(t, isCached(t, cache, 1), description)
		}
		for _, corruptValue := range []string{`{"id":1}`, "*", "L", "L\x01m", "L\x02" + validEntry[2:], validEntry[:len(validEntry)-1], validEntry[:len(validEntry)-1] + "\xff"} {
			before := cache.Stats().Corrupt
			require.NoError(t, client.Set(ctx, key, corruptValue, 0).Err())
			assertReplaced(corruptValue)
			assert.Greater(t, cache.Stats().Corrupt, before, corruptValue)
		}
		require.NoError(t, client.Set(ctx, key, "", 0).Err())
		assertReplaced("an empty string")
		require.NoError(t, errors.Join(client.Del(ctx, key).Err(), client.LPush(ctx, key, "x").Err()))
		assertReplaced("a list")
	})
}
