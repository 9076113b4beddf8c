package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/codec"
	"github.com/levee-cache/levee/internal/keyspace"
	"github.com/levee-cache/levee/internal/testenv"
)

const dashedUUID = "0b9e4c1a-7d52-4f3e-9a68-2c5d8e1f7b30"

var binaryUUID = [16]byte{0x0b, 0x9e, 0x4c, 0x1a, 0x7d, 0x52, 0x4f, 0x3e, 0x9a, 0x68, 0x2c, 0x5d, 0x8e, 0x1f, 0x7b, 0x30}

func TestLoggedKeyFormats(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.StartRedis(t))
	type member struct {
		Org string
		ID  int
	}
	type mixed struct {
		A [16]byte
		B string
	}
	type day struct {
		ID int
		At time.Time
	}
	timestamp := time.Date(2031, 5, 4, 10, 0, 0, 0, time.FixedZone("CEST", 7200))

	assertFindsAndEvictsKey(f, "binary", binaryUUID, []string{dashedUUID}, []string{strings.ToUpper(dashedUUID)}, []string{"{" + dashedUUID + "}"})
	assertFindsAndEvictsKey(f, "text", dashedUUID, []string{dashedUUID}, []string{strings.ToUpper(dashedUUID)}, []string{fmt.Sprintf("%x", binaryUUID)})
	assertFindsAndEvictsKey(f, "colons", "a:b%c*", []string{"a:b%c*"}, []string{"--parts", "a:b%c*"}, []string{"levee:colons:a:b%c*"})
	assertFindsAndEvictsKey(f, "empty", "", []string{""})
	assertFindsAndEvictsKey(f, "struct", member{"acme", 42}, []string{"acme:42"}, []string{"{acme 42}"}, []string{"{Org:acme ID:42}"})
	assertFindsAndEvictsKey(f, "escaped", member{"a b:5%", 42}, []string{"--parts", "a b:5%", "42"}, []string{"a b%3A5%25:42"})
	assertFindsAndEvictsKey(f, "array", [2]int{1, 2}, []string{"[1 2]"})
	assertFindsAndEvictsKey(f, "mixed", mixed{binaryUUID, dashedUUID}, []string{"--parts", dashedUUID, dashedUUID}, []string{dashedUUID + ":" + dashedUUID})
	assertFindsAndEvictsKey(f, "time", timestamp, []string{timestamp.Format(time.RFC3339)}, []string{timestamp.String() + " m=+0.5"})
	assertFindsAndEvictsKey(f, "day", day{1, timestamp}, []string{"--parts", "1", timestamp.Format(time.RFC3339)}, []string{fmt.Sprintf("%+v", day{1, timestamp})})

	fillCache(t.Context(), f, openCache(f, levee.Config[[16]byte, string]{Name: "exact"}), binaryUUID, "x")
	f.runCommand(exitNotFound, "inspect", "exact", dashedUUID, "--exact")
	assert.Contains(t, f.runCommand(exitNotFound, "inspect", "other", dashedUUID).stdout, fmt.Sprintf("also tried  levee:other:%x", binaryUUID))
}

func TestRedisKeyContainingURL(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.StartRedis(t))
	fillCache(t.Context(), f, openCache(f, levee.Config[string, string]{Name: "pages"}), "https://example.com/", "x")
	assert.Equal(t, "fresh", f.inspectEntry("levee:pages:https://example.com/").State)
}

// assertFindsAndEvictsKey checks that inspect finds key and evict removes it, for each of argLists.
func assertFindsAndEvictsKey[K comparable](f *fixture, name string, key K, argLists ...[]string) {
	cache := openCache(f, levee.Config[K, string]{Name: name})
	for _, args := range argLists {
		fillCache(f.Context(), f, cache, key, "x")
		assert.Equal(f, "fresh", f.inspectEntry(append([]string{name}, args...)...).State, args)
		f.runCommand(exitOK, slices.Concat([]string{"evict", "--double-delete", "0", name}, args)...)
		assert.False(f, isCached(f.Context(), cache, key), args)
	}
}

func FuzzKeys(f *testing.F) {
	f.Add("billing:", "a:{b}%", "acme", dashedUUID)
	f.Add("", "", "{A:1 B:2}", "%3A:")
	format, err := codec.NewKeyFormat[[2]string]()
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, prefix, scope, first, second string) {
		assert.Equal(t, first, listKeyVariants(first)[0])
		keyString := string(format.Append(nil, [2]string{first, second}))
		assert.Equal(t, keyString, listCompositeVariants([]string{first, second})[0])

		layout := keyspace.New(prefix, "users/name")
		parsed, ok := keyspace.ParseEntryKey(prefix, layout.EntryPrefix(scope)+keyString)
		assert.True(t, ok)
		assert.Equal(t, keyspace.EntryKey{Cache: "users/name", Scope: scope, KeyString: keyString}, parsed)
	})
}

func TestParseAuxiliaryKey(t *testing.T) {
	t.Parallel()
	const prefix, cache = "billing:", "users/name"
	layout := keyspace.New(prefix, cache)
	for redisKey, expected := range map[string]keyspace.AuxiliaryKey{
		layout.TagKeys([]string{"t:{a}:b"})[0]: {Namespace: keyspace.TagNamespace, Cache: cache, Suffix: "t:{a}:b"},
		layout.BloomPrefix() + "live":          {Namespace: keyspace.BloomNamespace, Cache: cache, Suffix: "live"},
		layout.QueuePrefix(3) + "index":        {Namespace: keyspace.QueueNamespace, Cache: cache, Suffix: "index"},
	} {
		actual, ok := keyspace.ParseAuxiliaryKey(prefix, redisKey)
		assert.True(t, ok, redisKey)
		assert.Equal(t, expected, actual)
	}
	for _, redisKey := range []string{
		"billing:levee:users:{a}:1", "levee-bloom:{users}:live", "billing:levee-bloom:{}:live",
		"billing:levee-tags:{users", "billing:levee-queue:{users:x}:index",
	} {
		_, ok := keyspace.ParseAuxiliaryKey(prefix, redisKey)
		assert.False(t, ok, redisKey)
	}
}
