package leveeprom_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/levee-cache/levee"
	leveeprom "github.com/levee-cache/levee/contrib/prometheus"
)

func Example() {
	ctx := context.Background()
	prices, err := levee.New(levee.Config[string, int]{
		Name:     "price",
		TTL:      time.Minute,
		Local:    levee.Local{MaxEntries: 100},
		Observer: leveeprom.MustRegister(prometheus.DefaultRegisterer),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer prices.Close(ctx)
	fmt.Println(prices.GetOrLoad(ctx, "tea", func(context.Context) (int, error) { return 250, nil }))

	page := httptest.NewRecorder()
	promhttp.Handler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(page.Body.String()) {
		if strings.HasPrefix(line, "levee_loads_total") {
			fmt.Print(line)
		}
	}
	// Output:
	// 250 <nil>
	// levee_loads_total{cache="price"} 1
}
