package e2e

import (
	"context"
	"maps"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
)

const billingPrefix = "billing:"

func withPrefix(prefix string) func(*rowConfig) { return func(cfg *rowConfig) { cfg.Prefix = prefix } }

// startBillingRedis starts a server and returns a client factory for a user restricted
// to billingPrefix. The test fails if Redis denied that user a key or channel.
func startBillingRedis(t *testing.T) (newClient func() *redis.Client) {
	server := testenv.StartRedis(t)
	runRedisCommand(t, server, "ACL", "SETUSER", "billing", "on", ">secret",
		"~"+billingPrefix+"*", "resetchannels", "&"+billingPrefix+"*", "+@all", "-@dangerous", "+info")
	admin := server.Client()
	t.Cleanup(func() {
		denials, err := admin.ACLLog(context.Background(), 100).Result()
		require.NoError(t, err)
		for _, denial := range denials {
			assert.Equal(t, "command", denial.Reason, "denied: %s", denial.Object)
		}
	})
	return func() *redis.Client {
		client := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "billing", Password: "secret"})
		t.Cleanup(func() { _ = client.Close() })
		return client
	}
}

func TestPrefixCoversEntriesTagsIndexesAndChannels(t *testing.T) {
	t.Parallel()
	newClient, db, ctx := startBillingRedis(t), newDatabase(10), t.Context()
	edits := []func(*rowConfig){withPrefix(billingPrefix), withTags("all"), withLocalRows}
	writer, reader := openCache(t, db.newConfig(newClient()), edits...), openCache(t, db.newConfig(newClient()), edits...)
	index := newNameIndex(t, writer, db)

	loadBarrier := db.blockNextRead(t)
	loading := getAsync(ctx, writer, 2)
	loadBarrier.waitUntilBlocked()
	waiting := getAsync(ctx, reader, 2)
	waitUntil(t, func() bool { return reader.Stats().LockWaits == 1 })
	loadBarrier.release()
	assertResult(t, 1, loading)
	assertResult(t, 1, waiting)

	large := newNamedRow(strings.Repeat("x", 1<<20))
	require.NoError(t, extractError(writer.Save(ctx, 3, large)))
	assert.True(t, isCached(t, reader, 3))
	assert.True(t, mustTouch(t, writer, 3))
	db.rename(4, "ann")
	warmName(ctx, t, index, "ann")

	expected := 1
	for _, name := range []string{"Invalidate", "InvalidateTags", "Clear"} {
		waitForLocalHit(t, reader, 1)
		require.NoError(t, levee.Tx(ctx, func(ctx context.Context) error {
			defer db.incrementVersion(1)
			return rowInvalidations[name](ctx, writer)
		}))
		expected++
		waitUntil(t, func() bool { return getVersion(t, reader, 1) == expected }, name)
	}
	for name, method := range cacheMethods(ctx, writer) {
		if name != "Warm" { // Warm would wait for the double deletes of the other methods
			assert.NoError(t, method(5), name)
		}
	}
	assert.Zero(t, writer.Stats().RedisErrors+reader.Stats().RedisErrors)
}

func TestPrefixCoversTheBloomFilter(t *testing.T) {
	t.Parallel()
	db := newBloomTable(10)
	cache := openBloom(t, db.newConfig(startBillingRedis(t)()), withPrefix(billingPrefix))
	mustSaveRow(t, cache, 707)
	rebuildBloom(t, cache)
	waitUntil(t, func() bool { return bloomRejects(t, cache, 1000+int(cache.Stats().Absences)) })
	assert.Equal(t, 1, getVersion(t, cache, 707))
	assert.Zero(t, cache.Stats().RedisErrors)
}

func TestPrefixCoversTheQueue(t *testing.T) {
	t.Parallel()
	db := newFakeTable()
	db.onWrite(func(_ context.Context, _ int, batch []noteChange) error {
		if validateNotes(batch) != nil {
			return levee.ErrRejected
		}
		return nil
	})
	cfg := db.newConfig(startBillingRedis(t)(), flushOnDrain)
	cfg.Prefix = billingPrefix
	cache, expected := openCache(t, cfg), map[int]string{1: "small", 2: strings.Repeat("x", 1<<20)}
	for id, note := range expected {
		saveNote(t, cache, id, note)
	}
	saveNote(t, cache, 3, "bad")
	drainQueue(t, cache)
	assert.True(t, maps.Equal(expected, db.getRows()))
	failed := listFailedChanges(t, cache)
	require.Len(t, failed, 1)
	require.NoError(t, failed[0].Discard(t.Context()))
	assert.Zero(t, cache.Stats().RedisErrors)
}

func TestPrefixesIsolateCachesWithSameName(t *testing.T) {
	t.Parallel()
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		client := newClient()
		var caches []*rowCache
		for i, prefix := range []string{"*", "?:", "[ab]:", `\a:`, "", "a:", "b:", "a:b:"} {
			cache := openCache(t, newDatabase(0).newConfig(client), withPrefix(prefix), withTags("all"), withoutStrategies)
			require.NoError(t, cache.Set(t.Context(), 1, row{Version: i}))
			assert.EqualValues(t, 1, client.Exists(t.Context(), prefix+rowEntryKey(1)).Val(), prefix)
			caches = append(caches, cache)
		}
		for i, cache := range caches {
			assert.Equal(t, i, getVersion(t, cache, 1))
			require.NoError(t, cache.Clear(t.Context()))
			assert.False(t, isCached(t, cache, 1))
			require.NoError(t, cache.InvalidateTags(t.Context(), "all"))
		}
	})
}
