// Package leveeotel exports the metrics of levee caches to OpenTelemetry, and
// traces their loads.
//
//	levee.Config[int64, User]{Observer: leveeotel.New(), ...}
//
// Metrics are named levee.*, and have the cache's name in the attribute
// levee.cache. Keys never become attributes. docs/operations.md lists the
// metrics, and the recommended alerts.
package leveeotel

import (
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/contrib/follow"
	"github.com/levee-cache/levee/contrib/internal/metrics"
)

const (
	scope    = "github.com/levee-cache/levee/contrib/otel"
	prefix   = "levee."
	cacheKey = attribute.Key(prefix + "cache")
)

// An Observer is a [levee.Observer] and a [follow.Observer]. It serves any number of
// caches and followers, and aggregates those with the same name. A name's series are
// removed when the last cache or follower with that name is closed.
type Observer struct {
	observed metrics.Set
	tracer   trace.Tracer
	loads    metric.Float64Histogram
}

// An Option replaces one of the global providers.
type Option func(*providers)

type providers struct {
	meters  metric.MeterProvider
	tracers trace.TracerProvider
}

// WithMeterProvider sends the metrics to provider.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(p *providers) { p.meters = provider }
}

// WithTracerProvider sends the spans to provider.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(p *providers) { p.tracers = provider }
}

// New returns an Observer that lives as long as its providers, so create one and
// share it among all caches. Errors from creating the instruments are passed to
// [otel.Handle].
func New(options ...Option) *Observer {
	p := providers{otel.GetMeterProvider(), otel.GetTracerProvider()}
	for _, option := range options {
		option(&p)
	}
	o := &Observer{tracer: p.tracers.Tracer(scope)}
	if err := o.createInstruments(p.meters.Meter(scope)); err != nil {
		otel.Handle(err)
	}
	return o
}

// Attach implements [levee.Observer].
func (o *Observer) Attach(cache string, stats func() levee.Stats) func() {
	detach := o.observed.AttachCache(cache, stats)
	return func() { detach() }
}

// AttachFollower implements [follow.Observer].
func (o *Observer) AttachFollower(name string, stats func() follow.Stats) func() {
	return o.observed.AttachFollower(name, stats)
}
