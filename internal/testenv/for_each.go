package testenv

import (
	"testing"

	"github.com/redis/go-redis/v9"
)

// ForEachServer runs test as the subtests "miniredis" and "redis", each on an empty server
// of its own. Every call of newClient returns another client of that server.
func ForEachServer(t *testing.T, test func(t *testing.T, newClient func() redis.UniversalClient)) {
	t.Helper()
	t.Run("miniredis", func(t *testing.T) {
		addr := StartMiniredis(t).Addr()
		test(t, func() redis.UniversalClient { return newRedisClient(t, addr) })
	})
	t.Run("redis", func(t *testing.T) { test(t, toUniversalFactory(StartRedis(t).Client)) })
}

// ForEachTopology runs test as the subtests "standalone", "sentinel", "cluster" and
// "sharded endpoint", each on empty servers of its own. The cluster has no replicas.
func ForEachTopology(t *testing.T, test func(t *testing.T, newClient func() redis.UniversalClient)) {
	t.Helper()
	t.Run("standalone", func(t *testing.T) { test(t, toUniversalFactory(StartRedis(t).Client)) })
	t.Run("sentinel", func(t *testing.T) { test(t, toUniversalFactory(StartSentinel(t).Client)) })
	t.Run("cluster", func(t *testing.T) { test(t, toUniversalFactory(StartCluster(t, 0).Client)) })
	t.Run("sharded endpoint", func(t *testing.T) { test(t, toUniversalFactory(StartOneNodeCluster(t).Client)) })
}

func toUniversalFactory[C redis.UniversalClient](newClient func() C) func() redis.UniversalClient {
	return func() redis.UniversalClient { return newClient() }
}
