package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/leveetest"
	"github.com/levee-cache/levee/loader"
)

// A requestBuffer simulates memory that a framework such as fasthttp reuses after a
// handler returns.
type requestBuffer []byte

func (b requestBuffer) unsafeString() string { return unsafe.String(&b[0], len(b)) }

// loadSlowly is a loader that reads key only after 1 s.
func loadSlowly(_ context.Context, key string) (string, error) {
	time.Sleep(time.Second)
	return "row of " + key, nil
}

// newShortTimeoutContext returns a context that expires well before loadSlowly returns.
func newShortTimeoutContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestAbandonedLoadCopiesKey(t *testing.T) {
	t.Parallel()
	// The function passed to GetOrLoad captures the caller's key, which the cache cannot copy.
	methods := readMethodsWithout[string, string]("GetOrLoad")
	runEachInBubble(t, methods, func(t *testing.T, read readMethod[string, string], _ *database, base rowConfig) {
		cfg := convertConfig[string, string](base)
		cfg.Read = levee.ReadThrough(loader.Func(loadSlowly))
		cache, buffer := openCache(t, cfg), requestBuffer("aaa")
		_, err := read(newShortTimeoutContext(t), cache, buffer.unsafeString(), nil)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		copy(buffer, "bbb")
		time.Sleep(2 * time.Second)
		assert.Equal(t, "row of aaa", mustGet(t.Context(), t, cache, "aaa"))
		assert.Equal(t, "row of bbb", mustGet(t.Context(), t, cache, "bbb"))
	})
}

func TestAbandonedLoadCopiesStructKey(t *testing.T) {
	t.Parallel()
	type path struct{ Parts [1]string }
	runInBubble(t, func(t *testing.T, _ *database, base rowConfig) {
		cfg := convertConfig[path, string](base)
		cfg.Read = levee.ReadThrough(loader.Func(func(ctx context.Context, key path) (string, error) {
			return loadSlowly(ctx, key.Parts[0])
		}))
		cache, buffer := openCache(t, cfg), requestBuffer("aaa")
		require.Error(t, extractError(cache.Get(newShortTimeoutContext(t), path{[1]string{buffer.unsafeString()}})))
		copy(buffer, "bbb")
		time.Sleep(2 * time.Second)
		assert.Equal(t, "row of aaa", mustGet(t.Context(), t, cache, path{[1]string{"aaa"}}))
	})
}

func TestRefreshCopiesKey(t *testing.T) {
	t.Parallel()
	methods := readMethodsWithout[string, string]("GetOrLoad", "Warm")
	runEachInBubble(t, methods, func(t *testing.T, read readMethod[string, string], _ *database, base rowConfig) {
		cfg := convertConfig[string, string](base)
		cfg.TTL, cfg.Read = time.Minute, levee.RefreshAhead(loader.Func(loadSlowly), 0.05)
		cache, buffer := openCache(t, cfg), requestBuffer("aaa")
		mustGet(t.Context(), t, cache, "aaa")
		time.Sleep(4 * time.Second)
		require.NoError(t, extractError(read(t.Context(), cache, buffer.unsafeString(), nil)))
		synctest.Wait()
		copy(buffer, "bbb")
		time.Sleep(2 * time.Second)
		require.EqualValues(t, 1, cache.Stats().Refreshes)
		assert.Equal(t, "row of aaa", mustGet(t.Context(), t, cache, "aaa"))
	})
}

func TestEntryCopiesKey(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, readMethods[string, string](), func(t *testing.T, read readMethod[string, string], _ *database, base rowConfig) {
		cfg := convertConfig[string, string](base)
		cfg.Read = levee.ReadThrough(loader.Func(loadSlowly))
		cfg.Tags = func(key, _ string) []string { return []string{key} }
		cache, buffer := openCache(t, cfg), requestBuffer("aaa")
		for range 2 { // a miss, then a hit
			require.NoError(t, extractError(read(t.Context(), cache, buffer.unsafeString(), loadSlowly)))
		}
		copy(buffer, "bbb")
		assert.Equal(t, "row of bbb", mustGet(t.Context(), t, cache, buffer.unsafeString()))
		assert.True(t, hasCachedValue(t.Context(), t, cache, "aaa"))
		require.NoError(t, cache.InvalidateTags(t.Context(), "aaa"))
		assert.False(t, hasCachedValue(t.Context(), t, cache, "aaa"))
	})
}

type stringCache = levee.Cache[string, string]

// stringInvalidations invalidate an entry of a cache whose tags equal its keys.
var stringInvalidations = map[string]func(*stringCache, context.Context, ...string) error{
	"Invalidate":     (*stringCache).Invalidate,
	"InvalidateTags": (*stringCache).InvalidateTags,
}

func TestTxCopiesKeysAndTags(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, stringInvalidations, func(t *testing.T, invalidate func(*stringCache, context.Context, ...string) error, _ *database, base rowConfig) {
		cfg := convertConfig[string, string](base)
		cfg.Read = levee.ReadThrough(loader.Func(loadSlowly))
		cfg.Tags = func(key, _ string) []string { return []string{key} }
		cache, buffer := openCache(t, cfg), requestBuffer("aaa")
		mustGet(t.Context(), t, cache, "bbb")
		require.NoError(t, levee.Tx(t.Context(), func(ctx context.Context) error {
			names := []string{buffer.unsafeString()}
			err := invalidate(cache, ctx, names...)
			copy(buffer, "bbb")
			names[0] = "bbb"
			time.Sleep(4 * time.Second) // long enough for a renewal of the write marker
			mustGet(t.Context(), t, cache, "aaa")
			assert.False(t, hasCachedValue(t.Context(), t, cache, "aaa"))
			return err
		}))
		assert.True(t, hasCachedValue(t.Context(), t, cache, "bbb"))
	})
}

func TestPendingInvalidationCopiesKeysAndTags(t *testing.T) {
	t.Parallel()
	for name, invalidate := range stringInvalidations {
		t.Run(name, func(t *testing.T) {
			cache, server := leveetest.New(t, levee.Config[string, string]{
				Tags: func(key, _ string) []string { return []string{key} }, RedisTimeout: testTimeout, Logger: slog.New(slog.DiscardHandler),
			})
			require.NoError(t, cache.Set(t.Context(), "aaa", "old"))
			require.NoError(t, cache.Set(t.Context(), "bbb", "kept"))
			buffer := requestBuffer("aaa")
			server.Stop()
			require.ErrorIs(t, invalidate(cache, t.Context(), buffer.unsafeString()), levee.ErrPending)
			copy(buffer, "bbb")
			server.Start()
			assert.False(t, hasCachedValue(t.Context(), t, cache, "aaa"))
			assert.True(t, hasCachedValue(t.Context(), t, cache, "bbb"))
		})
	}
}

func TestQueuedChangeCopiesKey(t *testing.T) {
	t.Parallel()
	var written []levee.Change[string, string]
	cfg := newWriteBehindConfig(leveetest.NewRedis(t).Client(), newRecordingWriter(&written))
	cfg.Local.MaxEntries = 10
	cache, buffer := openCache(t, cfg), requestBuffer("aaa")
	require.NoError(t, extractError(cache.Save(t.Context(), buffer.unsafeString(), "note")))
	copy(buffer, "bbb")
	assert.False(t, hasCachedValue(t.Context(), t, cache, "bbb"))
	drainQueue(t, cache)
	assert.Equal(t, []levee.Change[string, string]{{Key: "aaa", Value: "note"}}, written)
}

// A pooledRequest is a context that a framework reuses for another user.
type pooledRequest struct {
	context.Context
	user atomic.Value
}

type userKey struct{}

func newPooledRequest(ctx context.Context, user string) *pooledRequest {
	request := &pooledRequest{Context: ctx}
	request.user.Store(user)
	return request
}

func (r *pooledRequest) Value(key any) any {
	if key == (userKey{}) {
		return r.user.Load()
	}
	return r.Context.Value(key)
}

func loadUser(ctx context.Context, _ int) (string, error) {
	return fmt.Sprint(ctx.Value(userKey{})), nil
}

// slowLoadContext reads caller after 200 ms, so it sees a reused context unless the
// cache call waits for it.
func slowLoadContext(load, caller context.Context) context.Context {
	time.Sleep(200 * time.Millisecond)
	return context.WithValue(load, userKey{}, caller.Value(userKey{}))
}

func TestLoadContextOfARefreshRunsBeforeTheCallReturns(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, readMethodsWithout[int, string]("Warm"), func(t *testing.T, read readMethod[int, string], _ *database, base rowConfig) {
		cfg := convertConfig[int, string](base)
		cfg.TTL, cfg.Guards = 2*time.Second, []guard.Guard{guard.LogicalExpiry(time.Hour)}
		cfg.Read, cfg.LoadContext = levee.ReadThrough(loader.Func(loadUser)), slowLoadContext
		cache, request := openCache(t, cfg), newPooledRequest(t.Context(), "ann")
		mustGet(request, t, cache, 1)
		time.Sleep(3 * time.Second)
		require.NoError(t, extractError(read(request, cache, 1, loadUser)))
		request.user.Store("bob")
		time.Sleep(time.Second)
		require.EqualValues(t, 1, cache.Stats().Refreshes)
		assert.Equal(t, "ann", mustGet(t.Context(), t, cache, 1))
	})
}

func TestLoadContextOfAnAbandonedMissRunsBeforeTheCallReturns(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, readMethods[int, string](), func(t *testing.T, read readMethod[int, string], _ *database, base rowConfig) {
		cfg := convertConfig[int, string](base)
		cfg.Read, cfg.LoadContext = levee.ReadThrough(loader.Func(loadUser)), slowLoadContext
		cache, request := openCache(t, cfg), newPooledRequest(newShortTimeoutContext(t), "ann")
		_, _ = read(request, cache, 1, loadUser)
		request.user.Store("bob")
		time.Sleep(time.Second)
		assert.Equal(t, "ann", mustGet(newPooledRequest(t.Context(), "ann"), t, cache, 1))
	})
}

type searchQuery struct{ Text string }

func newSearchConfig(base rowConfig) levee.Config[*searchQuery, string] {
	cfg := convertConfig[*searchQuery, string](base)
	cfg.Key = func(q *searchQuery) string { return q.Text }
	cfg.Read = levee.ReadThrough(loader.Func(searchSlowly))
	return cfg
}

func searchSlowly(_ context.Context, q *searchQuery) (string, error) {
	time.Sleep(time.Second)
	return "row of " + q.Text, nil
}

func TestPointerKeysAreComparedByKeyString(t *testing.T) {
	t.Parallel()
	runEachInBubble(t, readMethods[*searchQuery, string](), func(t *testing.T, read readMethod[*searchQuery, string], _ *database, base rowConfig) {
		cache, query := openCache(t, newSearchConfig(base)), &searchQuery{}
		for _, text := range []string{"aaa", "aaa", "bbb", "aaa"} {
			query.Text = text
			actual, err := read(t.Context(), cache, query, searchSlowly)
			require.NoError(t, err)
			assert.Equal(t, "row of "+text, actual)
		}
		mustGet(t.Context(), t, cache, &searchQuery{"bbb"})
		assert.EqualValues(t, 2, cache.Stats().Loads)
	})
}

func TestAbandonedLoadOfAPointerKeyStoresNoOtherRow(t *testing.T) {
	t.Parallel()
	runInBubble(t, func(t *testing.T, _ *database, base rowConfig) {
		cache, query := openCache(t, newSearchConfig(base)), &searchQuery{"aaa"}
		require.Error(t, extractError(cache.Get(newShortTimeoutContext(t), query)))
		query.Text = "bbb"
		time.Sleep(2 * time.Second)
		assert.Equal(t, "row of aaa", mustGet(t.Context(), t, cache, &searchQuery{"aaa"}))
	})
}
