package postgres_test

import (
	"context"
	"log"
	"os"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/contrib/postgres"
)

type (
	User    struct{ Name string }
	Order   struct{ Items []string }
	Product struct{ Name string }
)

// The service's caches.
var (
	users  *levee.Cache[int64, User]
	orders *levee.Cache[int64, Order]
	tables *levee.Cache[string, []Product] // tagged by category
)

func Example() {
	ctx := context.Background()
	follower, err := postgres.Follow(ctx, postgres.Config{
		URL:  os.Getenv("DATABASE_URL"),
		Name: "shop",
		Tables: []postgres.Table{
			postgres.Rows("users", users),
			postgres.Rows("orders", orders),
			postgres.Rows("order_items", orders, "order_id"),
			postgres.Func("products", tables, tables.InvalidateTags, "category"),
		},
	})
	if err != nil {
		log.Fatal(err) // names the setting to change, or the SQL to run
	}
	defer follower.Close(ctx)
}

type tenantKey struct{}

// A cache with a Scope needs each row's scope on the context.
func ExampleFunc() {
	type row struct {
		Tenant string
		ID     int64
	}
	table := postgres.Func("users", users, func(ctx context.Context, rows ...row) error {
		ids := map[string][]int64{}
		for _, r := range rows {
			ids[r.Tenant] = append(ids[r.Tenant], r.ID)
		}
		for tenant := range ids {
			if err := users.Invalidate(context.WithValue(ctx, tenantKey{}, tenant), ids[tenant]...); err != nil {
				return err
			}
		}
		return nil
	}, "tenant", "id")

	ctx := context.Background()
	follower, err := postgres.Follow(ctx, postgres.Config{URL: os.Getenv("DATABASE_URL"), Name: "crm", Tables: []postgres.Table{table}})
	if err != nil {
		log.Fatal(err)
	}
	defer follower.Close(ctx)
}
