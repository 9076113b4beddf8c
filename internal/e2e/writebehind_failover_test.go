package e2e

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
)

// waitForNote waits until a read of id returns note.
func waitForNote(t *testing.T, cache *noteCache, id int, note string) {
	t.Helper()
	waitUntil(t, func() bool {
		actual, _ := cache.Get(t.Context(), id)
		return actual == note
	}, "key %d never had the value %q", id, note)
}

func TestWriteBehindSurvivesARestartFromASnapshot(t *testing.T) {
	t.Parallel()
	for _, finalCall := range []string{"Drain", "Close", "none"} {
		t.Run(finalCall, func(t *testing.T) {
			t.Parallel()
			db, server := newFakeTable(), testenv.StartRedis(t)
			cache := openCache(t, db.newConfig(server.Client(), flushOnDrain), func(cfg *noteConfig) { cfg.Local.MaxEntries = 100 })
			saveNotes(t, cache, 0, 20, "old")
			server.Snapshot()
			saveNotes(t, cache, 0, 10, "written")
			drainQueue(t, cache)
			saveNotes(t, cache, 10, 30, "waiting")
			server.Restart()

			expected := map[int]string{}
			for id := range 30 {
				expected[id] = []string{"written", "waiting", "waiting"}[id/10]
			}
			reader := openCache(t, db.newConfig(server.Client(), flushOnDrain))
			switch finalCall {
			case "none":
				waitUntil(t, func() bool { return reader.Stats().Queue.Depth == 30 })
				for id, note := range expected {
					waitForNote(t, reader, id, note)
				}
				return
			case "Drain":
				drainQueue(t, cache)
			case "Close":
				require.NoError(t, cache.Close(t.Context()))
			}
			assert.Equal(t, expected, db.getRows())
			for id, note := range expected {
				assert.Equal(t, note, readNote(t, reader, id))
			}
		})
	}
}

func TestWriteBehindReportsLossBeyondReplayJournal(t *testing.T) {
	t.Parallel()
	db, server := newFakeTable(), testenv.StartRedis(t)
	cache, err := levee.New(db.newConfig(server.Client(), flushOnDrain))
	require.NoError(t, err)
	for _, id := range []int{1, 3} { // both in one partition, whose replay journal fits only one
		saveNote(t, cache, id, strings.Repeat("x", 5<<20))
	}
	require.NoError(t, server.Client().FlushAll(t.Context()).Err())
	require.ErrorContains(t, cache.Drain(t.Context()), "Redis lost")
	assert.Len(t, db.getRows(), 1)
	require.NoError(t, cache.Drain(t.Context()), "the loss is reported once")
	require.ErrorContains(t, cache.Close(t.Context()), "Redis lost")
}

// runSavesThroughFault alternates saves of increasing numbers between two instances
// while injectFault runs, and then checks the database and both caches.
func runSavesThroughFault(t *testing.T, newClient func() redis.UniversalClient, injectFault func()) {
	db := newFakeTable()
	var caches []*noteCache
	for range 2 {
		caches = append(caches, openCache(t, db.newConfig(newClient(), levee.WriteBehindConfig{}), func(cfg *noteConfig) { cfg.RedisTimeout = time.Second }))
	}
	var (
		writer   sync.WaitGroup
		stop     atomic.Bool
		saves    atomic.Int64
		accepted = map[int]string{}
	)
	writer.Go(func() {
		// Each key is saved three times consecutively and never again, so no later Save masks
		// a lost write.
		for step := 0; !stop.Load(); time.Sleep(2 * time.Millisecond) {
			note := fmt.Sprint(step)
			if _, err := caches[step%2].Save(t.Context(), step/3, note); err == nil {
				accepted[step/3] = note
				step++
				saves.Add(1)
			}
		}
	})
	func() {
		defer writer.Wait()
		defer stop.Store(true)
		waitUntil(t, func() bool { return saves.Load() > 100 })
		injectFault()
		before := saves.Load()
		waitUntil(t, func() bool { return saves.Load() > before+300 })
	}()
	for _, cache := range caches {
		drainQueue(t, cache)
	}
	assert.Equal(t, accepted, db.getRows())
	for id, note := range accepted {
		waitForNote(t, caches[id%2], id, note)
	}
}

func TestWriteBehindSurvivesAPlannedSentinelFailover(t *testing.T) {
	t.Parallel()
	sentinel := testenv.StartSentinel(t)
	runSavesThroughFault(t, func() redis.UniversalClient { return sentinel.Client() }, func() { sentinel.PlannedFailover() })
}

func TestWriteBehindSurvivesAClusterFailover(t *testing.T) {
	t.Parallel()
	const key = "levee-queue:{note:0}:index"
	cluster := testenv.StartCluster(t, 1)
	runSavesThroughFault(t, func() redis.UniversalClient { return cluster.Client() }, func() { cluster.Failover(key) })
}
