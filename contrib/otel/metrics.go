package leveeotel

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/levee-cache/levee/contrib/internal/metrics"
)

// createInstruments creates the load duration histogram, and an instrument for each metric.
func (o *Observer) createInstruments(meter metric.Meter) (err error) {
	o.loads, err = meter.Float64Histogram(prefix+"load.duration",
		metric.WithUnit("s"), metric.WithDescription(metrics.LoadHelp), metric.WithExplicitBucketBoundaries(metrics.LoadBuckets...))

	instruments := map[*metrics.Metric]metric.Float64Observable{}
	var observables []metric.Observable
	for _, source := range metrics.Sources {
		for _, definition := range source.Metrics {
			instrument, instrumentErr := newInstrument(meter, definition)
			instruments[definition] = instrument
			observables = append(observables, instrument)
			err = errors.Join(err, instrumentErr)
		}
	}
	_, instrumentErr := meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		for _, sample := range o.observed.Read() {
			attributes := []attribute.KeyValue{attribute.String(prefix+sample.Source.Label, sample.Owner)}
			if sample.Label != "" {
				attributes = append(attributes, attribute.String(prefix+sample.Label, sample.LabelValue))
			}
			observer.ObserveFloat64(instruments[sample.Metric], sample.Value, metric.WithAttributes(attributes...))
		}
		return nil
	}, observables...)
	return errors.Join(err, instrumentErr)
}

func newInstrument(meter metric.Meter, definition *metrics.Metric) (metric.Float64Observable, error) {
	name, unit, help := prefix+definition.Name, metric.WithUnit(definition.Unit), metric.WithDescription(definition.Help)
	switch definition.Kind {
	case metrics.Counter:
		return meter.Float64ObservableCounter(name, unit, help)
	case metrics.UpDownCounter:
		return meter.Float64ObservableUpDownCounter(name, unit, help)
	default:
		return meter.Float64ObservableGauge(name, unit, help)
	}
}
