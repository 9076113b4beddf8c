package e2e

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/leveetest"
)

// newInsertFunc returns an insert function for which the database generates id.
func (db *database) newInsertFunc(id int) func(context.Context) (int, row, error) {
	return func(ctx context.Context) (int, row, error) {
		r, err := db.put(ctx, id, row{})
		return id, r, err
	}
}

func TestCreateInvalidatesNegativeEntryAndStoresNothing(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, map[string]func(*database) levee.WriteStrategy[int, row]{
		"no strategy":     func(*database) levee.WriteStrategy[int, row] { return nil },
		"CacheAside":      func(db *database) levee.WriteStrategy[int, row] { return levee.CacheAside(db.save, nil) },
		"WriteThrough":    func(db *database) levee.WriteStrategy[int, row] { return levee.WriteThrough(db.put, nil) },
		"custom strategy": func(db *database) levee.WriteStrategy[int, row] { return &recordingStrategy{db: db} },
	}, func(t *testing.T, strategy func(*database) levee.WriteStrategy[int, row], db *database, cfg rowConfig) {
		cfg.Write = strategy(db)
		writer := openCache(t, cfg)
		reader := openSecondInstance(t, writer, cfg)
		require.ErrorIs(t, getError(t, reader, 707), errNoRow)

		created, err := writer.Create(t.Context(), db.newInsertFunc(707))
		require.NoError(t, err)
		assert.Equal(t, row{ID: 707, Version: 1}, created)
		assert.False(t, isCached(t, writer, 707), "another writer may have changed the row since the insert")
		synctest.Wait()
		assert.Equal(t, 1, getVersion(t, reader, 707))
	})
}

func TestCreateUnderWriteBehind(t *testing.T) {
	t.Parallel()
	db := newFakeTable()
	cache := openCache(t, db.newConfig(leveetest.NewRedis(t).Client(), flushOnDrain))
	require.ErrorIs(t, extractError(cache.Get(t.Context(), 7)), errNoRow)
	_, err := cache.Create(t.Context(), func(ctx context.Context) (int, string, error) {
		return 7, "new", db.write(ctx, []noteChange{{Key: 7, Value: "new"}})
	})
	require.NoError(t, err)
	assert.Equal(t, "new", readNote(t, cache, 7))
	drainQueue(t, cache)
	assert.Len(t, db.getBatches(), 1, "the row is not queued as well")
}

func TestCreateInsideTx(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg, withGuards(guard.DoubleDelete(guard.Off)))
		require.NoError(t, levee.Tx(t.Context(), func(ctx context.Context) error {
			defer db.incrementVersion(707)
			_, err := cache.Create(newPooledRequest(ctx, "ann"), func(ctx context.Context) (int, row, error) {
				assert.Equal(t, "ann", ctx.Value(userKey{}), "insert gets the caller's context")
				return 707, row{ID: 707}, nil
			})
			assert.ErrorIs(t, getError(t, cache, 707), errNoRow)
			return err
		}))
		assert.Equal(t, 1, getVersion(t, cache, 707))
	})
}

func TestCreateBeforeCommitIsRepairedByDoubleDelete(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache := openCache(t, cfg)
		require.NoError(t, extractError(cache.Create(t.Context(), func(context.Context) (int, row, error) { return 707, row{}, nil })))
		require.ErrorIs(t, getError(t, cache, 707), errNoRow)
		db.incrementVersion(707)
		time.Sleep(doubleDeleteDelay + time.Millisecond)
		assert.Equal(t, 1, getVersion(t, cache, 707))
	})
}

func TestCreateSupersedesInFlightNotFoundLoad(t *testing.T) {
	t.Parallel()
	forEachStore(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache, loadBarrier := openCache(t, cfg), db.blockNextRead(t)
		early := getAsync(t.Context(), cache, 707)
		loadBarrier.waitUntilBlocked()
		require.NoError(t, extractError(cache.Create(t.Context(), db.newInsertFunc(707))))
		loadBarrier.release()
		receive(t, early)
		assert.Equal(t, 1, getVersion(t, cache, 707))
	})
}

func TestCreateAddsToTheBloomFilter(t *testing.T) {
	t.Parallel()
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		db, client := newBloomTable(10), newClient()
		writer, reader := openBloom(t, db.newConfig(client)), openBloom(t, db.newConfig(newClient()))
		require.NoError(t, extractError(writer.Create(t.Context(), db.newInsertFunc(707))))
		require.NoError(t, levee.Tx(t.Context(), func(ctx context.Context) error { return extractError(writer.Create(ctx, db.newInsertFunc(708))) }))
		waitUntil(t, func() bool { return bloomRejects(t, reader, 1000+int(reader.Stats().Absences)) })
		assertBloomPasses(t, client, reader, 707)
		assertBloomPasses(t, client, reader, 708)
	})
}

func TestCreateReportsAFailedInsert(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, db *database, cfg rowConfig) {
		cache, ctx := openCache(t, cfg), t.Context()
		assert.ErrorIs(t, extractError(cache.Create(ctx, func(context.Context) (int, row, error) { return 0, row{}, errDatabase })), errDatabase)
		assert.ErrorContains(t, extractError(cache.Create(ctx, func(context.Context) (int, row, error) { panic("boom") })), "boom")
		assert.Error(t, extractError(cache.Create(ctx, nil)))

		require.NoError(t, cache.Close(ctx))
		assert.ErrorIs(t, extractError(cache.Create(ctx, db.newInsertFunc(707))), levee.ErrClosed)
		assert.ErrorIs(t, extractError(db.loadOne(ctx, 707)), errNoRow)
	})
}

func TestCreateDuringAnOutage(t *testing.T) {
	t.Parallel()
	for _, strict := range []bool{false, true} {
		db := newDatabase(0)
		cfg := db.newConfig(nil)
		cfg.StrictWrites = strict
		cache, server := leveetest.New(t, cfg)
		require.ErrorIs(t, getError(t, cache, 7), errNoRow)
		server.Stop()
		created, err := cache.Create(t.Context(), db.newInsertFunc(7))
		assert.Equal(t, 7, created.ID)
		assert.ErrorIs(t, err, map[bool]error{true: levee.ErrPending}[strict])
		server.Start()
		assert.Equal(t, 1, getVersion(t, cache, 7))
	}
}
