package bloom

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/lua"
	"github.com/levee-cache/levee/internal/stats"
	"github.com/levee-cache/levee/internal/testenv"
)

const testTimeout = 20 * time.Second

// newFilter returns an unstarted filter whose scan yields the result of listKeys.
func newFilter(t *testing.T, client redis.UniversalClient, capacity int, listKeys func() []string) *Filter {
	lifecycleCtx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	logger := slog.New(slog.DiscardHandler)
	c, err := conn.Open(conn.Config{Client: client, CheckKey: "probe", Timeout: testTimeout, Logger: logger, Counters: &stats.Counters{}})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return New(Config{
		Name: "row", Conn: c, Logger: logger, LifecycleCtx: lifecycleCtx, LoadTimeout: testTimeout,
		Capacity: capacity, Rate: 0.01, RebuildInterval: time.Hour, Keys: newScanner(listKeys),
	})
}

func newScanner[T any](listKeys func() []T) func(context.Context) iter.Seq2[T, error] {
	return func(context.Context) iter.Seq2[T, error] {
		return func(yield func(T, error) bool) {
			for _, key := range listKeys() {
				if !yield(key, nil) {
					return
				}
			}
		}
	}
}

func startReadyFilter(t *testing.T, client redis.UniversalClient, capacity int, keys ...string) *Filter {
	f := newFilter(t, client, capacity, func() []string { return keys })
	f.Start(nil)
	require.NoError(t, f.Wait(t.Context()))
	return f
}

func isRejected(t *testing.T, f *Filter, key string) bool {
	return f.Rejects(t.Context(), []string{key})[0]
}

func TestStoredFormat(t *testing.T) {
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		client := newClient()
		f := startReadyFilter(t, client, 1, "levee:row:1")
		require.NoError(t, errs.First(f.Add(t.Context(), []string{"levee:row:2"})))

		assert.ElementsMatch(t, []string{"levee-bloom:{row}:live", "levee-bloom:{row}:recent"}, testenv.ListKeys(t, client))
		live := client.Get(t.Context(), f.keys[0]).Val()
		assert.Regexp(t, `^B1 r 07 000000128 \w{8}\d{16} \w{8} 0000000000001 \d{13}\n$`, live[:headerSize])
		var setBits []int
		for bit := range 8 * minSize {
			if live[headerSize+bit/8]&(0x80>>(bit%8)) != 0 {
				setBits = append(setBits, bit)
			}
		}
		assert.Equal(t, []int{68, 98, 124, 128, 130, 186, 200, 227, 303, 354, 369, 376, 433, 894}, setBits)
		assert.Regexp(t, `^10{43}1\d{13}134769060658376069722133189054$`, client.Get(t.Context(), f.keys[2]).Val())
		assert.Negative(t, client.PTTL(t.Context(), f.keys[0]).Val(), "the live bitmap must not keep the lease TTL")
	})
}

func TestScriptsAndBuildSetSameBits(t *testing.T) {
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		client, random := newClient(), rand.New(rand.NewPCG(1, 2))
		for _, capacity := range []int{1, 997, 900_001} { // the last is grown and merged in several chunks
			require.NoError(t, client.FlushAll(t.Context()).Err())
			expected := newBitmap(computeParameters(int64(capacity), 0.01))
			var scanned []string
			var added []string
			for range min(capacity, 50) {
				scanned, added = append(scanned, strconv.Itoa(random.Int())), append(added, strconv.Itoa(random.Int()))
				expected.add(hashKey(scanned[len(scanned)-1]))
				expected.add(hashKey(added[len(added)-1]))
			}
			var f *Filter
			f = newFilter(t, client, capacity, func() []string {
				assert.NoError(t, errs.First(f.Add(t.Context(), added)))
				return scanned
			})
			require.NoError(t, (&build{Filter: f, capacity: int64(capacity), scanTimeout: testTimeout, isFirst: true}).run())
			assert.True(t, string(expected.bytes) == client.Get(t.Context(), f.keys[0]).Val()[headerSize:], "capacity %d", capacity)
			assert.False(t, isRejected(t, f, scanned[0]))
		}
	})
}

func TestRedisErrorRejectsNoKey(t *testing.T) {
	f := startReadyFilter(t, testenv.StartRedis(t).Client(), 100)
	assert.True(t, isRejected(t, f, "nonexistent"))
	f.cfg.Conn.Close()
	assert.False(t, isRejected(t, f, "nonexistent"))
}

// The record is flushed between the two scans, in whichever order they run.
func TestBuildFindsRecordFlushedBetweenScans(t *testing.T) {
	flushed := false
	f := newFilter(t, testenv.StartRedis(t).Client(), 100, func() (keys []string) {
		if flushed {
			keys = []string{"flushed"}
		}
		flushed = true
		return keys
	})
	f.Start(newScanner(func() []string {
		keys := []string{"queued"}
		if !flushed {
			keys = append(keys, "flushed")
		}
		flushed = true
		return keys
	}))
	require.NoError(t, f.Wait(t.Context()))
	assert.False(t, isRejected(t, f, "flushed"))
	assert.False(t, isRejected(t, f, "queued"))
}

func TestBuildScriptsAreIdempotent(t *testing.T) {
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		client, ctx := newClient(), t.Context()
		f := newFilter(t, client, 1, nil)
		acquire := func(token, replacedID string) any {
			return f.runScript(ctx, acquireScript, token, replacedID, 1, minSize, true).Value
		}
		id := acquire("AAAAAAAA", "")
		require.NotNil(t, id)
		assert.Equal(t, id, acquire("AAAAAAAA", ""))
		assert.Nil(t, acquire("BBBBBBBB", ""), "another build holds the lease")
		assert.Nil(t, f.runScript(ctx, swapScript, id, 0).Value, "the staging bitmap is incomplete")

		require.NoError(t, f.runScript(ctx, growScript, id, minSize).Err)
		require.NoError(t, f.runScript(ctx, mergeScript, id, minSize-1, "\x0f").Err)
		require.NoError(t, f.runScript(ctx, growScript, id, minSize).Err)
		assert.Nil(t, f.runScript(ctx, swapScript, "another", 0).Value)
		for range 2 {
			assert.NotNil(t, f.runScript(ctx, swapScript, id, 0).Value)
		}
		assert.Equal(t, "\x0f", client.GetRange(ctx, f.keys[0], -1, -1).Val())

		assert.Nil(t, acquire("AAAAAAAA", ""), "replacedID is no longer live")
		for _, script := range []*lua.Script{growScript, mergeScript, renewScript, readLogScript, releaseScript} {
			assert.Nil(t, f.runScript(ctx, script, id, 1, "x").Value)
		}
		assert.Zero(t, client.Exists(ctx, f.keys[1]).Val())
	})
}

func TestNoKeyIsRejectedDuringRecoveryDelay(t *testing.T) {
	const outage = 200 * time.Millisecond
	proxy := testenv.NewProxy(t, testenv.StartRedis(t).Addr)
	client := redis.NewClient(&redis.Options{Addr: proxy.Addr, MaxRetries: -1, DialerRetries: 1})
	defer client.Close()
	f := startReadyFilter(t, client, 100)
	proxy.RefuseConnections()
	proxy.CloseConnections()
	require.False(t, isRejected(t, f, "nonexistent"))
	time.Sleep(outage)
	recoveredAt := time.Now()
	proxy.ClearFaults()
	require.Eventually(t, func() bool { return isRejected(t, f, "nonexistent") }, testTimeout, time.Millisecond)
	assert.GreaterOrEqual(t, time.Since(recoveredAt), outage, "other processes need time to retry their adds")
}

func TestFilterWithoutServerIDIsResetAfterServerChange(t *testing.T) {
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		ctx, client := t.Context(), newClient()
		f := newFilter(t, client, 1, func() []string { return nil })
		require.NoError(t, (&build{Filter: f, capacity: 1, scanTimeout: testTimeout, isFirst: true}).run())
		const buildIDOffset = len("B1 r 07 000000128 ")
		hourOldBuild := fmt.Sprint("anytoken", time.Now().Add(-time.Hour).UnixMicro(), " 00000000")
		require.NoError(t, client.SetRange(ctx, f.keys[0], int64(buildIDOffset), hourOldBuild).Err())

		require.NoError(t, f.runScript(ctx, statusScript, (2*time.Hour).Microseconds()).Err)
		assert.True(t, isRejected(t, f, "nonexistent"))
		require.NoError(t, f.runScript(ctx, statusScript, time.Minute.Microseconds()).Err)
		assert.False(t, isRejected(t, f, "nonexistent"))
	})
}
