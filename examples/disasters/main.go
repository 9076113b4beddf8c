// Disasters runs a plain get-load-set cache and levee through five failure scenarios,
// and prints the database load and the latency of each.
//
//	go run ./examples/disasters [-redis localhost:6379]
//
// With -redis it uses unique keys and deletes them afterwards. The outage is simulated
// on its own connections, and does not affect the server.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/levee-cache/levee/examples/internal/demo"
)

const (
	instanceCount = 4
	// redisTimeout is levee's default, and the plain cache gets the same.
	redisTimeout = 250 * time.Millisecond
)

func main() {
	demo.Main(func(ctx context.Context, rdb *demo.Redis) error { return run(ctx, rdb, os.Stdout) })
}

func run(ctx context.Context, rdb *demo.Redis, out io.Writer) (err error) {
	db, err := openDatabase(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.remove()) }()

	fmt.Fprintf(out, `Each scenario sends the same requests to %d instances of a plain get-load-set cache,
and then to %d of levee. Both store negative entries, load one row per query, and
have a Redis timeout of %v. The database is SQLite, with %d connections and a
delay that simulates a remote server.
`, instanceCount, instanceCount, redisTimeout, connectionCount)
	r := runner{rdb: rdb, db: db, redisTimeout: redisTimeout}
	for _, sc := range newScenarios(db) {
		fmt.Fprintf(out, "\n== %s\n%s\n\n", sc.title, sc.description)
		plainResult, err := r.runScenario(ctx, sc, newPlain)
		if err != nil {
			return err
		}
		leveeResult, err := r.runScenario(ctx, sc, newLevee)
		if err != nil {
			return err
		}
		printReport(out, sc, plainResult, leveeResult)
	}
	return nil
}
