package postgres_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/contrib/postgres"
	"github.com/levee-cache/levee/internal/testenv"
)

var (
	historyRounds = flag.Int("history.rounds", 0, "rounds of the history check; by default, one for each fault")
	historySeed   = flag.Uint64("history.seed", 1, "seed of the history check")
	bulkRows      = flag.Int("bulk.rows", 100_000, "rows in the large update")
)

const instanceEnv = "LEVEE_TEST_INSTANCE"

// runInstance is the main function of a child process that simulates a service instance.
func runInstance(spec string) error {
	args := strings.Fields(spec)
	client := redis.NewClient(&redis.Options{Addr: args[0]})
	users, err := levee.New(newCacheConfig("users", client, func(context.Context, int64) (string, error) { return "", errors.ErrUnsupported }))
	if err != nil {
		return err
	}
	_, err = postgres.Follow(context.Background(), postgres.Config{URL: args[1], Name: args[2], Tables: []postgres.Table{postgres.Rows("users", users)}})
	if err != nil {
		return err
	}
	if err := os.WriteFile("ready", nil, 0o600); err != nil {
		return err
	}
	select {}
}

// startInstance starts a process that follows the table users.
func (fx *fixture) startInstance() *testenv.Process {
	self, err := os.Executable()
	require.NoError(fx.t, err)
	dir := fx.t.TempDir()
	return testenv.StartProcess(fx.t, testenv.ProcessSpec{
		Path: "env", Args: []string{fmt.Sprintf("%s=%s %s %s", instanceEnv, fx.redis.Addr, fx.url, fx.name), self},
		Dir: dir, Stop: syscall.SIGKILL,
		Ready: func() error { return os.Remove(filepath.Join(dir, "ready")) },
	})
}

const (
	// historyKeys is large enough that a later change rarely masks a missed invalidation.
	historyKeys = 2000
	nextVersion = `nextval('versions')::text`
)

// A historyFixture runs writers that use plain SQL, and readers that keep the cache populated.
type historyFixture struct {
	*fixture
	users         testCache[int64]
	instances     []*testenv.Process
	writes, reads atomic.Int64
}

// Each round injects a fault under load. After replication completes, every cached
// value must match the database.
func TestHistory(t *testing.T) {
	h := &historyFixture{fixture: newDedicatedFixture(t, `CREATE TABLE users (id bigint PRIMARY KEY, name text); CREATE SEQUENCE versions`)}
	h.exec(`INSERT INTO users SELECT id, `+nextVersion+` FROM generate_series(0, $1::int - 1, 2) id`, historyKeys)
	h.users = h.newCacheByID("users")
	h.instances = []*testenv.Process{h.startInstance(), h.startInstance()}

	faults := []struct {
		name   string
		inject func()
	}{
		{"followers are killed one at a time", func() { h.forEachInstance((*testenv.Process).Restart) }},
		{"Redis is killed", func() { h.simulateOutage(h.redis.Kill, h.redis.Restart) }},
		{"PostgreSQL is killed", func() { h.simulateOutage(h.server.Stop, h.restartPostgres) }},
		{"followers are killed while Redis is suspended", func() {
			h.redis.Suspend()
			h.waitForWrites()
			h.forEachInstance((*testenv.Process).Stop)
			h.redis.Resume()
			h.forEachInstance((*testenv.Process).Restart)
		}},
		{"the slot is dropped", func() {
			h.forEachInstance(func(p *testenv.Process) { p.Signal(syscall.SIGSTOP) })
			h.waitUntil("the slot to be dropped", func() bool {
				_, err := h.db.Exec(t.Context(), `SELECT pg_terminate_backend(active_pid, 5000), pg_drop_replication_slot(slot_name) FROM pg_replication_slots`)
				return err == nil
			})
			h.waitForWrites()
			h.forEachInstance(func(p *testenv.Process) { p.Signal(syscall.SIGCONT) })
		}},
		{"the table is truncated", func() { h.exec(`TRUNCATE users`) }},
	}
	random := rand.New(rand.NewPCG(*historySeed, 0))
	rounds := max(*historyRounds, len(faults))
	for round := range rounds {
		fault := faults[round%len(faults)]
		if round >= len(faults) {
			fault = faults[random.IntN(len(faults))]
		}
		h.runUnderLoad(random, func() {
			h.waitForWrites()
			fault.inject()
			h.waitForWrites()
		})
		h.waitForReplication()
		require.Empty(t, h.findStaleKeys(), "round %d: %s", round, fault.name)
	}
	stats := h.users.Stats()
	t.Logf("%d faults, %d writes, %d reads, %d hits", rounds, h.writes.Load(), h.reads.Load(), stats.RedisHits)
	assert.Greater(t, stats.RedisHits, uint64(rounds*historyKeys/2), "the check must read cached values")
}

// waitForWrites waits for 100 more successful writes.
func (h *historyFixture) waitForWrites() {
	target := h.writes.Load() + 100
	h.waitUntil("more writes", func() bool { return h.writes.Load() >= target })
}

func (h *historyFixture) forEachInstance(action func(*testenv.Process)) {
	for _, instance := range h.instances {
		action(instance)
		h.waitForWrites()
	}
}

func (h *historyFixture) simulateOutage(stop, start func()) {
	stop()
	time.Sleep(300 * time.Millisecond) // the duration is arbitrary
	start()
}

func (h *historyFixture) runUnderLoad(seeds *rand.Rand, action func()) {
	var stopped atomic.Bool
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stopped.Store(true)
	for _, step := range []func(*rand.Rand){h.write, h.write, h.read, h.read} {
		random := rand.New(rand.NewPCG(seeds.Uint64(), 0))
		workers.Go(func() {
			for !stopped.Load() {
				step(random)
				time.Sleep(2 * time.Millisecond) // limits CPU usage for concurrent tests
			}
		})
	}
	action()
}

var historyWrites = []string{
	`UPDATE users SET name = ` + nextVersion + ` WHERE id = $1`,
	`UPDATE users SET name = ` + nextVersion + ` WHERE id BETWEEN $1 AND $1 + 3`,
	`INSERT INTO users VALUES ($1, ` + nextVersion + `) ON CONFLICT (id) DO UPDATE SET name = excluded.name`,
	`DELETE FROM users WHERE id = $1`,
	`UPDATE users SET id = id # 1 WHERE id = $1`,
}

// write ignores errors, since conflicts and outages are part of the test.
func (h *historyFixture) write(random *rand.Rand) {
	key := random.Int64N(historyKeys)
	_, err := h.db.Exec(h.t.Context(), historyWrites[random.IntN(len(historyWrites))], key)
	if err == nil {
		h.writes.Add(1)
	}
}

func (h *historyFixture) read(random *rand.Rand) {
	keys := make([]int64, 10)
	for i := range keys {
		keys[i] = random.Int64N(historyKeys)
	}
	_, err := h.users.GetMany(h.t.Context(), keys)
	if err == nil {
		h.reads.Add(int64(len(keys)))
	}
}

// findStaleKeys compares every key with the database, and leaves all keys cached for
// the next round.
func (h *historyFixture) findStaleKeys() (stale []string) {
	h.waitUntil("the reader to use Redis", func() bool { return !h.users.Stats().RedisDown })
	var expected map[int64]string
	require.NoError(h.t, h.db.QueryRow(h.t.Context(), `SELECT coalesce(json_object_agg(id, name), '{}') FROM users`).Scan(&expected))
	keys := make([]int64, historyKeys)
	for i := range keys {
		keys[i] = int64(i)
	}
	actual, err := h.users.GetMany(h.t.Context(), keys)
	require.NoError(h.t, err)
	for _, key := range keys {
		if actual[key] != expected[key] {
			stale = append(stale, fmt.Sprintf("key %d is %q, expected %q", key, actual[key], expected[key]))
		}
	}
	return stale
}
