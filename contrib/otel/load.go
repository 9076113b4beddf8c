package leveeotel

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/levee-cache/levee"
)

// StartLoad implements [levee.Observer]. A shared load does not belong to a single
// request, so its span is a root span with links to the spans of the reads that
// triggered it. Under levee.Tx or levee.Bypass it is a child of the caller's span.
func (o *Observer) StartLoad(ctx context.Context, load levee.Load) (context.Context, func(error)) {
	cache, start := cacheKey.String(load.Cache), time.Now()
	ctx, span := o.tracer.Start(ctx, "load "+load.Cache, trace.WithLinks(buildLinks(load.Callers)...), trace.WithAttributes(
		cache, attribute.Int(prefix+"load.keys", load.Keys), attribute.Bool(prefix+"load.refresh", load.Refresh)))
	return ctx, func(err error) {
		defer span.End()
		attributes := []attribute.KeyValue{cache}
		if err != nil {
			attributes = append(attributes, semconv.ErrorType(err))
			span.SetAttributes(attributes...)
			span.SetStatus(codes.Error, err.Error())
		}
		o.loads.Record(ctx, time.Since(start).Seconds(), metric.WithAttributes(attributes...))
	}
}

// buildLinks returns one link for each distinct span in callers.
func buildLinks(callers []context.Context) (links []trace.Link) {
	seen := map[trace.SpanID]bool{}
	for _, caller := range callers {
		if span := trace.SpanContextFromContext(caller); span.IsValid() && !seen[span.SpanID()] {
			seen[span.SpanID()] = true
			links = append(links, trace.Link{SpanContext: span})
		}
	}
	return links
}
