package e2e

import (
	"context"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/pubsub"
	"github.com/levee-cache/levee/internal/testenv"
)

// A stalenessFixture has a writer, and a reader with a local tier behind a proxy.
type stalenessFixture struct {
	*testenv.Proxy
	server              *testenv.Server
	db                  *database
	writer, localReader *rowCache
}

// newStalenessFixture returns with row 1 in the local tier.
func newStalenessFixture(t *testing.T) *stalenessFixture {
	fixture := &stalenessFixture{server: testenv.StartRedis(t), db: newDatabase(2)}
	fixture.Proxy = testenv.NewProxy(t, fixture.server.Addr)
	fixture.writer, fixture.localReader = openCache(t, fixture.db.newConfig(fixture.server.Client())), openCache(t, fixture.db.newConfig(fixture.Client()), withLocalRows)
	waitForLocalHit(t, fixture.localReader, 1)
	return fixture
}

func waitForLocalHit(t testing.TB, cache *rowCache, id int) {
	t.Helper()
	before := cache.Stats().LocalHits
	waitUntil(t, func() bool { return getVersion(t, cache, id) > 0 && cache.Stats().LocalHits > before })
}

func isInvalidationMessage(cmd testenv.Command, reply string) bool {
	return len(cmd) == 0 && strings.Contains(reply, pubsub.FormatMessage(pubsub.Invalidate, rowEntryKey(1)))
}

// The reader learns of the write from its rejected fill, before the message arrives.
func TestRejectedFillIsNotKeptInLocalTier(t *testing.T) {
	t.Parallel()
	server, db := testenv.StartRedis(t), newDatabase(1)
	proxy := testenv.NewProxy(t, server.Addr)
	writer, reader := openCache(t, db.newConfig(server.Client())), openCache(t, db.newConfig(proxy.Client()), withLocalRows)
	slowLoad := db.blockNextRead(t)
	slowRead := getAsync(t.Context(), reader, 1)
	slowLoad.waitUntilBlocked()

	defer proxy.HoldReply(isInvalidationMessage).Release()
	mustSaveRow(t, writer, 1)
	require.Equal(t, 2, getVersion(t, reader, 1))
	slowLoad.release()
	assertResult(t, 1, slowRead)
	assert.Equal(t, 2, getVersion(t, reader, 1))
}

func TestLocalStalenessIsAtMostOneSecond(t *testing.T) {
	t.Parallel()
	flood := func(t *testing.T, fixture *stalenessFixture) {
		admin, largeMessage := fixture.server.Client(), strings.Repeat(pubsub.FormatMessage(pubsub.Invalidate, "another key"), 50_000)
		for range 20 {
			require.NoError(t, admin.Publish(t.Context(), "levee:row", largeMessage).Err())
		}
	}
	for name, writeWithSubscriberFault := range map[string]func(*testing.T, *stalenessFixture){
		"closed": func(t *testing.T, fixture *stalenessFixture) {
			fixture.HoldReply(isInvalidationMessage)
			mustSaveRow(t, fixture.writer, 1)
			fixture.CloseSubscribers()
		},
		"blackholed": func(t *testing.T, fixture *stalenessFixture) {
			fixture.BlackholeSubscribers()
			mustSaveRow(t, fixture.writer, 1)
		},
		"stalled": func(t *testing.T, fixture *stalenessFixture) {
			t.Cleanup(fixture.HoldReply(isInvalidationMessage).Release)
			mustSaveRow(t, fixture.writer, 1)
		},
		"flooded": func(t *testing.T, fixture *stalenessFixture) {
			flood(t, fixture)
			mustSaveRow(t, fixture.writer, 1)
		},
		"flooded until Redis disconnects": func(t *testing.T, fixture *stalenessFixture) {
			runRedisCommand(t, fixture.server, "CONFIG", "SET", "client-output-buffer-limit", "pubsub 64kb 0 0")
			flood(t, fixture)
			mustSaveRow(t, fixture.writer, 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fixture := newStalenessFixture(t)
			writeWithSubscriberFault(t, fixture)
			time.Sleep(time.Second)
			assert.Equal(t, 2, getVersion(t, fixture.localReader, 1))
		})
	}
}

func TestLocalStalenessSubscriptionGapClearsTier(t *testing.T) {
	t.Parallel()
	fixture := newStalenessFixture(t)
	fixture.BlackholeSubscribers()
	mustSaveRow(t, fixture.writer, 1)
	fixture.ClearFaults()
	// Row 1 is not read until the subscription is valid again.
	waitUntil(t, func() bool {
		getVersion(t, fixture.localReader, 2)
		time.Sleep(pubsub.MaxStaleness)
		before := fixture.localReader.Stats().LocalHits
		getVersion(t, fixture.localReader, 2)
		return fixture.localReader.Stats().LocalHits > before
	})
	assert.Equal(t, 2, getVersion(t, fixture.localReader, 1))
}

func TestLocalStalenessPreservesReadYourWrites(t *testing.T) {
	t.Parallel()
	for name, inject := range map[string]func(*testenv.Proxy){
		"without a subscription": (*testenv.Proxy).BlackholeSubscribers,
		"without Redis":          (*testenv.Proxy).Blackhole,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy, db := testenv.NewProxy(t, testenv.StartRedis(t).Addr), newDatabase(1)
			cache := openCache(t, db.newConfig(proxy.Client()), withLocalRows, withDefaultRedisTimeout)
			inject(proxy)
			for expected := 2; expected < 50; expected++ {
				waitForLocalHit(t, cache, 1)
				mustSaveRow(t, cache, 1)
				require.Equal(t, expected, getVersion(t, cache, 1))
			}
		})
	}
}

func TestLocalStalenessSupersededReplyIsNotCached(t *testing.T) {
	t.Parallel()
	fixture := newStalenessFixture(t)
	getVersion(t, fixture.writer, 2)
	reply := fixture.HoldReply(func(cmd testenv.Command, _ string) bool { return cmd.Contains(rowEntryKey(2)) })
	early := getAsync(t.Context(), fixture.localReader, 2)
	reply.Wait()

	mustSaveRow(t, fixture.writer, 2)
	// Invalidation messages arrive in order, so that of row 2 has been received once row 1
	// is evicted from the local tier.
	mustSaveRow(t, fixture.writer, 1)
	waitUntil(t, func() bool {
		ctx, cancel := context.WithCancel(t.Context())
		cancel() // so only the local tier can return a value
		_, ok, _ := fixture.localReader.Peek(ctx, 1)
		return !ok
	})
	reply.Release()
	assertResult(t, 1, early)
	assert.Equal(t, 2, getVersion(t, fixture.localReader, 2))
}

func TestLocalStalenessTierServesHotKeysDuringOutage(t *testing.T) {
	t.Parallel()
	db := newDatabase(1)
	cache, _ := openWithSuspendedRedis(t, db, withLocalRows)
	before, reads, start := db.callCount.Load(), 0, time.Now()
	for ; time.Since(start) < 3*time.Second; reads++ {
		getVersion(t, cache, 1)
		time.Sleep(time.Millisecond)
	}
	loads := db.callCount.Load() - before
	t.Logf("%d reads made %d loads", reads, loads)
	assert.LessOrEqual(t, loads, 1+int64(time.Since(start)/pubsub.MaxStaleness))

	db.incrementVersion(1) // simulates a process whose invalidation cannot be delivered
	time.Sleep(time.Second)
	assert.Equal(t, 2, getVersion(t, cache, 1))
}

func TestLocalStalenessIsBoundedWithoutChannelPermission(t *testing.T) {
	t.Parallel()
	for name, rules := range map[string][]any{
		"no channels":     {"resetchannels"},
		"only heartbeats": {"resetchannels", "&levee:heartbeat:*"},
		"no PUBLISH":      {"allchannels", "-publish"},
		"no Pub/Sub":      {"allchannels", "-@pubsub"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, db, log := testenv.StartRedis(t), newDatabase(1), &logBuffer{}
			runRedisCommand(t, server, append([]any{"ACL", "SETUSER", "app", "on", ">secret", "allkeys", "+@all"}, rules...)...)
			newClient := func() *redis.Client {
				client := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "app", Password: "secret"})
				t.Cleanup(func() { _ = client.Close() })
				return client
			}
			writer := openCache(t, db.newConfig(newClient()), func(cfg *rowConfig) { cfg.StrictWrites = true })
			localReader := openCache(t, db.newConfig(newClient()), withLocalRows, func(cfg *rowConfig) { cfg.Logger = log.logger() })
			for expected := 2; expected <= 3; expected++ {
				waitForLocalHit(t, localReader, 1)
				mustSaveRow(t, writer, 1)
				time.Sleep(time.Second)
				assert.Equal(t, expected, getVersion(t, localReader, 1))
			}
			assert.Equal(t, 1, log.count("Pub/Sub is not permitted"))
			assert.Equal(t, 1, log.count("\n"))
		})
	}
}

// BenchmarkInvalidationLag reports how long the local tier of another process serves a
// row, measured from the start of its Invalidate.
func BenchmarkInvalidationLag(b *testing.B) {
	server, db := testenv.StartRedis(b), newDatabase(1)
	writer, localReader := openCache(b, db.newConfig(server.Client())), openCache(b, db.newConfig(server.Client()), withLocalRows)
	var lags []time.Duration
	for b.Loop() {
		old := getVersion(b, localReader, 1)
		db.incrementVersion(1)
		start, done := time.Now(), make(chan error)
		go func() { done <- writer.Invalidate(b.Context(), 1) }()
		lastOld := start
		for ; getVersion(b, localReader, 1) == old; runtime.Gosched() {
			lastOld = time.Now()
		}
		lags = append(lags, lastOld.Sub(start))
		require.NoError(b, <-done)
	}
	slices.Sort(lags)
	b.ReportMetric(float64(lags[len(lags)/2].Microseconds()), "p50-µs")
	b.ReportMetric(float64(lags[len(lags)*99/100].Microseconds()), "p99-µs")
}
