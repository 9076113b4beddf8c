// Package demo is the code that the examples share: a Redis that needs no setup, a main
// function, and a table that prints its queries.
package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

// redisAddr is the -redis flag of every example.
var redisAddr = flag.String("redis", "", "`host:port` of a Redis to use, instead of the in-process one")

// A Redis is a client of the server that an example runs on.
type Redis struct {
	*redis.Client
	InProcess bool

	runID string // in the name of every key that Close deletes
	stop  func()
}

// OpenRedis connects to addr, or to a new in-process server if addr is empty.
func OpenRedis(ctx context.Context, addr string) (_ *Redis, err error) {
	r := &Redis{InProcess: addr == "", runID: "example-" + rand.Text()[:12], stop: func() {}}
	if r.InProcess {
		if addr, r.stop, err = startMiniredis(); err != nil {
			return nil, err
		}
	}
	r.Client = redis.NewClient(&redis.Options{Addr: addr})
	if err := r.Ping(ctx).Err(); err != nil {
		defer r.stop()
		return nil, errors.Join(fmt.Errorf("no Redis at %s (omit -redis to use the in-process one): %w", addr, err), r.Client.Close())
	}
	return r, nil
}

// Name makes a cache name unique to this run, so that an example does not collide with
// other keys and can delete its own.
func (r *Redis) Name(name string) string { return r.runID + "." + name }

// Close deletes the keys made with Name, and disconnects.
func (r *Redis) Close() (err error) {
	defer r.stop()
	ctx := context.Background()
	keys := r.Scan(ctx, 0, "*"+r.runID+"*", 1000).Iterator()
	deletes := r.Pipeline()
	for key := range keys.Vals(ctx) {
		deletes.Del(ctx, key)
	}
	_, err = deletes.Exec(ctx)
	return errors.Join(keys.Err(), err, r.Client.Close())
}

// startMiniredis expires keys on a ticker, because miniredis's own ClockTTL
// visits every key on every command.
func startMiniredis() (addr string, stop func(), err error) {
	server, err := miniredis.Run()
	if err != nil {
		return "", nil, err
	}
	go func() {
		last, ticks := time.Now(), time.Tick(20*time.Millisecond)
		for {
			select {
			case <-server.Ctx.Done():
				return
			case now := <-ticks:
				server.FastForward(now.Sub(last))
				last = now
			}
		}
	}()
	return server.Addr(), server.Close, nil
}
