// Writethrough shows write-through: a write goes to the database, and the returned row
// is cached, so the next read is a hit.
//
//	go run ./examples/writethrough [-redis localhost:6379]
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
		Write:    levee.WriteThrough(repo.Upsert, repo.Delete),
	})
	if err != nil {
		return err
	}
	defer users.Close(ctx)

	demo.Print("saved")(users.Save(ctx, 1, demo.User{Name: "Ada L."}))
	demo.Print("a hit, with the database's revision")(users.Get(ctx, 1))

	err = users.Destroy(ctx, 1)
	demo.Print("after Destroy")(users.Get(ctx, 1))
	return err
}
