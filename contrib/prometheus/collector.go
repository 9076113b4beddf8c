// Package leveeprom exports the metrics of levee caches to Prometheus.
//
//	levee.Config[int64, User]{Observer: leveeprom.MustRegister(prometheus.DefaultRegisterer), ...}
//
// Metrics are named levee_*, and have the cache's name in the label "cache". Keys
// never become labels. docs/operations.md lists the metrics and the recommended
// alerts.
package leveeprom

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/contrib/follow"
	"github.com/levee-cache/levee/contrib/internal/metrics"
)

// A Collector is a [levee.Observer], a [follow.Observer] and a
// [prometheus.Collector]. It serves any number of caches and followers, and
// aggregates those with the same name. A name's series are removed when the last
// cache or follower with that name is closed.
type Collector struct {
	observed metrics.Set
	descs    map[*metrics.Metric]*prometheus.Desc
	loads    *prometheus.HistogramVec
}

// MustRegister returns the Collector of registry, and registers one if there is
// none, so it can be called for every cache. It panics if a metric name is already
// registered by another collector.
func MustRegister(registry prometheus.Registerer) *Collector {
	c := NewCollector()
	err := registry.Register(c)
	if alreadyRegistered, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if existing, ok := alreadyRegistered.ExistingCollector.(*Collector); ok {
			return existing
		}
	}
	if err != nil {
		panic(err)
	}
	return c
}

// NewCollector returns an unregistered Collector.
func NewCollector() *Collector {
	c := &Collector{
		descs: map[*metrics.Metric]*prometheus.Desc{},
		loads: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "levee_load_duration_seconds", Help: metrics.LoadHelp, Buckets: metrics.LoadBuckets,
		}, []string{"cache"}),
	}
	for _, source := range metrics.Sources {
		for _, metric := range source.Metrics {
			c.descs[metric] = prometheus.NewDesc(formatMetricName(metric), metric.Help, buildLabels(source.Label, metric.Label), nil)
		}
	}
	return c
}

func formatMetricName(metric *metrics.Metric) string {
	name := "levee_" + strings.ReplaceAll(metric.Name, ".", "_") + map[string]string{"s": "_seconds", "By": "_bytes", "1": "_ratio"}[metric.Unit]
	if metric.Kind == metrics.Counter {
		name += "_total"
	}
	return name
}

func buildLabels(owner, other string) []string {
	if other == "" {
		return []string{owner}
	}
	return []string{owner, other}
}

// Attach implements [levee.Observer].
func (c *Collector) Attach(cache string, stats func() levee.Stats) func() {
	detach := c.observed.AttachCache(cache, stats)
	c.loads.WithLabelValues(cache) // rate() needs a zero sample before the first load
	return func() {
		last := detach()
		if last {
			c.loads.DeleteLabelValues(cache)
		}
	}
}

// AttachFollower implements [follow.Observer].
func (c *Collector) AttachFollower(name string, stats func() follow.Stats) func() {
	return c.observed.AttachFollower(name, stats)
}

// StartLoad implements [levee.Observer].
func (c *Collector) StartLoad(ctx context.Context, load levee.Load) (context.Context, func(error)) {
	// Resolve the histogram now, so that a load that outlives its cache does not recreate the series.
	histogram, start := c.loads.WithLabelValues(load.Cache), time.Now()
	return ctx, func(error) { histogram.Observe(time.Since(start).Seconds()) }
}

// Describe implements [prometheus.Collector].
func (c *Collector) Describe(descs chan<- *prometheus.Desc) {
	c.loads.Describe(descs)
	for _, desc := range c.descs {
		descs <- desc
	}
}

// Collect implements [prometheus.Collector]. It does not wait for Redis.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	c.loads.Collect(out)
	for _, sample := range c.observed.Read() {
		kind := prometheus.GaugeValue
		if sample.Kind == metrics.Counter {
			kind = prometheus.CounterValue
		}
		out <- prometheus.MustNewConstMetric(c.descs[sample.Metric], kind, sample.Value, buildLabels(sample.Owner, sample.LabelValue)...)
	}
}
