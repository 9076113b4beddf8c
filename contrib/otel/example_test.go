package leveeotel_test

import (
	"context"
	"fmt"
	"log"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/levee-cache/levee"
	leveeotel "github.com/levee-cache/levee/contrib/otel"
)

func Example() {
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))

	prices, err := levee.New(levee.Config[string, int]{
		Name:     "price",
		TTL:      time.Minute,
		Local:    levee.Local{MaxEntries: 100},
		Observer: leveeotel.New(leveeotel.WithTracerProvider(provider)), // or no option, for the global one
	})
	if err != nil {
		log.Fatal(err)
	}
	defer prices.Close(context.Background())

	ctx, request := provider.Tracer("shop").Start(context.Background(), "GET /prices")
	defer request.End()
	fmt.Println(prices.GetOrLoad(ctx, "tea", func(context.Context) (int, error) { return 250, nil }))

	load := spans.Ended()[0]
	fmt.Println(load.Name(), "links to the request:", load.Links()[0].SpanContext.Equal(request.SpanContext()))
	// Output:
	// 250 <nil>
	// load price links to the request: true
}
