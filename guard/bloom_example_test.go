package guard_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/loader"
)

func ExampleBloom() {
	ctx := context.Background()
	server, err := miniredis.Run()
	if err != nil {
		log.Panic(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()

	table := map[int]string{1: "Lisbon", 2: "Osaka"}
	cityByID := func(_ context.Context, id int) (string, error) {
		if name, ok := table[id]; ok {
			return name, nil
		}
		return "", levee.ErrNotFound
	}
	allIDs := func(context.Context) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			for id := range table {
				if !yield(id, nil) {
					return
				}
			}
		}
	}

	cities, err := levee.New(levee.Config[int, string]{
		Name:   "city",
		Redis:  rdb,
		TTL:    time.Hour,
		Read:   levee.ReadThrough(loader.Func(cityByID)),
		Guards: []guard.Guard{guard.Bloom(guard.BloomConfig[int]{Capacity: 1000, Keys: allIDs})},
	})
	if err != nil {
		log.Panic(err)
	}
	defer cities.Close(ctx)
	if err := cities.WaitBloom(ctx); err != nil {
		log.Panic(err)
	}

	fmt.Println(cities.Get(ctx, 2))
	_, err = cities.Get(ctx, 404)
	fmt.Println("not found:", errors.Is(err, levee.ErrNotFound))
	fmt.Println("rejected by the filter:", cities.Stats().Bloom.Rejections)
	// Output:
	// Osaka <nil>
	// not found: true
	// rejected by the filter: 1
}
