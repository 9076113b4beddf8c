package e2e

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/levee-cache/levee/internal/testenv"
)

// The history check validates every read against guarantee 1 of docs/guarantees.md. A
// process reads its own writes immediately. Other processes read them once the
// invalidation has reached Redis, or 1 s later if they have a local tier. The only
// other stale reads allowed are those within replayTime of a data loss.
//
// The workers saturate all cores, so history runs are parallel only with one another.
// With -parallel 1 each run executes several times as many operations.

var (
	historyOperations = flag.Int64("history.ops", 0, "number of operations that TestHistorySoak runs; 0 skips it")
	historySeed       = flag.Uint64("history.seed", 1, "random seed of the history checks")
)

const historyShortTTL = 20 * time.Millisecond

var historySetups = map[string]historySetup{
	"cache-aside":    {TTL: time.Hour},
	"write-through":  {TTL: time.Hour, WriteThrough: true, Batch: true, Local: true},
	"tags":           {TTL: time.Hour, WriteThrough: true, Tags: true, Local: true},
	"refresh-ahead":  {TTL: historyShortTTL, RefreshAhead: true, StaleIfError: true, Batch: true, Tags: true},
	"logical expiry": {TTL: historyShortTTL, LogicalExpiry: true, WriteThrough: true, Local: true},
	"index":          {TTL: time.Hour, Index: true, WriteThrough: true, Local: true, NoDoubleDelete: true},
	"service":        {TTL: time.Hour, Caches: 3, Scope: true, Index: true, Tags: true, Batch: true, Local: true},
}

func TestHistory(t *testing.T) {
	for name, setup := range historySetups {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, totals := testenv.StartRedis(t), &historyTotals{}
			h := startHistory(t, setup, *historySeed, totals, server.Client(), server.Client(), server.Client(), server.Client())
			h.runWorkload(2 * historyLag)
			h.stop()
			totals.assertTotals(t)
		})
		t.Run(name+" without Redis", func(t *testing.T) {
			t.Parallel()
			totals, setup := &historyTotals{}, setup
			setup.Local = true
			h := startHistory(t, setup, *historySeed, totals, nil, nil)
			h.runWorkload(300 * time.Millisecond)
			h.stop()
			totals.assertTotals(t)
		})
	}
}

func TestHistoryUnderFaults(t *testing.T) {
	testenv.SkipUnlessLong(t)
	for i, name := range []string{"cache-aside", "tags", "logical expiry", "service"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			totals := &historyTotals{}
			runFaultyHistory(t, historySetups[name], *historySeed+uint64(i), 4, totals)
			totals.assertTotals(t)
		})
	}
}

// TestHistorySoak alternates the scenarios of TestHistoryUnderFaults and
// TestHistoryUnderDataLoss, on random setups, until -history.ops operations have run:
//
//	go test -run TestHistorySoak -timeout 0 -v ./internal/e2e -history.ops 10000000 -history.seed 1
func TestHistorySoak(t *testing.T) {
	if *historyOperations == 0 {
		t.Skip("set -history.ops to run the soak test")
	}
	totals := &historyTotals{}
	for seed := *historySeed; totals.operations.Load() < *historyOperations && !t.Failed(); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			if names := slices.Sorted(maps.Keys(deployments)); seed%2 == 0 {
				name := names[seed/2%uint64(len(names))]
				t.Log(name)
				runDataLossHistory(t, deployments[name](t), randomHistorySetup(seed), seed, totals)
			} else {
				runFaultyHistory(t, randomHistorySetup(seed), seed, 8, totals)
			}
			t.Log("running totals:", totals)
		})
	}
	totals.assertTotals(t)
}

func randomHistorySetup(seed uint64) historySetup {
	random := rand.New(rand.NewPCG(0, seed))
	randomBool := func() bool { return random.IntN(2) == 0 }
	return historySetup{
		WriteThrough: randomBool(), Batch: randomBool(), Tags: randomBool(), Local: randomBool(),
		RefreshAhead: randomBool(), LogicalExpiry: randomBool(), StaleIfError: randomBool(),
		Index: randomBool(), Scope: randomBool(), NoDoubleDelete: randomBool(), Caches: 1 + random.IntN(3),
		TTL:     []time.Duration{historyShortTTL, time.Second, time.Hour}[random.IntN(3)],
		Workers: 32 << random.IntN(3),
	}
}

func (totals *historyTotals) String() string {
	return fmt.Sprintf("%d operations, %d reads checked, %d cache hits, %d writes (%d pending), %d faults injected, %d stale reads",
		totals.operations.Load(), totals.reads.Load(), totals.hits.Load(), totals.writes.Load(), totals.pending.Load(), totals.faults.Load(), totals.stale.Load())
}

func (totals *historyTotals) assertTotals(t *testing.T) {
	t.Helper()
	t.Log(totals)
	assert.Zero(t, totals.stale.Load(), "stale reads")
	assert.Positive(t, totals.hits.Load(), "a run without cache hits cannot detect stale reads")
	assert.Positive(t, totals.writes.Load())
}
