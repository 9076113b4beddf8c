package e2e

import (
	"context"
	"hash/crc32"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
)

// assertEndpointWorks runs reads, concurrent saves, invalidations and Clear on two instances.
func assertEndpointWorks(t *testing.T, newClient func() redis.UniversalClient) {
	const rows = 20
	db, ids := newDatabase(rows), intRange(1, rows)
	tagged := func(cfg *rowConfig) {
		cfg.StrictWrites = true
		cfg.Tags = func(int, row) []string { return []string{"all"} }
	}
	writer, reader := openCache(t, db.newConfig(newClient()), tagged), openCache(t, db.newConfig(newClient()), tagged)
	assertAllVersions := func(expected int) {
		t.Helper()
		found, err := reader.GetMany(t.Context(), ids)
		require.NoError(t, err)
		for _, id := range ids {
			assert.Equal(t, expected, found[id].Version, "row %d", id)
			waitUntilCached(t, reader, id)
		}
	}
	assertAllVersions(1)

	var saves sync.WaitGroup
	for _, id := range ids {
		saves.Go(func() {
			_, err := writer.Save(t.Context(), id, row{Labels: []string{strings.Repeat("large", 1000*id)}})
			assert.NoError(t, err)
		})
	}
	saves.Wait()
	assertAllVersions(2)

	for i, invalidate := range []func(context.Context) error{
		func(ctx context.Context) error { return writer.Invalidate(ctx, ids...) },
		func(ctx context.Context) error { return writer.InvalidateTags(ctx, "all") },
		writer.Clear,
	} {
		for _, id := range ids {
			db.incrementVersion(id)
		}
		require.NoError(t, invalidate(t.Context()))
		assertAllVersions(3 + i)
	}
	assert.False(t, reader.Stats().RedisDown)
	assert.Zero(t, reader.Stats().RedisErrors+writer.Stats().RedisErrors)
}

func TestEndpointRejectingCrossSlotCommandsIsSupported(t *testing.T) {
	t.Parallel()
	server := testenv.StartOneNodeCluster(t)
	assertEndpointWorks(t, func() redis.UniversalClient { return server.Client() })
}

func TestEndpointKvrocksIsSupported(t *testing.T) {
	t.Parallel()
	server := testenv.StartKvrocks(t)
	assertEndpointWorks(t, func() redis.UniversalClient { return server.Client() })
}

func TestEndpointRoutingReadsToReplicaIsSupported(t *testing.T) {
	t.Parallel()
	master := testenv.StartRedis(t)
	replica := master.StartReplica()
	router := testenv.NewRouter(t, func(cmd testenv.Command) string {
		if cmd.Is("get", "mget", "strlen") {
			return replica.Addr
		}
		return master.Addr
	})
	clients := 0
	assertEndpointWorks(t, func() redis.UniversalClient {
		clients++
		if clients == 2 {
			replica.Promote() // in sync for the first instance, then increasingly stale
		}
		return router.Client()
	})
}

func TestEndpointWithDocumentedACLIsSupported(t *testing.T) {
	t.Parallel()
	docs, err := os.ReadFile("../../docs/operations.md")
	require.NoError(t, err)
	rules := regexp.MustCompile(`ACL SETUSER app (.*)`).FindStringSubmatch(string(docs))
	require.NotNil(t, rules)
	cluster := testenv.StartCluster(t, 0, append([]string{"--user", "app"}, strings.Fields(rules[1])...)...)
	assertEndpointWorks(t, func() redis.UniversalClient {
		client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Username: "app", Password: "password"})
		t.Cleanup(func() { _ = client.Close() })
		return client
	})
}

func TestEndpointUnsupportedIsRejectedWithCause(t *testing.T) {
	t.Parallel()
	type starter = func(t *testing.T) redis.UniversalClient
	withRules := func(rules ...string) starter {
		return func(t *testing.T) redis.UniversalClient {
			client := testenv.StartRedis(t).Client()
			require.NoError(t, client.ACLSetUser(t.Context(), "default", rules...).Err())
			return client
		}
	}
	withRenamedCommand := func(command string) starter {
		return func(t *testing.T) redis.UniversalClient {
			return testenv.StartRedis(t, "--rename-command", command, "other").Client()
		}
	}
	for name, test := range map[string]struct {
		start starter
		cause string
	}{
		"TIME denied":       {withRules("-time"), "TIME"},
		"TIME renamed":      {withRenamedCommand("TIME"), "TIME"},
		"MGET renamed":      {withRenamedCommand("MGET"), "(?i)mget"},
		"GETRANGE denied":   {withRules("-getrange"), "GETRANGE"},
		"scripts denied":    {withRules("-@scripting"), "evalsha"},
		"entries denied":    {withRules("resetkeys", "~levee-*"), "NOPERM"},
		"other keys denied": {withRules("resetkeys", "~levee:*"), "NOPERM"},
		"GETEX renamed on a Cluster": {func(t *testing.T) redis.UniversalClient {
			return testenv.StartCluster(t, 0, "--rename-command", "GETEX", "other").Client()
		}, "getex"},
		"one node of a Cluster": {func(t *testing.T) redis.UniversalClient {
			return testenv.StartCluster(t, 0).MasterOf("{0}").Client()
		}, "ClusterClient"},
		"twemproxy": {func(t *testing.T) redis.UniversalClient { return testenv.StartTwemproxy(t).Client() }, "first key"},
		"a proxy that routes by the first key": {func(t *testing.T) redis.UniversalClient {
			shards := []string{testenv.StartRedis(t).Addr, testenv.StartRedis(t).Addr}
			return testenv.NewRouter(t, func(cmd testenv.Command) string {
				key := cmd[min(1, len(cmd)-1)]
				if cmd.Is("eval", "evalsha") {
					key = cmd[3]
				}
				return shards[crc32.ChecksumIEEE([]byte(key))%2]
			}).Client()
		}, "first key"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, err := levee.New(newDatabase(1).newConfig(test.start(t)))
			require.Error(t, err)
			assert.Regexp(t, test.cause, err.Error())
		})
	}
}

func TestEndpointDenyingCommandLaterIsReportedDown(t *testing.T) {
	t.Parallel()
	for _, rule := range []string{"-time", "-set"} {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			server, log := testenv.StartRedis(t), &logBuffer{}
			cache := openCache(t, newDatabase(1).newConfig(server.Client()), func(cfg *rowConfig) { cfg.Logger = log.logger() })
			runRedisCommand(t, server, "ACL", "SETUSER", "default", rule)
			assert.Equal(t, 1, getVersion(t, cache, 1))
			waitUntil(t, func() bool { return cache.Stats().RedisDown })
			assert.Positive(t, log.count("level=WARN"))

			runRedisCommand(t, server, "ACL", "SETUSER", "default", "+@all")
			waitForRedisUp(t, cache)
			waitUntilCached(t, cache, 1)
		})
	}
}

func TestEndpointDenyingPublishToOneWriterBoundsStaleness(t *testing.T) {
	t.Parallel()
	for _, deniedAtNew := range []bool{true, false} {
		server, db := testenv.StartRedis(t), newDatabase(1)
		runRedisCommand(t, server, "ACL", "SETUSER", "writer", "on", ">secret", "allkeys", "allchannels", "+@all")
		deny := func() { runRedisCommand(t, server, "ACL", "SETUSER", "writer", "-publish") }
		client := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "writer", Password: "secret"})
		t.Cleanup(func() { _ = client.Close() })
		reader := openCache(t, db.newConfig(server.Client()), withLocalRows)
		waitForLocalHit(t, reader, 1)

		if deniedAtNew {
			deny()
		}
		writer := openCache(t, db.newConfig(client))
		deny()
		for expected := 2; expected <= 3; expected++ {
			mustSaveRow(t, writer, 1)
			// If the reader did not learn that the writer cannot publish, its local tier would
			// keep the row for a minute.
			waitUntil(t, func() bool { return getVersion(t, reader, 1) == expected })
			waitForLocalHit(t, reader, 1)
		}
	}
}
