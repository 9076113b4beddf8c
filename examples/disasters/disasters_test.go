package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/examples/internal/demo"
	"github.com/levee-cache/levee/internal/testenv"
)

// run returns an error for any wrong result, so this also checks every request.
func TestRunRestoresRealRedis(t *testing.T) {
	testenv.SkipUnlessLong(t)
	t.Parallel()
	server := testenv.StartRedis(t)
	adminClient := server.Client()
	require.NoError(t, adminClient.Set(t.Context(), "levee:product:1", "preexisting", 0).Err())
	rdb, err := demo.OpenRedis(t.Context(), server.Addr)
	require.NoError(t, err)

	var out strings.Builder
	require.NoError(t, run(t.Context(), rdb, &out))
	require.NoError(t, rdb.Close())

	for _, title := range []string{"Penetration", "Breakdown", "Avalanche", "Redis outage"} {
		assert.Regexp(t, `== `+title+`\n[^=]+database queries +[1-9]\d* +\d+\n`, out.String())
	}
	assert.Regexp(t, `== External update\n[^=]+stale reads +[1-9]\d* +\d+\n +stale entries found +0 +\d+\n`, out.String())
	assert.Equal(t, []string{"levee:product:1"}, testenv.ListKeys(t, adminClient))
}

// These bounds hold on a machine of any speed, because redisTimeout is never reached.
func TestLeveeLimitsDatabaseQueries(t *testing.T) {
	t.Parallel()
	rdb, err := demo.OpenRedis(t.Context(), "")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, rdb.Close()) })
	db, err := openDatabase(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.remove()) })
	r := runner{rdb: rdb, db: db, redisTimeout: time.Minute}

	t.Run("penetration", func(t *testing.T) {
		plainResult, err := r.runScenario(t.Context(), newScenarios(db)[0], newPlain)
		require.NoError(t, err)
		assert.Len(t, plainResult.queries, len(plainResult.latencies))
		leveeResult, err := r.runScenario(t.Context(), newScenarios(db)[0], newLevee)
		require.NoError(t, err)
		assert.Less(t, len(leveeResult.queries), len(plainResult.queries)/10)
	})
	t.Run("breakdown", func(t *testing.T) {
		breakdown, start := newScenarios(db)[1], time.Now()
		leveeResult, err := r.runScenario(t.Context(), breakdown, newLevee)
		require.NoError(t, err)
		assert.NotEmpty(t, leveeResult.queries)
		assert.LessOrEqual(t, len(leveeResult.queries), int(time.Since(start)/breakdown.ttl), "one query for each expiry")
	})
	t.Run("audit", func(t *testing.T) {
		c, err := newLevee(t.Context(), cacheConfig{scenario: newScenarios(db)[4], name: "audit", client: rdb.Client, db: db, redisTimeout: time.Minute})
		require.NoError(t, err)
		defer c.Close(t.Context())
		_, err = getProduct(t.Context(), c, 1)
		require.NoError(t, err)
		require.NoError(t, db.updateExternally(t.Context()))
		assert.Eventually(t, func() bool {
			p, err := getProduct(t.Context(), c, 1)
			return err == nil && p.UpdateCount == 1 && c.Stats().AuditMismatches == 1
		}, 30*time.Second, 10*time.Millisecond, "the audit must repair the entry before its TTL ends")
	})
}

func TestReport(t *testing.T) {
	t.Parallel()
	const ms = time.Millisecond
	plain := result{queries: []time.Duration{60 * ms, 70 * ms, 80 * ms, 90 * ms, 400 * ms}, latencies: []time.Duration{9 * ms, ms, 5 * ms, 9 * ms}}
	levee := result{queries: []time.Duration{60 * ms}, latencies: []time.Duration{ms, ms, 2 * ms, 3 * ms}}
	var out strings.Builder
	printReport(&out, scenario{duration: 400 * ms}, plain, levee)
	assert.Equal(t, `  4 requests                       plain     levee
  database queries                     5         1
  peak queries in 50ms                 4         1
  median latency                  5.0 ms    1.0 ms
  99th percentile latency         9.0 ms    2.0 ms

  plain  ·█·····▂  queries over time
  levee  ·▂······
         0  400ms
`, out.String())
}
