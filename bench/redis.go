package main

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis/rueidisaside"

	"github.com/levee-cache/levee/internal/testenv"
)

type topology int

const (
	standalone topology = iota
	delayed             // standalone, behind a proxy that adds 1 ms to a round trip
	cluster             // three masters
	sharded             // one address that rejects commands across slots
	durable             // standalone with an AOF, which WriteBehind requires
)

// A deployment is a running Redis.
type deployment struct {
	addrs   []string        // for the implementations
	masters []*redis.Client // for the harness; these bypass any proxy
}

func newDeployments(t testenv.TB) map[topology]func() *deployment {
	startStandalone := func(args ...string) *deployment {
		server := testenv.StartRedis(t, args...)
		return &deployment{[]string{server.Addr}, []*redis.Client{server.Client()}}
	}
	plain := sync.OnceValue(func() *deployment { return startStandalone() })
	return map[topology]func() *deployment{
		standalone: plain,
		durable:    sync.OnceValue(func() *deployment { return startStandalone("--appendonly", "yes") }),
		sharded: sync.OnceValue(func() *deployment {
			server := testenv.StartOneNodeCluster(t)
			return &deployment{[]string{server.Addr}, []*redis.Client{server.Client()}}
		}),
		delayed: sync.OnceValue(func() *deployment {
			proxy := testenv.NewProxy(t, plain().addrs[0])
			proxy.SetLatency(time.Millisecond)
			return &deployment{[]string{proxy.Addr}, plain().masters}
		}),
		cluster: sync.OnceValue(func() *deployment {
			d := &deployment{addrs: testenv.StartCluster(t, 0).Addrs()}
			for _, addr := range d.addrs {
				master := redis.NewClient(&redis.Options{Addr: addr})
				t.Cleanup(func() { _ = master.Close() })
				d.masters = append(d.masters, master)
			}
			return d
		}),
	}
}

// dial returns a new go-redis client. A poolSize of 0 is the default.
func (d *deployment) dial(s *scope, poolSize int) redis.UniversalClient {
	client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: d.addrs, PoolSize: poolSize})
	s.Cleanup(func() { _ = client.Close() })
	return client
}

// flush deletes keys individually, since rueidisaside can deadlock on the invalidation
// message of a FLUSHALL. It skips preservedKeyPrefixes.
func (d *deployment) flush(ctx context.Context) {
	for _, master := range d.masters {
		for keys := range slices.Chunk(mustValue(master.Keys(ctx, "*").Result()), 1000) {
			mustValue(master.Pipelined(ctx, func(pipe redis.Pipeliner) error {
				for _, key := range keys {
					if strings.HasPrefix(key, serverStatePrefix) {
						deleteHints(ctx, master, key)
					}
					if !slices.ContainsFunc(preservedKeyPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
						pipe.Del(ctx, key)
					}
				}
				return nil
			}))
		}
	}
}

func (d *deployment) readUsage(ctx context.Context) (u usage) {
	var rusage syscall.Rusage
	must(syscall.Getrusage(syscall.RUSAGE_SELF, &rusage))
	u.processCPU = time.Duration(rusage.Utime.Nano() + rusage.Stime.Nano()).Seconds()
	for _, master := range d.masters {
		info := mustValue(master.InfoMap(ctx).Result())
		parseField := func(section, name string) float64 { return mustValue(strconv.ParseFloat(info[section][name], 64)) }
		u.lookups += parseField("Stats", "keyspace_hits") + parseField("Stats", "keyspace_misses")
		u.redisCPU += parseField("CPU", "used_cpu_user") + parseField("CPU", "used_cpu_sys")
	}
	return u
}

// measureMemory sums MEMORY USAGE over all keys. Unlike used_memory, that excludes
// connection buffers.
func (d *deployment) measureMemory(ctx context.Context) (bytes int64) {
	for _, master := range d.masters {
		pipe := master.Pipeline()
		for _, key := range mustValue(master.Keys(ctx, "*").Result()) {
			pipe.MemoryUsage(ctx, key, 0)
		}
		for _, cmd := range mustValue(pipe.Exec(ctx)) {
			bytes += cmd.(*redis.IntCmd).Val()
		}
	}
	return bytes
}

// preservedKeyPrefixes match the keys whose deletion an open client treats as a failure.
var preservedKeyPrefixes = []string{rueidisaside.PlaceholderPrefix, serverStatePrefix, "levee-queue:"}

const serverStatePrefix = "levee-server:"

// deleteHints prevents a case from inheriting the value sizes that levee recorded in an
// earlier case.
func deleteHints(ctx context.Context, master redis.Cmdable, stateKey string) {
	for _, field := range mustValue(master.HKeys(ctx, stateKey).Result()) {
		if strings.HasPrefix(field, "note:") {
			must(master.HDel(ctx, stateKey, field).Err())
		}
	}
}
