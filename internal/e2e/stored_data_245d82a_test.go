package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"math/big"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/loader"
)

// The names of these types and of their fields are hashed into testdata/245d82a.redis.
// Do not change them.
type (
	recordedKey struct {
		Org  int
		User string
	}
	recordedEventKey struct {
		At     time.Time
		ID     [4]byte
		Public bool
		serial uint16
	}
	recordedUser struct {
		Email, Team string
		Joined      time.Time
	}
	recordedUserV2 struct {
		Email      string
		LoginCount int
	}
	recordedPoint    struct{ X, Y int }
	recordedTreeNode struct {
		Label    string
		Children []*recordedTreeNode
	}
	recordedDocument struct {
		Flag     bool
		Signed   int16
		Unsigned uint64
		Ratio    float64
		Timeout  time.Duration
		Data     []byte
		Checksum [4]byte
		Pair     [2]string
		Nil      []string
		Empty    []string
		Counts   map[string]int
		Tree     *recordedTreeNode
		Times    []time.Time
		Dynamic  []any

		Total   money       // text marshaler
		Serial  *big.Int    // gob marshaler
		From    netip.Addr  // binary marshaler
		Session jsonSession // binary marshaler that drops a field

		Position recordedPoint // TypeCodec
		Secret   string        // SkipField
		Scratch  func()        `levee:"-"`

		revision int
		metadata any
	}
)

const recordedPrefix = "billing:"

func loadRecordedZone(t *testing.T) *time.Location {
	berlin, err := time.LoadLocation("Europe/Berlin")
	require.NoError(t, err)
	return berlin
}

func newRecordedUser(t *testing.T, name, team string) recordedUser {
	return recordedUser{name + "@example.com", team, time.Date(2019, 3, 27, 9, 0, 0, 0, loadRecordedZone(t))}
}

func newRecordedDocument(t *testing.T) recordedDocument {
	winter := time.Date(2019, 3, 27, 8, 0, 0, 5, time.UTC)
	summer := winter.AddDate(0, 3, 0)
	return recordedDocument{
		Flag: true, Signed: -300, Unsigned: 1 << 63, Ratio: 0.1, Timeout: time.Minute,
		Data: []byte{0, 255}, Checksum: [4]byte{1, 2, 3, 4}, Pair: [2]string{"a", "ü"}, Empty: []string{}, Counts: map[string]int{"a": 1, "b": -2},
		Tree: &recordedTreeNode{"root", []*recordedTreeNode{{Label: "leaf"}, nil}},
		Times: []time.Time{
			{}, winter, winter.In(loadRecordedZone(t)), summer.In(loadRecordedZone(t)),
			summer.In(time.FixedZone("CET", 3600)), winter.In(time.FixedZone("", -(3*3600 + 1800))),
		},
		Dynamic: []any{ // one value of each type that an interface may hold
			nil, true, "x", 1.5, []any{"y"}, map[string]any{"k": nil},
			-1, int8(-2), int16(-3), int32(-4), int64(-5), uint(1), uint8(2), uint16(3), uint32(4), uint64(5), float32(2.5),
			summer.In(loadRecordedZone(t)), time.Second, json.Number("1e3"), json.RawMessage("{}"), [16]byte{15: 1},
			[]byte("b"), []string{"s"}, []bool{true}, []int{1}, []int32{2}, []int64{3}, []float32{4}, []float64{5},
			[]map[string]any{{"k": 1}}, map[any]any{1: "v"}, map[string]string{"k": "v"}, map[string][]string{"k": {"v"}},
			map[string]bool{"k": true}, map[string]int{"k": 1}, map[string]int64{"k": 2}, map[string]float64{"k": 3},
		},
		Total: money{1999}, Serial: new(big.Int).Lsh(big.NewInt(3), 100), From: netip.MustParseAddr("192.0.2.1"),
		Session: jsonSession{"ada", "token"}, Position: recordedPoint{3, -4},
		revision: 7, metadata: url.Values{"scope": {"read"}},
	}
}

func newRecordedDocumentCodec() levee.Codec[recordedDocument] {
	pointCodec := levee.CodecFunc("v1",
		func(p recordedPoint) ([]byte, error) { return fmt.Append(nil, p.X, p.Y), nil },
		func(data []byte) (p recordedPoint, err error) {
			_, err = fmt.Sscan(string(data), &p.X, &p.Y)
			return p, err
		})
	return levee.DefaultCodec[recordedDocument](levee.TypeCodec(pointCodec), levee.SkipField("Secret"))
}

// newRecordedUserCodec returns a custom codec that wraps the default one, as a compressing codec would.
func newRecordedUserCodec() levee.Codec[recordedUser] {
	inner := levee.DefaultCodec[recordedUser]()
	return levee.CodecFunc("v1+"+inner.Version(), inner.Encode, inner.Decode)
}

type recordedScopeKey struct{}

func withRecordedScope(ctx context.Context, scope string) context.Context {
	return context.WithValue(ctx, recordedScopeKey{}, scope)
}

func newRecordedScopedConfig(t *testing.T, client *redis.Client) levee.Config[recordedKey, recordedUser] {
	cfg := newRecordedConfig[recordedKey, recordedUser](t, client, "scoped")
	cfg.Prefix = recordedPrefix
	cfg.Scope = levee.Scope{Of: func(ctx context.Context) string { return ctx.Value(recordedScopeKey{}).(string) }, With: withRecordedScope}
	cfg.Tags = func(_ recordedKey, user recordedUser) []string { return []string{"team:" + user.Team, "users"} }
	return cfg
}

func assertRecordedValue[K comparable, V any](ctx context.Context, t *testing.T, cache *levee.Cache[K, V], key K, expected V) {
	t.Helper()
	actual, err := cache.Get(ctx, key)
	if assert.NoError(t, err, "key %v", key) {
		assert.Equal(t, expected, actual, "key %v", key)
	}
}

func assertRecordedNotFound[K comparable, V any](ctx context.Context, t *testing.T, cache *levee.Cache[K, V], key K) {
	t.Helper()
	_, err := cache.Get(ctx, key)
	assert.ErrorIs(t, err, levee.ErrNotFound, "key %v", key)
}

func inspectRecordedKey[K comparable, V any](ctx context.Context, t *testing.T, cache *levee.Cache[K, V], key K) levee.EntryInfo {
	t.Helper()
	info, err := cache.Inspect(ctx, key)
	require.NoError(t, err, "key %v", key)
	return info
}

// The dump was recorded with Redis's clock set to January 2020, so each finite
// deadline in it has passed on any host.
func TestReadsDataOfRelease245d82a(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T, *redis.Client){
		"values":               checkRecordedValues,
		"custom codec":         checkRecordedCustomCodec,
		"keys":                 checkRecordedKeys,
		"deadlines":            checkRecordedDeadlines,
		"application versions": checkRecordedApplicationVersions,
		"scopes and tags":      checkRecordedScopesAndTags,
		"index":                checkRecordedIndex,
		"Bloom filter":         checkRecordedBloomFilter,
		"queue":                checkRecordedQueue,
		"queued keys":          checkRecordedQueuedKeys,
		"server record":        checkRecordedServerRecord,
	} {
		t.Run(name, func(t *testing.T) {
			client := testenv.StartRedis(t).Client()
			restoreDump(t, client, "245d82a")
			test(t, client)
		})
	}
}

func checkRecordedValues(t *testing.T, client *redis.Client) {
	ctx := t.Context()
	cfg := newRecordedConfig[string, recordedDocument](t, client, "documents")
	cfg.Codec = newRecordedDocumentCodec()
	documents := openRecordedCache(t, cfg)
	for key, fromSet := range map[string]bool{"set": true, "loaded": false} {
		assertRecordedValue(ctx, t, documents, key, newRecordedDocument(t))
		assert.Equal(t, fromSet, inspectRecordedKey(ctx, t, documents, key).FromSet, "key %s", key)
	}
	assertRecordedNotFound(ctx, t, documents, "negative")

	// The recorder's time.Local was Asia/Kolkata. The offset is preserved whatever this host's is.
	localTime, err := openRecordedCache(t, newRecordedConfig[int, time.Time](t, client, "times")).Get(ctx, -1)
	require.NoError(t, err)
	assert.Equal(t, "2019-03-27T09:00:00+05:30", localTime.Format(time.RFC3339Nano))
}

func checkRecordedCustomCodec(t *testing.T, client *redis.Client) {
	cfg := newRecordedConfig[string, recordedUser](t, client, "custom")
	cfg.Codec, cfg.Key = newRecordedUserCodec(), strings.ToLower
	assertRecordedValue(t.Context(), t, openRecordedCache(t, cfg), "ADA", newRecordedUser(t, "ada", "red"))
}

func checkRecordedKeys(t *testing.T, client *redis.Client) {
	ctx, instant := t.Context(), time.Date(2019, 3, 27, 8, 0, 0, 5, time.UTC)
	timeKeys := openRecordedCache(t, newRecordedConfig[time.Time, string](t, client, "time-keys"))
	assertRecordedValue(ctx, t, timeKeys, instant, "raw string")
	structKeys := openRecordedCache(t, newRecordedConfig[recordedEventKey, []byte](t, client, "struct-keys"))
	assertRecordedValue(ctx, t, structKeys, recordedEventKey{instant, [4]byte{0xca, 0xfe}, true, 9}, []byte("raw bytes"))
}

// The entry has a TTL of 1h, a refresh at half of it, LogicalExpiry(2h) and StaleIfError(NoExpiry).
func checkRecordedDeadlines(t *testing.T, client *redis.Client) {
	info := inspectRecordedKey(t.Context(), t, openRecordedCache(t, newRecordedConfig[int, string](t, client, "deadlines")), 1)
	assert.Equal(t, "expired", info.State)
	assert.Equal(t, "2020-01-01 01:00", info.Expires.UTC().Format("2006-01-02 15:04"))
	assert.Equal(t, 30*time.Minute, info.Expires.Sub(info.RefreshAt))
	assert.Equal(t, 2*time.Hour, info.ServeUntil.Sub(info.Expires))
	assert.Zero(t, info.RescueUntil)
}

// One entry has a slot for each value type.
func checkRecordedApplicationVersions(t *testing.T, client *redis.Client) {
	v1 := openRecordedCache(t, newRecordedConfig[int, recordedUser](t, client, "versions"))
	v2 := openRecordedCache(t, newRecordedConfig[int, recordedUserV2](t, client, "versions"))
	assertRecordedValue(t.Context(), t, v1, 1, newRecordedUser(t, "ada", "red"))
	assertRecordedValue(t.Context(), t, v2, 1, recordedUserV2{"ada@example.com", 12})
}

// recordedScopes maps each scope to the name of its user. Two of the scopes need escaping.
var recordedScopes = map[string]string{"plain": "ada", "a:b{c}%d": "bob", "invalid UTF-8 \xff": "eve"}

func checkRecordedScopesAndTags(t *testing.T, client *redis.Client) {
	cache := openRecordedCache(t, newRecordedScopedConfig(t, client))
	red, blue, reloaded, negative := recordedKey{1, "a:b%"}, recordedKey{2, "blue"}, recordedKey{2, "reloaded"}, recordedKey{3, "negative"}
	for scope, name := range recordedScopes {
		ctx := withRecordedScope(t.Context(), scope)
		getState := func(key recordedKey) string { return inspectRecordedKey(ctx, t, cache, key).State }
		assertRecordedValue(ctx, t, cache, red, newRecordedUser(t, name, "red"))
		assert.Equal(t, []string{"team:red", "users"}, inspectRecordedKey(ctx, t, cache, red).Tags)
		assertRecordedNotFound(ctx, t, cache, negative)

		// In all scopes but "plain", team:blue was invalidated between the loads of blue and reloaded.
		if scope == "plain" {
			assertRecordedValue(ctx, t, cache, blue, newRecordedUser(t, "blue", "blue"))
		} else {
			assert.Equal(t, "invalidated", getState(blue), "scope %q", scope)
		}
		assertRecordedValue(ctx, t, cache, reloaded, newRecordedUser(t, "reloaded", "blue"))

		require.NoError(t, cache.InvalidateTags(ctx, "team:red"))
		assert.Equal(t, []string{"invalidated", "invalidated", "fresh"}, []string{getState(red), getState(negative), getState(reloaded)}, "scope %q", scope)
	}
}

func checkRecordedIndex(t *testing.T, client *redis.Client) {
	byEmail, err := levee.NewIndex(openRecordedCache(t, newRecordedScopedConfig(t, client)), levee.IndexConfig[string, recordedKey, recordedUser]{
		Name: "email",
		Of:   func(user recordedUser) string { return user.Email },
		Load: func(_ context.Context, email string) (recordedKey, recordedUser, error) {
			t.Errorf("unexpected load of secondary key %s", email)
			return recordedKey{}, recordedUser{}, errDatabase
		},
	})
	require.NoError(t, err)
	for scope, name := range recordedScopes {
		ctx := withRecordedScope(t.Context(), scope)
		user, err := byEmail.Get(ctx, name+"@example.com")
		assert.NoError(t, err, "scope %q", scope)
		assert.Equal(t, newRecordedUser(t, name, "red"), user)
		_, err = byEmail.Get(ctx, "unknown@example.com")
		assert.ErrorIs(t, err, levee.ErrNotFound, "scope %q", scope)
	}
}

// The filter was built from the keys 0 to 49, and Invalidate added 50. None of them has
// an entry, so a Get returns a value only if the filter passes its key to the loader.
func checkRecordedBloomFilter(t *testing.T, client *redis.Client) {
	const keyCount = 51
	ctx, cfg := t.Context(), newRecordedConfig[int, int](t, client, "bloom")
	cfg.Prefix = recordedPrefix
	cfg.Read = levee.ReadThrough(loader.Func(func(_ context.Context, key int) (int, error) {
		if key >= keyCount {
			return 0, levee.ErrNotFound
		}
		return key, nil
	}))
	cfg.Guards = append(cfg.Guards, newRecordedBloomGuard[int](t))
	cache := openRecordedCache(t, cfg)
	require.NoError(t, cache.WaitBloom(ctx))
	for key := range keyCount {
		assertRecordedValue(ctx, t, cache, key, key)
		assertRecordedNotFound(ctx, t, cache, keyCount+key)
	}
	assert.EqualValues(t, keyCount, cache.Stats().Bloom.Rejections)
}

// A recordedQueue is a write-behind cache that cannot flush before drain, because its
// partitions appear to be leased to another process.
type recordedQueue[K comparable, V any] struct {
	*levee.Cache[K, V]
	setLeaseDeadlines func(unixMillis int64)

	mu      sync.Mutex
	flushed []levee.Change[K, V]
}

func openRecordedQueue[K comparable, V any](t *testing.T, cfg levee.Config[K, V]) *recordedQueue[K, V] {
	q := &recordedQueue[K, V]{setLeaseDeadlines: func(unixMillis int64) {
		for partition := range 4 {
			key := fmt.Sprintf("%slevee-queue:{%s:%d}:lease", cfg.Prefix, cfg.Name, partition)
			require.NoError(t, cfg.Redis.Set(t.Context(), key, fmt.Sprint("wOTHERFLUSHER ", unixMillis), 0).Err())
		}
	}}
	q.setLeaseDeadlines(1e15)
	cfg.Write = levee.WriteBehind(func(_ context.Context, changes []levee.Change[K, V]) error {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.flushed = append(q.flushed, changes...)
		return nil
	}, levee.WriteBehindConfig{AllowVolatile: true})
	q.Cache = openRecordedCache(t, cfg)
	return q
}

// drain returns the flushed changes. Delivery is at least once, so they may repeat.
func (q *recordedQueue[K, V]) drain(t *testing.T) []levee.Change[K, V] {
	q.setLeaseDeadlines(0)
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	require.NoError(t, q.Drain(ctx))
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.flushed
}

func checkRecordedQueue(t *testing.T, client *redis.Client) {
	type change = levee.Change[recordedKey, recordedUser]
	waiting := change{Key: recordedKey{1, "waiting:%"}, Value: newRecordedUser(t, "ada", "red"), Version: 1577836819068759}
	deleted := change{Key: recordedKey{1, "deleted"}, Deleted: true, Version: 1577836819072006}
	failed := change{Key: recordedKey{1, "failed"}, Value: newRecordedUser(t, "bob", "invalid"), Version: 1577836819056230}
	const failure = "invalid team: levee: the database rejected the change"
	const partition = recordedPrefix + "levee-queue:{queue:3}:" // of failed.Key

	ctx, cfg := t.Context(), newRecordedConfig[recordedKey, recordedUser](t, client, "queue")
	cfg.Prefix = recordedPrefix
	countLogAndReceipts := func() int64 { return client.Exists(ctx, partition+"settled", partition+"receipts").Val() }
	require.EqualValues(t, 2, countLogAndReceipts())
	queue := openRecordedQueue(t, cfg)

	assertRecordedValue(ctx, t, queue.Cache, recordedKey{1, "flushed"}, newRecordedUser(t, "eve", "red"))
	for range 2 { // from the entries, then from the queue
		assertRecordedValue(ctx, t, queue.Cache, waiting.Key, waiting.Value)
		assertRecordedValue(ctx, t, queue.Cache, failed.Key, failed.Value)
		assertRecordedNotFound(ctx, t, queue.Cache, deleted.Key)
		require.NoError(t, queue.Clear(ctx))
	}
	for key, expected := range map[recordedKey]*levee.QueuedInfo{
		waiting.Key:    {Version: waiting.Version},
		deleted.Key:    {Version: deleted.Version, Deleted: true},
		failed.Key:     {Version: failed.Version, Failure: failure},
		{1, "flushed"}: nil,
	} {
		assert.Equal(t, expected, inspectRecordedKey(ctx, t, queue.Cache, key).Queued, "key %v", key)
	}

	waitUntil(t, func() bool { return countLogAndReceipts() == 0 }, "the sweep must delete the expired log records and receipts")

	var failedChanges []change
	for failedChange, err := range queue.Failed(ctx) {
		require.NoError(t, err)
		failedChanges = append(failedChanges, failedChange.Change)
		assert.EqualError(t, failedChange.Err, failure)
		require.NoError(t, failedChange.Retry(ctx))
	}
	assert.Equal(t, []change{failed}, failedChanges)
	assertRecordedChanges(t, []change{waiting, deleted, failed}, queue.drain(t))

	_, err := queue.Save(ctx, failed.Key, waiting.Value)
	require.NoError(t, err)
	assert.EqualValues(t, 1, client.ZCard(ctx, partition+"receipts").Val(), "a Save adds a receipt")
}

// With a time key or Config.Key, a change stores its key as well as its value.
func checkRecordedQueuedKeys(t *testing.T, client *redis.Client) {
	daysConfig := newRecordedConfig[time.Time, recordedUser](t, client, "queue-days")
	daysConfig.Codec = newRecordedUserCodec()
	assertRecordedChanges(t, []levee.Change[time.Time, recordedUser]{
		{Key: time.Date(2019, 1, 2, 0, 0, 0, 0, loadRecordedZone(t)), Value: newRecordedUser(t, "ada", "red"), Version: 1577836819083882},
	}, openRecordedQueue(t, daysConfig).drain(t))

	documentsConfig := newRecordedConfig[string, recordedDocument](t, client, "queue-documents")
	documentsConfig.Codec, documentsConfig.Key = newRecordedDocumentCodec(), strings.ToLower
	assertRecordedChanges(t, []levee.Change[string, recordedDocument]{
		{Key: "MixedCase", Value: newRecordedDocument(t), Version: 1577836819098058},
	}, openRecordedQueue(t, documentsConfig).drain(t))
}

// assertRecordedChanges ignores order and duplicates.
func assertRecordedChanges[K comparable, V any](t *testing.T, expected, actual []levee.Change[K, V]) {
	t.Helper()
	assert.Subset(t, actual, expected)
	assert.Subset(t, expected, actual)
}

// Redis was restarted from a snapshot after the entries of the cache "restart" were
// stored. The record's valid_from invalidates the loaded entry, but not the one from Set.
func checkRecordedServerRecord(t *testing.T, client *redis.Client) {
	const recordKey = "levee-server:{0}"
	ctx := t.Context()
	expected := client.HGetAll(ctx, recordKey).Val()
	cache := openRecordedCache(t, newRecordedConfig[string, string](t, client, "restart"))
	assertRecordedValue(ctx, t, cache, "set", "before the restart")
	assert.Equal(t, "invalidated", inspectRecordedKey(ctx, t, cache, "loaded").State)

	actual := client.HGetAll(ctx, recordKey).Val()
	assert.NotEqual(t, expected["time"], actual["time"], "the cache must update this record")
	expected["time"] = actual["time"]
	assert.Equal(t, expected, actual, "an upgrade is not a server change")
}
