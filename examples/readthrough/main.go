// Readthrough shows read-through: the cache loads a missing key once for all concurrent
// callers, and caches not-found results.
//
//	go run ./examples/readthrough [-redis localhost:6379]
package main

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"time"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/examples/internal/demo"
	"github.com/levee-cache/levee/loader"
)

func main() { demo.Main(run) }

func run(ctx context.Context, rdb *demo.Redis) error {
	repo := demo.NewUsers()
	users, err := levee.New(levee.Config[int64, demo.User]{
		Name:     rdb.Name("user"),
		Redis:    rdb.Client,
		TTL:      30 * time.Minute,
		NotFound: sql.ErrNoRows,
		Read:     levee.ReadThrough(loader.Batch(repo.ByIDs)),
	})
	if err != nil {
		return err
	}
	defer users.Close(ctx)

	var callers sync.WaitGroup
	for range 3 {
		callers.Go(func() { demo.Print("one of three callers")(users.Get(ctx, 1)) })
	}
	callers.Wait()

	demo.Print("no such user")(users.Get(ctx, 9))
	demo.Print("negative entry hit")(users.Get(ctx, 9))

	found, err := users.GetMany(ctx, []int64{1, 2, 3, 9})
	fmt.Println("GetMany loads the misses in one query:", found)
	return err
}
