package e2e

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/store"
	"github.com/levee-cache/levee/internal/testenv"
)

// A partition has two instances on one Redis. The writer connects through a proxy.
type partition struct {
	*testenv.Proxy
	db             *database
	writer, reader *rowCache
}

// newPartition returns with row 1 cached and the writer disconnected.
func newPartition(t *testing.T, edits ...func(*rowConfig)) *partition {
	server := testenv.StartRedis(t)
	p := &partition{Proxy: testenv.NewProxy(t, server.Addr), db: newDatabase(10)}
	p.reader = openCache(t, p.db.newConfig(server.Client()), edits...)
	p.writer = openCache(t, p.db.newConfig(p.Client()), append(edits, withDefaultRedisTimeout)...)
	waitUntilCached(t, p.reader, 1)
	waitUntilCached(t, p.writer, 1)
	p.Blackhole()
	return p
}

func withRowTags(cfg *rowConfig) {
	cfg.Tags = func(id int, _ row) []string { return []string{strconv.Itoa(id)} }
}

func TestOutageRetriesInvalidationOfEveryWriteMethod(t *testing.T) {
	t.Parallel()
	type write func(context.Context, *partition) error
	writeExternally := func(invalidate func(context.Context, *rowCache) error) write {
		return func(ctx context.Context, p *partition) error {
			p.db.incrementVersion(1)
			return invalidate(ctx, p.writer)
		}
	}
	invalidate := writeExternally(func(ctx context.Context, c *rowCache) error { return c.Invalidate(ctx, 1) })
	save := func(ctx context.Context, p *partition) error {
		_, err := p.writer.Save(ctx, 1, row{})
		return err
	}
	destroy := func(ctx context.Context, p *partition) error { return p.writer.Destroy(ctx, 1) }
	tx := func(ctx context.Context, p *partition) error {
		return levee.Tx(ctx, func(ctx context.Context) error { return invalidate(ctx, p) })
	}
	strict := func(cfg *rowConfig) { cfg.StrictWrites = true }
	for name, test := range map[string]struct {
		write    write
		edit     func(*rowConfig)
		expected error
	}{
		"Save":           {save, withRowTags, nil},
		"Destroy":        {destroy, withRowTags, nil},
		"Tx":             {tx, withRowTags, nil},
		"strict Save":    {save, strict, levee.ErrPending},
		"strict Destroy": {destroy, strict, levee.ErrPending},
		"strict Tx":      {tx, strict, levee.ErrPending},
		"Invalidate":     {invalidate, withRowTags, levee.ErrPending},
		"InvalidateTags": {writeExternally(func(ctx context.Context, c *rowCache) error { return c.InvalidateTags(ctx, "1") }), withRowTags, levee.ErrPending},
		"Clear":          {writeExternally(func(ctx context.Context, c *rowCache) error { return c.Clear(ctx) }), withRowTags, levee.ErrPending},
		"Set": {
			writeExternally(func(ctx context.Context, c *rowCache) error { return c.Set(ctx, 1, row{ID: 1, Version: 2}) }),
			func(cfg *rowConfig) { cfg.Write = nil }, levee.ErrPending,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPartition(t, test.edit)
			assert.Less(t, measureDuration(func() { assert.ErrorIs(t, test.write(t.Context(), p), test.expected) }), outageLatencyLimit)
			assert.Positive(t, p.writer.Stats().PendingInvalidations)
			assertCurrent := func(cache *rowCache) {
				expected, expectedErr := p.db.loadOne(t.Context(), 1)
				actual, err := cache.Get(t.Context(), 1)
				assert.ErrorIs(t, err, expectedErr)
				assert.Equal(t, expected, actual)
			}
			assertCurrent(p.writer)
			assert.Equal(t, 1, getVersion(t, p.reader, 1), "the invalidation is not delivered yet")

			p.ClearFaults()
			waitUntil(t, func() bool { return p.writer.Stats().PendingInvalidations == 0 })
			assertCurrent(p.reader)
			assertCurrent(p.writer)
		})
	}
}

func TestOutageWriteIsVisibleWithinOneSecondOfDelivery(t *testing.T) {
	t.Parallel()
	p := newPartition(t, withLocalRows)
	mustSaveRow(t, p.writer, 1)
	reached := p.HoldReply(func(cmd testenv.Command, reply string) bool {
		return cmd.Contains(rowEntryKey(1)) && reply[0] == '*' // a script has run
	})
	p.ClearFaults()
	reached.Wait()
	reached.Release()
	time.Sleep(time.Second)
	assert.Equal(t, 2, getVersion(t, p.reader, 1))
	assert.Equal(t, 2, getVersion(t, p.writer, 1))
}

func TestOutageRecoveryHasGracePeriod(t *testing.T) {
	t.Parallel()
	server, db, log := testenv.StartRedis(t), newDatabase(1), &logBuffer{}
	reader := openCache(t, db.newConfig(server.Client()), withDefaultRedisTimeout, func(cfg *rowConfig) { cfg.Logger = log.logger() })
	waitUntilCached(t, reader, 1)
	recoveries := log.count("available again")
	server.Suspend()
	db.incrementVersion(1) // simulates a process whose invalidation is still pending
	assert.Equal(t, 2, getVersion(t, reader, 1))
	time.Sleep(time.Second)

	resumedAt := time.Now()
	server.Resume()
	waitUntil(t, func() bool { return getVersion(t, reader, 1) == 1 })
	assert.GreaterOrEqual(t, time.Since(resumedAt), time.Second, "reads used Redis before the grace period ended")
	assert.Greater(t, log.count("available again"), recoveries)
}

func TestOutageKeyIsBypassedUntilInvalidationIsDelivered(t *testing.T) {
	t.Parallel()
	server, db := testenv.StartRedis(t), newDatabase(2)
	cache := openCache(t, db.newConfig(server.Client()))
	getVersion(t, cache, 1)
	getVersion(t, cache, 2)
	// Redis stays up and serves reads, but rejects invalidations.
	runRedisCommand(t, server, "ACL", "SETUSER", "default", "-del", "-set")
	db.incrementVersion(1)
	require.ErrorIs(t, cache.Invalidate(t.Context(), 1), levee.ErrPending)

	assert.Equal(t, 2, getVersion(t, cache, 1))
	rows, err := cache.GetMany(t.Context(), []int{1, 2})
	require.NoError(t, err)
	assert.Equal(t, 2, rows[1].Version)
	_, _, err = cache.Peek(t.Context(), 1)
	assert.ErrorIs(t, err, levee.ErrUnavailable)
	assert.True(t, isCached(t, cache, 2))

	runRedisCommand(t, server, "ACL", "SETUSER", "default", "+del", "+set")
	waitUntilCached(t, cache, 1)
	assert.Equal(t, 2, getVersion(t, cache, 1))
}

func TestOutageRetryQueueOverflowClearsCache(t *testing.T) {
	t.Parallel()
	log := &logBuffer{}
	p := newPartition(t, func(cfg *rowConfig) { cfg.Logger = log.logger() })
	mustSaveRow(t, p.writer, 1)
	others := make([]int, store.RetryQueueCapacity)
	for i := range others {
		others[i] = 2 + i
	}
	require.ErrorIs(t, p.writer.Invalidate(t.Context(), others...), levee.ErrPending)
	assert.Equal(t, 1, p.writer.Stats().PendingInvalidations)
	assert.Equal(t, 1, log.count("will be cleared"))

	p.ClearFaults()
	waitForRedisUp(t, p.writer)
	assert.Equal(t, 2, getVersion(t, p.reader, 1))
}

func TestOutageAtClose(t *testing.T) {
	t.Parallel()
	t.Run("Redis stays down", func(t *testing.T) {
		t.Parallel()
		p := newPartition(t)
		mustSaveRow(t, p.writer, 1)
		assert.ErrorIs(t, p.writer.Close(t.Context()), levee.ErrPending)
	})
	t.Run("Redis recovers", func(t *testing.T) {
		t.Parallel()
		p := newPartition(t)
		mustSaveRow(t, p.writer, 1)
		p.ClearFaults()
		require.NoError(t, p.writer.Close(t.Context()))
		assert.Equal(t, 2, getVersion(t, p.reader, 1))
	})
}
