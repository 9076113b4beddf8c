package postgres_test

import (
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/contrib/postgres"
	"github.com/levee-cache/levee/internal/testenv"
)

// newBenchmarkFixture starts a server with PostgreSQL's default durability, and a
// cache with levee's defaults.
func newBenchmarkFixture(b *testing.B, rows int) (*fixture, testCache[int64], *postgres.Follower) {
	fx := newFixtureOn(b, testenv.StartLogicalPostgres(b), `CREATE TABLE users (id bigint PRIMARY KEY, name text)`)
	fx.exec(`INSERT INTO users SELECT generate_series(0, $1::int - 1), 'old'`, rows)
	users := fx.newCacheByID("users", func(cfg *levee.Config[int64, string]) { cfg.Guards, cfg.RedisTimeout = nil, 0 })
	f := fx.startFollower(postgres.Rows("users", users.Cache))
	fx.waitForReplication()
	return fx, users, f
}

// BenchmarkCommitToFreshRead runs 2,000 single-row commits per second. One in ten
// updates a cached row, which is then read until it is fresh. Use -benchtime 20000x.
func BenchmarkCommitToFreshRead(b *testing.B) {
	const rows, writers, interval = 10_000, 16, time.Second / 2000
	fx, users, _ := newBenchmarkFixture(b, rows)
	for id := int64(0); id < rows; id += 10 {
		users.assertValues("old", id)
	}

	var mu sync.Mutex
	var delays []time.Duration
	var writerGroup, readerGroup sync.WaitGroup
	timeRead := func(id int64, expected string, committed time.Time) {
		for {
			actual, err := users.Get(b.Context(), id)
			if !assert.NoError(b, err) || actual == expected {
				break
			}
			time.Sleep(200 * time.Microsecond)
		}
		delay := time.Since(committed)
		mu.Lock()
		defer mu.Unlock()
		delays = append(delays, delay)
	}
	b.ResetTimer()
	start := time.Now()
	for writer := range writers {
		writerGroup.Go(func() {
			for i := writer; i < b.N; i += writers {
				time.Sleep(time.Until(start.Add(time.Duration(i) * interval)))
				id, name := int64(i%rows), strconv.Itoa(i)
				_, err := fx.db.Exec(b.Context(), `UPDATE users SET name = $2 WHERE id = $1`, id, name)
				committed := time.Now()
				if assert.NoError(b, err) && id%10 == 0 {
					readerGroup.Go(func() { timeRead(id, name, committed) })
				}
			}
		})
	}
	writerGroup.Wait()
	b.ReportMetric(float64(b.N)/time.Since(start).Seconds(), "updates/s")
	readerGroup.Wait()
	slices.Sort(delays)
	b.ReportMetric(delays[len(delays)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(delays[len(delays)*99/100].Seconds()*1000, "p99-ms")
}

// BenchmarkBulkUpdate times one UPDATE of -bulk.rows rows, from its commit until
// every invalidation is applied to Redis. Use -benchtime 1x -bulk.rows 1000000.
func BenchmarkBulkUpdate(b *testing.B) {
	fx, _, f := newBenchmarkFixture(b, *bulkRows)
	var rows uint64
	for b.Loop() {
		b.StopTimer()
		fx.exec(`UPDATE users SET name = 'new'`)
		b.StartTimer()
		rows += uint64(*bulkRows)
		fx.waitUntil("all rows to be invalidated", func() bool { return f.Stats().Rows >= rows })
	}
	b.ReportMetric(float64(rows)/b.Elapsed().Seconds(), "rows/s")
}
