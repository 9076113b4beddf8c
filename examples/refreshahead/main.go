// Refreshahead shows refresh-ahead: a value in use is reloaded in the background
// before it expires, so its readers never wait for the database.
//
//	go run ./examples/refreshahead [-redis localhost:6379]
package main

import (
	"context"
	"database/sql"
	"fmt"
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
		TTL:      10 * time.Second,
		NotFound: sql.ErrNoRows,
		// A fraction of 0.75 is typical. 0.1 keeps the example short.
		Read: levee.RefreshAhead(loader.Func(repo.ByID), 0.1),
	})
	if err != nil {
		return err
	}
	defer users.Close(ctx)

	demo.Print("a miss")(users.Get(ctx, 1))

	// An external change, with no invalidation, makes the refresh visible.
	if err := repo.Save(ctx, 1, demo.User{Name: "Ada L."}); err != nil {
		return err
	}
	for {
		user, err := users.Get(ctx, 1)
		if err != nil || user.Revision > 1 {
			demo.Print("refreshed")(user, err)
			fmt.Println("reads that waited for the database:", users.Stats().RedisMisses)
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
}
