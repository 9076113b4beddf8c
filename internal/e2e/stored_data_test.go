package e2e

// Each testdata/<commit>.redis is a dump of what one release stores in Redis. Its test
// must pass unchanged for as long as an upgrade from that release is supported.
//
// To record a release, write its test's types and configurations first. Copy them into
// this package in a checkout of the release, since package paths, type names and field
// names are hashed into entries. There, a temporary test populates the caches on an empty
// server with levee.NoExpiry, closes them, and writes every key as SET, HSET, ZADD and
// PEXPIRE commands: one per line, with each argument formatted by %+q. It replaces the
// server's run_id with <run_id>, and the first 8 characters of it with <server>.

import (
	"context"
	"encoding/json"
	"iter"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"testing"
	_ "time/tzdata" // for hosts without a time zone database

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/loader"
)

// The names, fields and marshalers of these types are hashed into the dumps. Do not change them.
type (
	money struct{ cents int }
	// A jsonSession's marshaler drops its token.
	jsonSession struct {
		User  string
		token string
	}
)

func (m money) MarshalText() ([]byte, error) { return []byte(strconv.Itoa(m.cents)), nil }

func (m *money) UnmarshalText(text []byte) (err error) {
	m.cents, err = strconv.Atoi(string(text))
	return err
}

func (s jsonSession) MarshalBinary() ([]byte, error)     { return json.Marshal(s) }
func (s *jsonSession) UnmarshalBinary(data []byte) error { return json.Unmarshal(data, s) }

// restoreDump runs the commands in the dump of release. It substitutes the run_id of
// client's server, because a different one would invalidate entries and Bloom filters.
func restoreDump(t *testing.T, client *redis.Client, release string) {
	t.Helper()
	dump, err := os.ReadFile("testdata/" + release + ".redis")
	require.NoError(t, err)
	runID := client.InfoMap(t.Context(), "server").Item("Server", "run_id")
	for line := range strings.Lines(strings.NewReplacer("<run_id>", runID, "<server>", runID[:8]).Replace(string(dump))) {
		var command []any
		for line = strings.TrimSpace(line); line != ""; {
			quoted, err := strconv.QuotedPrefix(line)
			require.NoError(t, err)
			arg, err := strconv.Unquote(quoted)
			require.NoError(t, err)
			command, line = append(command, arg), strings.TrimSpace(line[len(quoted):])
		}
		require.NoError(t, client.Do(t.Context(), command...).Err())
	}
}

// newRecordedConfig returns a Config whose entries never expire, and whose loader fails the test.
func newRecordedConfig[K comparable, V any](t *testing.T, client *redis.Client, name string) levee.Config[K, V] {
	return levee.Config[K, V]{
		Name: name, Redis: client, TTL: levee.NoExpiry, Guards: []guard.Guard{guard.Null(levee.NoExpiry)},
		RedisTimeout: testTimeout, Logger: slog.New(slog.DiscardHandler),
		Read: levee.ReadThrough(loader.Func(func(_ context.Context, key K) (value V, err error) {
			t.Errorf("cache %s: unexpected load of key %v", name, key)
			return value, errDatabase
		})),
	}
}

// openRecordedCache is openCache, and asserts at the end of the test that Stats.Corrupt is 0.
func openRecordedCache[K comparable, V any](t *testing.T, cfg levee.Config[K, V]) *levee.Cache[K, V] {
	cache := openCache(t, cfg)
	t.Cleanup(func() { assert.Zero(t, cache.Stats().Corrupt, "Stats.Corrupt of cache %s", cfg.Name) })
	return cache
}

// newRecordedBloomGuard returns a guard that fails the test if it rebuilds its filter.
func newRecordedBloomGuard[K comparable](t *testing.T) guard.Guard {
	return guard.Bloom(guard.BloomConfig[K]{
		Capacity: 100, RebuildEvery: levee.NoExpiry,
		Keys: func(context.Context) iter.Seq2[K, error] {
			t.Error("unexpected rebuild of the Bloom filter")
			return func(func(K, error) bool) {}
		},
	})
}
