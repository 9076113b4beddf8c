package writebehind

import (
	"log/slog"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/stats"
	"github.com/levee-cache/levee/internal/store"
	"github.com/levee-cache/levee/internal/testenv"
)

// BenchmarkRedisCPU reports Redis's CPU time per change, for groups of 64 Saves to
// Zipf-distributed keys and batches of 500. Unlike elapsed time, it does not depend on load.
func BenchmarkRedisCPU(b *testing.B) {
	ctx, client := b.Context(), testenv.StartRedis(b, "--appendonly", "yes").Client()
	c, err := conn.Open(conn.Config{Client: client, Channel: "changes", CheckKey: "probe", Timeout: time.Minute, Logger: slog.Default(), Counters: &stats.Counters{}})
	require.NoError(b, err)
	b.Cleanup(c.Close)
	q := NewQueue(QueueConfig{Name: "user", Conn: c, MaxPending: 1e6, AllowVolatile: true})
	readCPUSeconds := func() (seconds float64) {
		for _, field := range []string{"used_cpu_sys", "used_cpu_user"} {
			n, _ := strconv.ParseFloat(client.InfoMap(ctx, "cpu").Item("CPU", field), 64)
			seconds += n
		}
		return seconds
	}
	keys := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, 1e6)
	const groups, callers = 40, 64
	var enqueueSeconds, flushSeconds float64
	for b.Loop() {
		start := readCPUSeconds()
		for range groups {
			requests := make([]*enqueueRequest, callers)
			for i := range requests {
				id := strconv.FormatUint(keys.Uint64(), 10)
				value := "L\x01v" + strconv.Itoa(rand.Int()) + strings.Repeat("x", 200)
				requests[i] = &enqueueRequest{id: id, body: value + "with field names", callerCtx: ctx, swap: store.Swap{Key: "levee:user:" + id, Raw: value, TTL: 3_600_000}}
			}
			q.enqueue(ctx, requests)
		}
		afterEnqueue := readCPUSeconds()
		for i := range partitionCount {
			statuses, _ := q.readStatuses(ctx)
			l := q.newLease(rangeWaiting)
			changes, _ := l.fetchChanges(ctx, &statuses[i], 0, 500)
			var acks []ack
			for _, change := range changes {
				acks = append(acks, ack{id: change.ID, version: change.Version})
			}
			require.NoError(b, l.acknowledge(ctx, acks))
		}
		enqueueSeconds += afterEnqueue - start
		flushSeconds += readCPUSeconds() - afterEnqueue
	}
	changes := float64(b.N * groups * callers)
	b.ReportMetric(1e6*enqueueSeconds/changes, "enqueue-µs/change")
	b.ReportMetric(1e6*flushSeconds/changes, "flush-µs/change")
}
