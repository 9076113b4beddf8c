package leveetest_test

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	_ "github.com/levee-cache/levee/internal/testenv" // silences the logs
	"github.com/levee-cache/levee/leveetest"
	"github.com/levee-cache/levee/loader"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fakeT is a test double for testing.T that panics on failure.
type fakeT struct{ cleanups []func() }

func (*fakeT) Helper()                           {}
func (*fakeT) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
func (t *fakeT) Cleanup(f func())                { t.cleanups = append(t.cleanups, f) }

func (t *fakeT) runCleanups() {
	for _, f := range slices.Backward(t.cleanups) {
		f()
	}
}

type (
	config = levee.Config[string, int64]
	cache  = levee.Cache[string, int64]
)

// newCountingLoader returns a loader whose value is the number of loads so far.
func newCountingLoader() loader.Loader[string, int64] {
	var loads atomic.Int64
	return loader.Func(func(context.Context, string) (int64, error) { return loads.Add(1), nil })
}

func getValue(t *testing.T, c *cache) int64 {
	t.Helper()
	value, err := c.Get(t.Context(), "k")
	require.NoError(t, err)
	return value
}

// forEachTier runs test in a synctest bubble, with the local tier off and on.
func forEachTier(t *testing.T, test func(*testing.T, levee.Local)) {
	for name, local := range map[string]levee.Local{"redis": {}, "local": {MaxEntries: 10}} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, local) }) })
	}
}

func TestNewAppliesDefaultsAndClosesOnCleanup(t *testing.T) {
	inner := new(fakeT)
	c, r := leveetest.New(inner, config{Redis: (*redis.Client)(nil), Guards: []guard.Guard{guard.Jitter(guard.Off)}})
	require.NoError(t, c.Set(t.Context(), "k", 1))
	assert.InDelta(t, time.Minute, r.Client().PTTL(t.Context(), "levee:test:k").Val(), float64(10*time.Second))

	inner.runCleanups()
	assert.ErrorIs(t, c.Set(t.Context(), "k", 1), levee.ErrClosed)
}

func TestInvalidArgumentsFailTheTest(t *testing.T) {
	inner := new(fakeT)
	defer inner.runCleanups()
	assert.PanicsWithValue(t, "leveetest: levee: Config.TTL: must be a positive duration or levee.NoExpiry, got -1s",
		func() { leveetest.New(inner, config{TTL: -time.Second}) })
	assert.PanicsWithValue(t, "leveetest: Advance(-1s): the clock only goes forward",
		func() { leveetest.NewRedis(inner).Advance(-time.Second) })
}

func TestAdvanceMovesTimeAndTTLsAndKeepsRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := leveetest.NewRedis(t)
		ctx, client, start := t.Context(), r.Client(), time.Now()
		require.NoError(t, client.Set(ctx, "k", 1, 3*time.Hour).Err())

		r.Advance(time.Hour)
		time.Sleep(time.Minute)
		assert.Equal(t, 61*time.Minute, client.Time(ctx).Val().Sub(start))
		assert.Equal(t, 119*time.Minute, client.PTTL(ctx, "k").Val())
	})
}

func TestAdvancePastTheTTL(t *testing.T) {
	forEachTier(t, func(t *testing.T, local levee.Local) {
		c, r := leveetest.New(t, config{TTL: time.Hour, Local: local, Read: levee.ReadThrough(newCountingLoader())})
		assert.EqualValues(t, 1, getValue(t, c))
		r.Advance(59 * time.Minute)
		assert.EqualValues(t, 1, getValue(t, c))
		r.Advance(8 * time.Minute)
		assert.EqualValues(t, 2, getValue(t, c))
		assert.EqualValues(t, 2, getValue(t, c))
	})
}

func TestAdvancePastARefreshPoint(t *testing.T) {
	forEachTier(t, func(t *testing.T, local levee.Local) {
		c, r := leveetest.New(t, config{TTL: time.Hour, Local: local, Read: levee.RefreshAhead(newCountingLoader(), 0.5)})
		assert.EqualValues(t, 1, getValue(t, c))
		r.Advance(45 * time.Minute)
		assert.EqualValues(t, 1, getValue(t, c))
		synctest.Wait()
		assert.EqualValues(t, 2, getValue(t, c))
	})
}

func TestAdvanceThroughAStaleWindow(t *testing.T) {
	forEachTier(t, func(t *testing.T, local levee.Local) {
		c, r := leveetest.New(t, config{
			TTL: time.Hour, Local: local, Read: levee.ReadThrough(newCountingLoader()), Guards: []guard.Guard{guard.LogicalExpiry(time.Hour)},
		})
		assert.EqualValues(t, 1, getValue(t, c))
		r.Advance(90 * time.Minute)
		assert.EqualValues(t, 1, getValue(t, c))
		assert.EqualValues(t, 1, c.Stats().StaleServes)
		synctest.Wait()
		r.Advance(3 * time.Hour)
		assert.EqualValues(t, 3, getValue(t, c))
	})
}

func TestSleepInABubbleExpiresEntries(t *testing.T) {
	forEachTier(t, func(t *testing.T, local levee.Local) {
		c, _ := leveetest.New(t, config{Local: local, Read: levee.ReadThrough(newCountingLoader())})
		assert.EqualValues(t, 1, getValue(t, c))
		time.Sleep(2 * time.Minute)
		assert.EqualValues(t, 2, getValue(t, c))
	})
}

func TestStartReturnsWithCachesRecovered(t *testing.T) {
	forEachTier(t, func(t *testing.T, local levee.Local) {
		cfg := config{TTL: time.Hour, Local: local, Read: levee.ReadThrough(newCountingLoader())}
		writer, r := leveetest.New(t, cfg)
		reader := leveetest.NewOn(t, r, cfg)
		assert.EqualValues(t, 1, getValue(t, writer))
		assert.EqualValues(t, 1, getValue(t, reader))

		r.Stop()
		require.Error(t, r.Client().Ping(t.Context()).Err())
		require.ErrorIs(t, writer.Invalidate(t.Context(), "k"), levee.ErrPending)
		time.Sleep(5 * time.Second)
		assert.True(t, writer.Stats().RedisDown)

		r.Start()
		assert.False(t, writer.Stats().RedisDown)
		assert.Zero(t, writer.Stats().PendingInvalidations)
		assert.EqualValues(t, 2, getValue(t, reader))
		assert.EqualValues(t, 2, getValue(t, writer))
	})
}

func TestLocalTiersReceiveInvalidationsAfterStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := config{Local: levee.Local{MaxEntries: 10}, Read: levee.ReadThrough(newCountingLoader()), Guards: []guard.Guard{guard.DoubleDelete(guard.Off)}}
		writer, r := leveetest.New(t, cfg)
		reader := leveetest.NewOn(t, r, cfg)
		r.Stop()
		time.Sleep(5 * time.Second)
		r.Start()

		assert.EqualValues(t, 1, getValue(t, reader))
		require.NoError(t, writer.Invalidate(t.Context(), "k"))
		synctest.Wait()
		assert.EqualValues(t, 2, getValue(t, reader))
		time.Sleep(5 * time.Second)
		assert.EqualValues(t, 2, getValue(t, reader))
		assert.EqualValues(t, 1, reader.Stats().LocalHits, "a late resubscription must not clear the local tier")
	})
}

func TestWriteBehindAndBloom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var written atomic.Int64
		c, r := leveetest.New(t, config{
			Read: levee.ReadThrough(newCountingLoader()),
			Write: levee.WriteBehind(func(_ context.Context, changes []levee.Change[string, int64]) error {
				written.Store(changes[0].Value)
				return nil
			}, levee.WriteBehindConfig{}),
			Guards: []guard.Guard{guard.Bloom(guard.BloomConfig[string]{Capacity: 100, Keys: func(context.Context) iter.Seq2[string, error] {
				return func(func(string, error) bool) {}
			}})},
		})
		require.NoError(t, c.WaitBloom(t.Context()))
		r.Advance(time.Hour)
		_, err := c.Save(t.Context(), "k", 7)
		require.NoError(t, err)
		require.NoError(t, c.Drain(t.Context()))
		assert.EqualValues(t, 7, written.Load())
	})
}

func TestAdvanceWhileStopped(t *testing.T) {
	c, r := leveetest.New(t, config{Read: levee.ReadThrough(newCountingLoader())})
	assert.EqualValues(t, 1, getValue(t, c))
	r.Stop()
	r.Advance(time.Hour)
	r.Start()
	assert.EqualValues(t, 2, getValue(t, c))
}

func TestCleanupDoesNotWaitForAStoppedRedis(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := new(fakeT)
		c, r := leveetest.New(inner, config{})
		r.Stop()
		require.ErrorIs(t, c.Invalidate(t.Context(), "k"), levee.ErrPending)
		start := time.Now()
		inner.runCleanups()
		assert.Zero(t, time.Since(start))
	})
}

func TestLongPipeline(t *testing.T) {
	client, value := leveetest.NewRedis(t).Client(), strings.Repeat("x", 1000)
	replies, err := client.Pipelined(t.Context(), func(pipe redis.Pipeliner) error {
		for range 500 {
			pipe.Echo(t.Context(), value)
		}
		return nil
	})
	require.NoError(t, err)
	assert.Equal(t, value, replies[499].(*redis.StringCmd).Val())
}
