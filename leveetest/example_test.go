package leveetest_test

import (
	"context"
	"fmt"
	"time"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/leveetest"
	"github.com/levee-cache/levee/loader"
)

func Example() {
	t := new(fakeT) // in a test, its *testing.T
	defer t.runCleanups()

	queries := 0
	prices, r := leveetest.New(t, levee.Config[string, int]{
		TTL: time.Hour,
		Read: levee.ReadThrough(loader.Func(func(context.Context, string) (int, error) {
			queries++
			return 250, nil
		})),
	})
	read := func(label string) {
		price, err := prices.Get(context.Background(), "tea")
		fmt.Printf("%s: price %d, error %v, queries %d\n", label, price, err, queries)
	}

	read("first")
	read("again")
	r.Advance(2 * time.Hour)
	read("expired")
	r.Stop()
	read("Redis down")
	r.Start()
	read("Redis restarted")
	// Output:
	// first: price 250, error <nil>, queries 1
	// again: price 250, error <nil>, queries 1
	// expired: price 250, error <nil>, queries 2
	// Redis down: price 250, error <nil>, queries 3
	// Redis restarted: price 250, error <nil>, queries 3
}
