package e2e

import (
	"context"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/testenv"
)

// A redisFault is a server fault. inject returns a function that clears it.
type redisFault struct {
	name   string
	inject func(t *testing.T, server *testenv.Server) (clearFault func())
}

var redisFaults = []redisFault{
	{"suspended", func(_ *testing.T, server *testenv.Server) func() {
		server.Suspend()
		return server.Resume
	}},
	{"killed and restarted empty", func(_ *testing.T, server *testenv.Server) func() {
		server.Kill()
		return server.Restart
	}},
	{"read-only", func(t *testing.T, server *testenv.Server) func() {
		// Nothing responds on the reserved port, so the server keeps its data.
		runRedisCommand(t, server, "REPLICAOF", testenv.Host, strconv.Itoa(testenv.ReservePort(t)))
		return func() { runRedisCommand(t, server, "REPLICAOF", "NO", "ONE") }
	}},
	{"out of memory", func(t *testing.T, server *testenv.Server) func() {
		runRedisCommand(t, server, "CONFIG", "SET", "maxmemory", "1")
		return func() { runRedisCommand(t, server, "CONFIG", "SET", "maxmemory", "0") }
	}},
	{"script cache flushed", func(t *testing.T, server *testenv.Server) func() {
		runRedisCommand(t, server, "SCRIPT", "FLUSH")
		return func() {}
	}},
}

func runRedisCommand(t *testing.T, server *testenv.Server, args ...any) {
	t.Helper()
	client := server.Client()
	defer client.Close()
	require.NoError(t, client.Do(context.Background(), args...).Err())
}

// historyPartitions disconnect one process, fully or partially, until ClearFaults.
var historyPartitions = []func(*testenv.Proxy){
	(*testenv.Proxy).Blackhole,
	(*testenv.Proxy).BlackholeSubscribers,
	(*testenv.Proxy).CloseConnections,
	(*testenv.Proxy).CloseSubscribers,
	func(p *testenv.Proxy) { p.RefuseConnections(); p.CloseConnections() },
}

// maxNetworkFaultRates is the maximum rate of each network fault. Faults that cause a
// timeout are rare, or the caches would almost always bypass Redis.
var maxNetworkFaultRates = map[testenv.Fault]float64{
	testenv.DropCommand: 0.0005, testenv.DropReply: 0.0005,
	testenv.DisconnectOnCommand: 0.003, testenv.DisconnectOnReply: 0.003,
	testenv.DelayCommand: 0.01, testenv.DelayReply: 0.01,
	testenv.DuplicateCommand: 0.05, testenv.ReplayCommand: 0.2, testenv.DuplicateMessage: 0.05,
}

// runFaultyHistory runs the history check on three processes, each behind its own
// faulty proxy. It injects failureCount server faults or partitions, selected by seed.
func runFaultyHistory(t *testing.T, setup historySetup, seed uint64, failureCount int, totals *historyTotals) {
	random := rand.New(rand.NewPCG(seed, 0))
	server := testenv.StartRedis(t)
	var (
		proxies []*testenv.Proxy
		clients []redis.UniversalClient
	)
	for range 3 {
		proxy := testenv.NewProxy(t, server.Addr)
		proxies, clients = append(proxies, proxy), append(clients, proxy.Client())
	}
	setup.Faulty = true
	h := startHistory(t, setup, seed, totals, server.Client(), clients...)
	for range failureCount {
		for _, proxy := range proxies {
			proxy.SetFaults(randomNetworkFaults(random))
		}
		h.runWorkload(700 * time.Millisecond)

		clearFault, maxFaultDuration := func() {}, 1500*time.Millisecond
		if random.IntN(3) == 0 {
			clearFault, maxFaultDuration = redisFaults[random.IntN(len(redisFaults))].inject(t, server), 400*time.Millisecond
		} else {
			historyPartitions[random.IntN(len(historyPartitions))](proxies[random.IntN(len(proxies))])
		}
		totals.faults.Add(1)
		time.Sleep(time.Duration(random.Int64N(int64(maxFaultDuration))))
		clearFault()
		for _, proxy := range proxies {
			proxy.ClearFaults()
		}
	}
	h.waitForRecovery()
	h.runWorkload(historyLag + 200*time.Millisecond)
	h.stop()
	for _, proxy := range proxies {
		for fault := range maxNetworkFaultRates {
			totals.faults.Add(int64(proxy.InjectedCount(fault)))
		}
	}
}

func randomNetworkFaults(random *rand.Rand) testenv.Faults {
	faults := testenv.Faults{Seed: random.Uint64(), Rates: map[testenv.Fault]float64{}, MaxDelay: 20 * time.Millisecond}
	faults.MaxReplayDelay = 5 * time.Millisecond << random.IntN(6)
	for fault := testenv.DropCommand; fault <= testenv.DuplicateMessage; fault++ {
		faults.Rates[fault] = maxNetworkFaultRates[fault] * float64(random.IntN(3)) / 2
	}
	return faults
}
