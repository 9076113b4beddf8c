package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"net/netip"
	"net/url"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/loader"
)

// These types are hashed into testdata/2890a0e.redis. Do not change them.
type (
	memberKey struct {
		Org  int
		User string
	}
	member struct {
		Role   string
		Joined time.Time
	}
	invoice struct {
		Issued, Due time.Time
		Total       money
		Serial      *big.Int
		From        netip.Addr
		Link        *url.URL
		Session     jsonSession
		Lines       []member
		Extra       map[string]any
		Scratch     func() `levee:"-"`
	}
)

func (k memberKey) formatHashField() string { return fmt.Sprint(k.Org, " ", k.User) }

func (m member) String() string {
	if m.Joined.IsZero() {
		return m.Role
	}
	return fmt.Sprintf("%s at %s in %q", m.Role, m.Joined.Format("15:04 -0700"), m.Joined.Location())
}

// A memberDatabase is the database of the caches in the dump. Its tables are Redis
// hashes, so the dump includes them.
type memberDatabase struct {
	client         *redis.Client
	failAllWrites  atomic.Bool
	rejectBadRoles atomic.Bool
}

const memberTableKey = "database"

func (db *memberDatabase) loadMember(ctx context.Context, key memberKey) (member, error) {
	role, err := db.client.HGet(ctx, memberTableKey, key.formatHashField()).Result()
	if errors.Is(err, redis.Nil) {
		err = levee.ErrNotFound
	}
	return member{Role: role}, err
}

func (db *memberDatabase) writeMembers(ctx context.Context, changes []levee.Change[memberKey, member]) (err error) {
	for _, change := range changes {
		switch {
		case db.rejectBadRoles.Load() && change.Value.Role == "bad":
			err = fmt.Errorf("bad role: %w", levee.ErrRejected)
		case db.failAllWrites.Load():
			err = errDatabase
		case change.Deleted:
			err = db.client.HDel(ctx, memberTableKey, change.Key.formatHashField()).Err()
		default:
			err = db.client.HSet(ctx, memberTableKey, change.Key.formatHashField(), change.Value.String()).Err()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (db *memberDatabase) writeDays(ctx context.Context, changes []levee.Change[time.Time, string]) error {
	if db.failAllWrites.Load() {
		return errDatabase
	}
	for _, change := range changes {
		if err := db.client.HSet(ctx, "days", change.Key.Format(time.RFC3339), change.Value).Err(); err != nil {
			return err
		}
	}
	return nil
}

// The entries in the dump have a TTL of 100 years.
func TestReadsDataOfRelease2890a0e(t *testing.T) {
	t.Parallel()
	const notFound = "not found"
	ctx, client := t.Context(), testenv.StartRedis(t).Client()
	restoreDump(t, client, "2890a0e")
	db := &memberDatabase{client: client}
	db.failAllWrites.Store(true) // preserves the recorded queue
	db.rejectBadRoles.Store(true)

	queueConfig := levee.WriteBehindConfig{Interval: time.Hour, AllowVolatile: true}
	newMemberConfig := func(name string) levee.Config[memberKey, member] {
		cfg := newRecordedConfig[memberKey, member](t, client, name)
		cfg.Read = levee.ReadThrough(loader.Func(db.loadMember))
		return cfg
	}
	getMember := func(t *testing.T, cache *levee.Cache[memberKey, member], key memberKey) string {
		t.Helper()
		value, err := cache.Get(ctx, key)
		if errors.Is(err, levee.ErrNotFound) {
			return notFound
		}
		require.NoError(t, err, "key %v", key)
		return value.String()
	}

	t.Run("values", func(t *testing.T) {
		issued := time.Date(2025, 3, 27, 8, 0, 0, 5, time.UTC)
		expected := &invoice{
			Issued: issued, Due: issued.In(time.FixedZone("", 3600)), // this release stored offsets without zone names
			Total: money{1999}, Serial: new(big.Int).Lsh(big.NewInt(3), 100),
			From: netip.MustParseAddr("192.0.2.1"), Link: &url.URL{Scheme: "https", User: url.User("ada"), Host: "example.com"},
			Session: jsonSession{User: "ada"}, Lines: []member{{"line", issued}}, Extra: map[string]any{"a": []any{1.5, "x", nil}},
		}
		cfg := newRecordedConfig[memberKey, *invoice](t, client, "invoices")
		cfg.Read = nil
		actual, _, err := openRecordedCache(t, cfg).Peek(ctx, memberKey{1, "a:b%"})
		require.NoError(t, err)
		assert.Equal(t, expected, actual)
	})
	t.Run("tags", func(t *testing.T) {
		cfg := newMemberConfig("set")
		cfg.Tags = func(key memberKey, _ member) []string { return []string{fmt.Sprint("org:", key.Org)} }
		cache := openRecordedCache(t, cfg)
		assert.Equal(t, "owner", getMember(t, cache, memberKey{1, "kept"}))
		assert.Equal(t, notFound, getMember(t, cache, memberKey{2, "dropped"}))
		assert.Equal(t, "guest", getMember(t, cache, memberKey{2, "later"}))
		require.NoError(t, cache.InvalidateTags(ctx, "org:1"))
		assert.Equal(t, notFound, getMember(t, cache, memberKey{1, "kept"}))
		assert.Equal(t, "guest", getMember(t, cache, memberKey{2, "later"}))
	})
	t.Run("Bloom filter", func(t *testing.T) {
		cfg := newMemberConfig("filtered")
		cfg.Guards = append(cfg.Guards, newRecordedBloomGuard[memberKey](t))
		cache := openRecordedCache(t, cfg)
		require.NoError(t, cache.WaitBloom(ctx))
		for n := range 20 {
			assert.Equal(t, "listed", getMember(t, cache, memberKey{4, strconv.Itoa(n)}))
			assert.Equal(t, notFound, getMember(t, cache, memberKey{5, strconv.Itoa(n)}))
		}
		assert.Positive(t, cache.Stats().Bloom.Rejections)
	})
	t.Run("queue", func(t *testing.T) {
		cfg := newMemberConfig("queued")
		cfg.Write = levee.WriteBehind(db.writeMembers, queueConfig)
		members := openRecordedCache(t, cfg)
		daysConfig := newRecordedConfig[time.Time, string](t, client, "days")
		daysConfig.Key = func(day time.Time) string { return day.Format(time.DateOnly) }
		daysConfig.Codec = levee.CodecFunc("v1",
			func(value string) ([]byte, error) { return []byte(value), nil },
			func(data []byte) (string, error) { return string(data), nil })
		daysConfig.Write = levee.WriteBehind(db.writeDays, queueConfig)
		days := openRecordedCache(t, daysConfig)

		const waiting = `admin at 09:00 +0100 in ""`
		for range 2 { // from the entries, then from the queue
			assert.Equal(t, waiting, getMember(t, members, memberKey{3, "waiting"}))
			assert.Equal(t, notFound, getMember(t, members, memberKey{3, "leaving"}))
			require.NoError(t, members.Clear(ctx))
		}
		var failures []string
		for failed, err := range members.Failed(ctx) {
			require.NoError(t, err)
			failures = append(failures, fmt.Sprint(failed.Key, failed.Value))
			assert.ErrorContains(t, failed.Err, "bad role")
			db.failAllWrites.Store(false)
			db.rejectBadRoles.Store(false)
			require.NoError(t, failed.Retry(ctx))
		}
		require.Equal(t, []string{"{3 failed} bad"}, failures)

		require.NoError(t, members.Drain(ctx))
		require.NoError(t, days.Drain(ctx))
		assert.Equal(t, []any{waiting, "bad", nil}, client.HMGet(ctx, memberTableKey, "3 waiting", "3 failed", "3 leaving").Val())
		assert.Equal(t, map[string]string{"2025-01-02T00:00:00+09:00": "holiday"}, client.HGetAll(ctx, "days").Val())
	})
}
