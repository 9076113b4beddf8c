// Writebehind shows write-behind: a write is queued in Redis and is readable
// immediately, and the last write to each key is flushed to the database later.
//
//	go run ./examples/writebehind [-redis localhost:6379]
package main

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/examples/internal/demo"
	"github.com/levee-cache/levee/loader"
)

func main() { demo.Main(run) }

func run(ctx context.Context, rdb *demo.Redis) error {
	repo := demo.NewUsers()
	write := func(ctx context.Context, changes []levee.Change[int64, demo.User]) (err error) {
		for _, change := range changes {
			if change.Deleted {
				err = errors.Join(err, repo.Delete(ctx, change.Key))
			} else {
				err = errors.Join(err, repo.Save(ctx, change.Key, change.Value))
			}
		}
		return err
	}
	users, err := levee.New(levee.Config[int64, demo.User]{
		Name:     rdb.Name("user"),
		Redis:    rdb.Client,
		TTL:      30 * time.Minute,
		NotFound: sql.ErrNoRows,
		Read:     levee.ReadThrough(loader.Func(repo.ByID)),
		Write: levee.WriteBehind(write, levee.WriteBehindConfig{
			Interval: time.Minute, // so that nothing is written before Drain
			// In production, omit this and use a Redis with persistence.
			AllowVolatile: true,
		}),
	})
	if err != nil {
		return err
	}
	defer users.Close(ctx)

	for _, name := range []string{"A", "Ada L", "Ada L."} {
		if _, err := users.Save(ctx, 1, demo.User{Name: name}); err != nil {
			return err
		}
	}
	demo.Print("after three saves, and no query")(users.Get(ctx, 1))
	return users.Drain(ctx)
}
