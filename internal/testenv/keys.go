package testenv

import (
	"context"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// ListKeys returns the keys on one server, except the server record (levee-server:{n}).
func ListKeys(t TB, client redis.Cmdable) []string {
	t.Helper()
	keys, err := client.Keys(context.Background(), "*").Result()
	Must(t, "list keys", err)
	return slices.DeleteFunc(keys, func(key string) bool { return strings.Contains(key, "levee-server:{") })
}
