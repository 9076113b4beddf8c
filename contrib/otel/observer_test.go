package leveeotel_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/contrib/follow"
	"github.com/levee-cache/levee/contrib/internal/metrics"
	leveeotel "github.com/levee-cache/levee/contrib/otel"
	"github.com/levee-cache/levee/leveetest"
	"github.com/levee-cache/levee/loader"
)

// A fixture is an Observer backed by the real SDKs, with their metric reader and span recorder.
type fixture struct {
	*leveeotel.Observer
	reader *sdkmetric.ManualReader
	spans  *tracetest.SpanRecorder
	tracer trace.Tracer
}

func newFixture() *fixture {
	fx := &fixture{reader: sdkmetric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(fx.spans))
	fx.tracer = tracers.Tracer("test")
	fx.Observer = leveeotel.New(leveeotel.WithTracerProvider(tracers),
		leveeotel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(fx.reader))))
	return fx
}

// newConfig returns a Config whose loader takes 250 ms in its own span, and fails
// for the key "bad".
func (fx *fixture) newConfig(name string) levee.Config[string, int] {
	return levee.Config[string, int]{Name: name, Observer: fx, Read: levee.ReadThrough(loader.Func(func(ctx context.Context, key string) (int, error) {
		_, span := fx.tracer.Start(ctx, "query")
		defer span.End()
		time.Sleep(250 * time.Millisecond)
		if key == "bad" {
			return 0, errors.New("no connection")
		}
		return 1, nil
	}))}
}

// collectMetrics returns "kind name attributes" → value. A histogram'fx value is its sum.
func (fx *fixture) collectMetrics(t *testing.T) map[string]float64 {
	var data metricdata.ResourceMetrics
	require.NoError(t, fx.reader.Collect(t.Context(), &data))
	values := map[string]float64{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			put := func(kind string, attributes attribute.Set, value float64) {
				values[kind+" "+m.Name+" "+attributes.Encoded(attribute.DefaultEncoder())] = value
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[float64]:
				for _, point := range data.DataPoints {
					put(map[bool]string{true: "counter", false: "updown"}[data.IsMonotonic], point.Attributes, point.Value)
				}
			case metricdata.Gauge[float64]:
				for _, point := range data.DataPoints {
					put("gauge", point.Attributes, point.Value)
				}
			case metricdata.Histogram[float64]:
				for _, point := range data.DataPoints {
					put("histogram", point.Attributes, point.Sum)
				}
			}
		}
	}
	return values
}

func readKeys(ctx context.Context, t *testing.T, cache *levee.Cache[string, int], keys ...string) {
	for _, key := range keys {
		_, err := cache.Get(ctx, key)
		require.Equal(t, key == "bad", err != nil, err)
	}
}

func TestMetricsOfSeveralCaches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fx := newFixture()
		users, r := leveetest.New(t, fx.newConfig("user"))
		moreUsers := leveetest.NewOn(t, r, fx.newConfig("user"))
		orders, ordersRedis := leveetest.New(t, fx.newConfig("order"))
		readKeys(t.Context(), t, users, "secret", "secret")
		readKeys(t.Context(), t, moreUsers, "secret", "bad")
		ordersRedis.Stop()
		require.ErrorIs(t, orders.Invalidate(t.Context(), "secret"), levee.ErrPending)
		require.NoError(t, moreUsers.Close(t.Context()))

		values := fx.collectMetrics(t)
		assert.Subset(t, values, map[string]float64{
			"counter levee.hits levee.cache=user,levee.tier=redis":  2,
			"counter levee.hits levee.cache=order,levee.tier=redis": 0,
			"counter levee.load.errors levee.cache=user":            1,
			"gauge levee.redis.down levee.cache=order":              1,
			"updown levee.pending_invalidations levee.cache=order":  1,

			"histogram levee.load.duration levee.cache=user":                                0.25,
			"histogram levee.load.duration error.type=*errors.errorString,levee.cache=user": 0.25,
		})
		assert.NotContains(t, fmt.Sprint(values), "secret")
	})
}

func TestEveryMetricIsExportedUntilClose(t *testing.T) {
	fx := newFixture()
	cache, _ := leveetest.New(t, fx.newConfig("user"))
	series := 0
	for _, metric := range metrics.Cache.Metrics {
		series += len(metric.Series)
	}
	assert.Len(t, fx.collectMetrics(t), series)
	require.NoError(t, cache.Close(t.Context()))
	assert.Empty(t, fx.collectMetrics(t))
}

func TestFollowerIsExportedUntilDetached(t *testing.T) {
	fx := newFixture()
	detach := fx.AttachFollower("shop", func() follow.Stats {
		return follow.Stats{Position: 1 << 40, Lag: 1500 * time.Millisecond, Rows: 3}
	})
	values := fx.collectMetrics(t)
	assert.Len(t, values, len(metrics.Follower.Metrics))
	assert.Subset(t, values, map[string]float64{
		"gauge levee.follower.position levee.follower=shop": 1 << 40,
		"gauge levee.follower.lag levee.follower=shop":      1.5,
		"counter levee.follower.rows levee.follower=shop":   3,
	})
	detach()
	assert.Empty(t, fx.collectMetrics(t))
}

// traceRead reads key within a request span, and returns that span and the spans of the load.
func traceRead(ctx context.Context, t *testing.T, key string) (request trace.SpanContext, query, load sdktrace.ReadOnlySpan) {
	fx := newFixture()
	cache, _ := leveetest.New(t, fx.newConfig("user"))
	ctx, span := fx.tracer.Start(ctx, "request")
	readKeys(ctx, t, cache, key)
	ended := fx.spans.Ended()
	require.Len(t, ended, 2)
	return span.SpanContext(), ended[0], ended[1]
}

func TestLoadSpanLinksToCaller(t *testing.T) {
	request, query, load := traceRead(t.Context(), t, "secret")
	assert.Equal(t, "load user", load.Name())
	assert.Equal(t, []sdktrace.Link{{SpanContext: request}}, load.Links())
	assert.False(t, load.Parent().IsValid())
	assert.Equal(t, load.SpanContext(), query.Parent())
	assert.Equal(t, codes.Unset, load.Status().Code)
	assert.ElementsMatch(t, []attribute.KeyValue{
		attribute.String("levee.cache", "user"), attribute.Int("levee.load.keys", 1), attribute.Bool("levee.load.refresh", false),
	}, load.Attributes())
}

func TestBypassedLoadSpanIsChildOfCaller(t *testing.T) {
	request, _, load := traceRead(levee.Bypass(t.Context()), t, "k")
	assert.Equal(t, request, load.Parent())
	assert.Empty(t, load.Links())
}

func TestFailedLoadSpanHasErrorStatus(t *testing.T) {
	_, _, load := traceRead(t.Context(), t, "bad")
	assert.Equal(t, sdktrace.Status{Code: codes.Error, Description: "no connection"}, load.Status())
	assert.Contains(t, load.Attributes(), attribute.String("error.type", "*errors.errorString"))
}

func TestEachCallingSpanIsLinkedOnce(t *testing.T) {
	fx := newFixture()
	first, a := fx.tracer.Start(t.Context(), "a")
	second, b := fx.tracer.Start(t.Context(), "b")
	_, end := fx.StartLoad(t.Context(), levee.Load{Callers: []context.Context{first, t.Context(), second, first}})
	end(nil)
	assert.Equal(t, []sdktrace.Link{{SpanContext: a.SpanContext()}, {SpanContext: b.SpanContext()}}, fx.spans.Ended()[0].Links())
}
