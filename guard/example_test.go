package guard_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/loader"
)

var ctx = context.Background()

// newCache returns an in-process cache with no Redis.
func newCache(ttl time.Duration, load func(context.Context, int) (string, error), guards ...guard.Guard) *levee.Cache[int, string] {
	return must(levee.New(levee.Config[int, string]{
		Name: "city", Local: levee.Local{MaxEntries: 1000}, TTL: ttl,
		Read: levee.ReadThrough(loader.Func(load)), Guards: guards,
	}))
}

// newRedis returns a client of an in-process Redis.
func newRedis() (_ *redis.Client, stop func()) {
	server := must(miniredis.Run())
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	return rdb, func() {
		_ = rdb.Close()
		server.Close()
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

// cityByID simulates a table with one row, and prints its queries.
func cityByID(_ context.Context, id int) (string, error) {
	fmt.Println("SELECT", id)
	if id != 1 {
		return "", levee.ErrNotFound
	}
	return "Lisbon", nil
}

func slowCityByID(ctx context.Context, id int) (string, error) {
	time.Sleep(20 * time.Millisecond)
	return cityByID(ctx, id)
}

func ExampleValidate() {
	cities := newCache(time.Hour, cityByID, guard.Validate(func(id int) error {
		if id <= 0 {
			return errors.New("id must be positive")
		}
		return nil
	}))
	defer cities.Close(ctx)

	_, err := cities.Get(ctx, -1)
	fmt.Println(err)
	// Output: levee: invalid key: id must be positive
}

func ExampleNull() {
	cities := newCache(time.Hour, cityByID, guard.Null(30*time.Second))
	defer cities.Close(ctx)

	for range 2 {
		_, err := cities.Get(ctx, 404)
		fmt.Println(err)
	}
	// Output:
	// SELECT 404
	// levee: not found
	// levee: not found
}

func ExampleSingleflight() {
	cities := newCache(time.Hour, slowCityByID, guard.Singleflight(1000))
	defer cities.Close(ctx)

	var callers sync.WaitGroup
	for range 100 {
		callers.Go(func() { must(cities.Get(ctx, 1)) })
	}
	callers.Wait()
	// Output: SELECT 1
}

func ExampleLock() {
	rdb, stop := newRedis()
	defer stop()

	var instances sync.WaitGroup
	for range 3 { // each simulates a process
		instances.Go(func() {
			cities := must(levee.New(levee.Config[int, string]{
				Name: "city", Redis: rdb, TTL: time.Hour,
				Read:   levee.ReadThrough(loader.Func(slowCityByID)),
				Guards: []guard.Guard{guard.Lock(2 * time.Second)},
			}))
			defer cities.Close(ctx)
			must(cities.Get(ctx, 1))
		})
	}
	instances.Wait()
	// Output: SELECT 1
}

func ExampleJitter() {
	rdb, stop := newRedis()
	defer stop()
	cities := must(levee.New(levee.Config[int, string]{
		Name: "city", Redis: rdb, TTL: time.Hour,
		Guards: []guard.Guard{guard.Jitter(0.5)},
	}))
	defer cities.Close(ctx)

	shortest, longest := levee.NoExpiry, time.Duration(0)
	for id := range 200 {
		if err := cities.Set(ctx, id, "Lisbon"); err != nil {
			log.Panic(err)
		}
		ttl := rdb.TTL(ctx, fmt.Sprint("levee:city:", id)).Val()
		shortest, longest = min(shortest, ttl), max(longest, ttl)
	}
	fmt.Println("from", shortest.Round(10*time.Minute), "to", longest.Round(10*time.Minute))
	// Output: from 1h0m0s to 1h30m0s
}

func ExampleLogicalExpiry() {
	rows := make(chan string, 1)
	load := func(context.Context, int) (string, error) { return <-rows, nil }
	cities := newCache(time.Millisecond, load, guard.LogicalExpiry(time.Hour))
	defer cities.Close(ctx)
	defer close(rows)

	rows <- "Lisbon"
	must(cities.Get(ctx, 1))
	time.Sleep(10 * time.Millisecond)

	// The TTL has expired and the reload is blocked, but readers do not wait.
	fmt.Println(cities.Get(ctx, 1))
	fmt.Println("stale serves:", cities.Stats().StaleServes)
	// Output:
	// Lisbon <nil>
	// stale serves: 1
}

func ExampleStaleIfError() {
	var loadErr error
	load := func(context.Context, int) (string, error) { return "Lisbon", loadErr }
	cities := newCache(time.Millisecond, load, guard.StaleIfError(time.Hour))
	defer cities.Close(ctx)
	must(cities.Get(ctx, 1))

	loadErr = errors.New("connection refused")
	time.Sleep(10 * time.Millisecond)
	fmt.Println(cities.Get(ctx, 1))
	_, err := cities.Get(ctx, 2)
	fmt.Println(err)
	// Output:
	// Lisbon <nil>
	// connection refused
}

func ExampleConcurrency() {
	var pool sync.Mutex // a database with one connection
	load := func(context.Context, int) (string, error) {
		if !pool.TryLock() {
			return "", errors.New("too many connections")
		}
		defer pool.Unlock()
		time.Sleep(time.Millisecond)
		return "Lisbon", nil
	}
	cities := newCache(time.Hour, load, guard.Concurrency(1))
	defer cities.Close(ctx)

	found, err := cities.GetMany(ctx, []int{1, 2, 3, 4, 5})
	fmt.Println(len(found), err)
	// Output: 5 <nil>
}

func ExampleRateLimit() {
	cities := newCache(time.Hour, cityByID, guard.RateLimit(0.1, 2))
	defer cities.Close(ctx)

	for id := 401; id <= 403; id++ {
		_, err := cities.Get(ctx, id)
		fmt.Println("rejected:", errors.Is(err, levee.ErrOverloaded))
	}
	// Output:
	// SELECT 401
	// rejected: false
	// SELECT 402
	// rejected: false
	// rejected: true
}

func ExampleBreaker() {
	load := func(context.Context, int) (string, error) { return "", errors.New("connection refused") }
	cities := newCache(time.Hour, load, guard.Breaker(guard.BreakerConfig{Failures: 2}))
	defer cities.Close(ctx)

	for range 3 {
		_, err := cities.Get(ctx, 1)
		fmt.Println(err)
	}
	// Output:
	// connection refused
	// connection refused
	// levee: overloaded: the loader keeps failing (guard.Breaker)
}

func ExampleDoubleDelete() {
	committed := "Lisbon"
	load := func(context.Context, int) (string, error) { return committed, nil }
	cities := newCache(time.Hour, load, guard.DoubleDelete(time.Second))
	defer cities.Close(ctx)

	// The mistake: an invalidation inside a database transaction, with no levee.Tx.
	if err := cities.Invalidate(ctx, 1); err != nil {
		log.Panic(err)
	}
	fmt.Println("before the commit:", must(cities.Get(ctx, 1))) // caches the old row
	committed = "Porto"

	time.Sleep(1100 * time.Millisecond)
	fmt.Println("after the delay:", must(cities.Get(ctx, 1)))
	// Output:
	// before the commit: Lisbon
	// after the delay: Porto
}

func ExampleAudit() {
	var row atomic.Value
	load := func(context.Context, int) (string, error) { return row.Load().(string), nil }
	cities := newCache(time.Hour, load, guard.Audit(100))
	defer cities.Close(ctx)

	row.Store("Lisbon")
	fmt.Println(cities.Get(ctx, 1))

	row.Store("Porto") // an external change, with no invalidation
	for range 1000 {
		if must(cities.Get(ctx, 1)) == "Porto" && cities.Stats().AuditMismatches > 0 {
			break
		}
		time.Sleep(10 * time.Millisecond) // audits run in the background
	}
	fmt.Println(cities.Get(ctx, 1))
	fmt.Println("mismatches:", cities.Stats().AuditMismatches)
	// Output:
	// Lisbon <nil>
	// Porto <nil>
	// mismatches: 1
}

func ExampleFunc() {
	retryOnce := guard.Func(func(next guard.Handler) guard.Handler {
		return func(ctx context.Context, items []*guard.Item) error {
			if err := next(ctx, items); err == nil || errors.Is(err, levee.ErrOverloaded) {
				return err
			}
			fmt.Println("retrying", items[0].Key)
			return next(ctx, items)
		}
	})
	calls := 0
	flakyLoad := func(ctx context.Context, id int) (string, error) {
		if calls++; calls == 1 {
			return "", errors.New("connection reset")
		}
		return cityByID(ctx, id)
	}
	cities := newCache(time.Hour, flakyLoad, retryOnce)
	defer cities.Close(ctx)

	fmt.Println(cities.Get(ctx, 1))
	// Output:
	// retrying 1
	// SELECT 1
	// Lisbon <nil>
}
