package store

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/keyspace"
	"github.com/levee-cache/levee/internal/local"
	"github.com/levee-cache/levee/internal/stats"
	"github.com/levee-cache/levee/internal/testenv"
)

const (
	testKey   = "levee:p:k"
	rawLease  = "L\x01lrevision"
	rawValues = "L\x01vREVISION..."
)

var rawLargeValues = rawValues + strings.Repeat("x", conn.MaxLuaValueSize)

// A keyFixture is a Store with helpers that operate on testKey.
type keyFixture struct {
	*testing.T
	store   *Store
	backend backend
}

// newKeyFixture uses the memory backend if client is nil.
func newKeyFixture(t *testing.T, client redis.UniversalClient, replicaLag time.Duration) keyFixture {
	cfg := Config{
		Keys: keyspace.New("", "p"), Limits: local.Limits{MaxEntries: 10}, Tagged: true, Logger: slog.Default(), Counters: &stats.Counters{},
		LoadTimeout: time.Minute, RedisTimeout: time.Minute, ReplicaLag: replicaLag,
	}
	if client != nil {
		var err error
		cfg.Conn, err = conn.Open(conn.Config{
			Client: client, Channel: cfg.Keys.Channel, CheckKey: cfg.Keys.EntryPrefix(""),
			Timeout: cfg.RedisTimeout, Logger: cfg.Logger, Counters: cfg.Counters,
		})
		require.NoError(t, err)
		t.Cleanup(cfg.Conn.Close)
	}
	s := Open(t.Context(), cfg)
	t.Cleanup(s.Close)
	s.markers.stop() // a background renewal that races with Commit would leave a tombstone
	return keyFixture{t, s, s.backend}
}

func forEachRedisBackend(t *testing.T, replicaLag time.Duration, test func(f keyFixture)) {
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		test(newKeyFixture(t, newClient(), replicaLag))
	})
	t.Run("large values", func(t *testing.T) {
		testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
			f := newKeyFixture(t, newClient(), replicaLag)
			f.store.cfg.Conn.RecordValueSize(2 * conn.MaxLuaValueSize)
			test(f)
		})
	})
}

func forEachBackend(t *testing.T, replicaLag time.Duration, test func(f keyFixture)) {
	forEachRedisBackend(t, replicaLag, test)
	t.Run("memory", func(t *testing.T) { test(newKeyFixture(t, nil, replicaLag)) })
}

func (f keyFixture) getRaw() string { return f.backend.get(f.Context(), testKey).Raw }

func (f keyFixture) getKind() entry.Kind {
	var e entry.Entry
	e.Parse(f.getRaw(), entry.Type{})
	return e.Kind
}

func (f keyFixture) swapEntry(expected, raw string) swapResult {
	result := f.backend.swap(f.Context(), []Swap{{Key: testKey, Expected: expected, Raw: raw, TTL: 60_000}})[0]
	require.NoError(f, result.Err)
	return result
}

func (f keyFixture) requestWakeup(versionPrefix string) bool {
	return f.backend.requestWakeups(f.Context(), []string{testKey}, []string{versionPrefix})
}

func (f keyFixture) acquireLease() leaseResult {
	result := f.backend.acquire(f.Context(), []string{testKey})[0]
	require.NoError(f, result.Err)
	return result
}

func (f keyFixture) invalidateKeys(doubleDeleteDelay time.Duration, keys ...string) {
	require.NoError(f, errs.First(f.backend.unmark(f.Context(), newTargets(keys), doubleDeleteDelay)))
}

func TestDuplicateKeyIsAcquiredOnce(t *testing.T) {
	forEachBackend(t, 0, func(f keyFixture) {
		results := f.backend.getOrAcquireMany(f.Context(), []string{testKey, testKey})
		assert.True(f, results[0].acquired)
		assert.False(f, results[1].acquired)
		assert.Equal(f, f.getRaw(), results[1].Raw)
	})
}

func TestAcquireReturnsDoubleDeleteDelay(t *testing.T) {
	forEachBackend(t, 0, func(f keyFixture) {
		assert.Zero(f, f.acquireLease().doubleDeleteDelay)
		f.invalidateKeys(time.Hour, "levee:p:first", testKey)
		f.invalidateKeys(0, testKey) // as Clear does
		assert.Equal(f, entry.Tombstone, f.getKind())
		lease := f.acquireLease()
		assert.True(f, lease.acquired)
		assert.InDelta(f, time.Hour, lease.doubleDeleteDelay, float64(time.Minute))
	})
}

func TestMemoryBackendKeepsLaterDoubleDeleteDeadline(t *testing.T) {
	f := newKeyFixture(t, nil, 0)
	f.invalidateKeys(time.Hour, testKey)
	f.invalidateKeys(time.Second, testKey)
	assert.InDelta(t, time.Hour, f.acquireLease().doubleDeleteDelay, float64(time.Minute))
}

func TestSwap(t *testing.T) {
	forEachBackend(t, 0, func(f keyFixture) {
		assert.False(f, f.swapEntry(rawLease, rawValues).applied)
		lease := f.acquireLease()
		require.True(f, lease.acquired)
		assert.Equal(f, lease.Raw, f.getRaw())

		rejected := f.acquireLease()
		assert.False(f, rejected.acquired)
		assert.Equal(f, lease.Raw, rejected.Raw)
		assert.True(f, f.swapEntry(lease.Raw, rawValues).applied)
		assert.Equal(f, rawValues, f.swapEntry(lease.Raw, rawLease).Raw)
		assert.True(f, f.swapEntry(rawValues[:entry.RevisionEnd], "").applied)
		assert.Empty(f, f.getRaw())
	})
}

func TestSwapLargeValue(t *testing.T) {
	forEachBackend(t, 0, func(f keyFixture) {
		assert.False(f, f.swapEntry(rawLease, rawLargeValues).applied)
		lease := f.acquireLease().Raw
		assert.Equal(f, lease, f.swapEntry(rawValues, rawLargeValues).Raw)
		f.requestWakeup(lease)
		require.True(f, f.swapEntry(lease, rawLargeValues).applied)
		assert.Equal(f, rawLargeValues, f.swapEntry(lease, rawLargeValues+"!").Raw)
		assert.True(f, f.swapEntry(rawValues[:entry.RevisionEnd], rawLargeValues+"!").applied)
		assert.Equal(f, rawLargeValues+"!", f.getRaw())
	})
}

func TestWakeupRequestPreservesLease(t *testing.T) {
	forEachBackend(t, 0, func(f keyFixture) {
		assert.False(f, f.requestWakeup(rawLease))
		lease := f.acquireLease().Raw
		assert.False(f, f.requestWakeup(rawValues))
		assert.True(f, f.requestWakeup(lease))
		assert.True(f, f.requestWakeup(lease), "second waiter")
		assert.Equal(f, lease, entry.VersionPrefixOf(f.acquireLease().Raw))
		assert.True(f, f.swapEntry(lease, rawValues).applied)
	})
}
