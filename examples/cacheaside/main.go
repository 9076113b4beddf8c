// Cacheaside shows cache-aside: a write goes to the database and invalidates the
// cached entry, and the next read loads it.
//
//	go run ./examples/cacheaside [-redis localhost:6379]
package main

import (
	"context"
	"database/sql"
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
		Read:     levee.ReadThrough(loader.Func(repo.ByID)),
		Write:    levee.CacheAside(repo.Save, repo.Delete),
	})
	if err != nil {
		return err
	}
	defer users.Close(ctx)

	demo.Print("a miss")(users.Get(ctx, 1))
	demo.Print("a hit")(users.Get(ctx, 1))

	if _, err := users.Save(ctx, 1, demo.User{Name: "Ada L."}); err != nil {
		return err
	}
	demo.Print("after Save, a miss")(users.Get(ctx, 1))

	// The manual equivalent, for a write that Config.Write does not cover.
	err = levee.Tx(ctx, func(ctx context.Context) error {
		if err := users.Invalidate(ctx, 1); err != nil {
			return err
		}
		return repo.Delete(ctx, 1)
	})
	demo.Print("after a manual write")(users.Get(ctx, 1))
	return err
}
