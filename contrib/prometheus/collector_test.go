package leveeprom_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/contrib/follow"
	"github.com/levee-cache/levee/contrib/internal/metrics"
	leveeprom "github.com/levee-cache/levee/contrib/prometheus"
	"github.com/levee-cache/levee/leveetest"
	"github.com/levee-cache/levee/loader"
)

// newConfig returns a Config whose loader takes 30 ms, and fails for the key "bad".
func newConfig(name string, registry prometheus.Registerer) levee.Config[string, int] {
	return levee.Config[string, int]{
		Name: name, Observer: leveeprom.MustRegister(registry),
		Read: levee.ReadThrough(loader.Func(func(_ context.Context, key string) (int, error) {
			time.Sleep(30 * time.Millisecond)
			if key == "bad" {
				return 0, errors.New("no connection")
			}
			return 1, nil
		})),
	}
}

func readKeys(t *testing.T, cache *levee.Cache[string, int], keys ...string) {
	for _, key := range keys {
		_, err := cache.Get(t.Context(), key)
		require.Equal(t, key == "bad", err != nil, err)
	}
}

// scrape returns "name label-values" → value. A histogram's value is its sum.
func scrape(t *testing.T, registry prometheus.Gatherer) map[string]float64 {
	families, err := registry.Gather()
	require.NoError(t, err)
	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			series := family.GetName()
			for _, label := range m.GetLabel() {
				series += " " + label.GetValue()
			}
			values[series] = m.GetCounter().GetValue() + m.GetGauge().GetValue() + m.GetHistogram().GetSampleSum()
		}
	}
	return values
}

func TestSeveralCaches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewPedanticRegistry()
		users, _ := leveetest.New(t, newConfig("user", registry))
		orders, r := leveetest.New(t, newConfig("order", registry))
		readKeys(t, users, "secret", "secret", "secret", "bad")
		r.Stop()
		readKeys(t, orders, "secret")

		values := scrape(t, registry)
		assert.Subset(t, values, map[string]float64{
			"levee_hits_total user redis": 2, "levee_misses_total user redis": 2, "levee_hits_total order redis": 0,
			"levee_loads_total user": 2, "levee_load_errors_total user": 1, "levee_loads_total order": 1,
			"levee_load_duration_seconds user": 0.06, "levee_load_time_seconds_total user": 0.06,
			"levee_redis_down user": 0, "levee_redis_down order": 1,
		})
		assert.NotContains(t, fmt.Sprint(values), "secret")
	})
}

func TestCachesWithSameNameAreAggregatedUntilClose(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	first, r := leveetest.New(t, newConfig("user", registry))
	second := leveetest.NewOn(t, r, newConfig("user", registry))
	readKeys(t, first, "a")
	readKeys(t, second, "b")
	beforeClose := scrape(t, registry)
	assert.EqualValues(t, 2, beforeClose["levee_loads_total user"])

	require.NoError(t, first.Close(t.Context()))
	assert.Equal(t, beforeClose, scrape(t, registry), "counters must not decrease")

	_, end := leveeprom.MustRegister(registry).StartLoad(t.Context(), levee.Load{Cache: "user"})
	require.NoError(t, second.Close(t.Context()))
	end(nil)
	assert.Empty(t, scrape(t, registry))
}

func TestEveryMetricIsExportedLintedAndDocumented(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	leveetest.New(t, newConfig("用户", registry))
	leveeprom.MustRegister(registry).AttachFollower("shop", func() follow.Stats { return follow.Stats{} })
	problems, err := testutil.GatherAndLint(registry)
	require.NoError(t, err)
	assert.Empty(t, problems)

	series := 1 // the histogram
	for _, source := range metrics.Sources {
		for _, metric := range source.Metrics {
			series += len(metric.Series)
		}
	}
	assert.Len(t, scrape(t, registry), series)

	docs, err := os.ReadFile("../../docs/operations.md")
	require.NoError(t, err)
	families, err := registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		assert.True(t, bytes.Contains(docs, []byte("| `"+family.GetName())), "%s is missing from docs/operations.md", family.GetName())
	}
}

func TestFollowerIsExportedUntilDetached(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	detach := leveeprom.MustRegister(registry).AttachFollower("shop", func() follow.Stats {
		return follow.Stats{Position: 1 << 40, Lag: 1500 * time.Millisecond, LagBytes: 64, Rows: 3}
	})
	assert.Subset(t, scrape(t, registry), map[string]float64{
		"levee_follower_position_bytes shop": 1 << 40, "levee_follower_lag_seconds shop": 1.5,
		"levee_follower_backlog_bytes shop": 64, "levee_follower_rows_total shop": 3,
	})
	detach()
	assert.Empty(t, scrape(t, registry))
}

func TestMustRegisterPanicsOnAConflict(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.NewCounter(prometheus.CounterOpts{Name: "levee_loads_total", Help: "Another."}))
	assert.Panics(t, func() { leveeprom.MustRegister(registry) })
}
