package e2e

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/leveetest"
	"github.com/levee-cache/levee/loader"
)

// runInBubble runs test in a synctest bubble, where time.Sleep advances a fake clock:
// on miniredis with and without a local tier, and without Redis.
func runInBubble(t *testing.T, test func(t *testing.T, db *database, cfg rowConfig)) {
	for _, setup := range []struct {
		name         string
		redis, local bool
	}{{"redis", true, false}, {"redis and local", true, true}, {"memory", false, true}} {
		t.Run(setup.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				db := newDatabase(100)
				cfg := db.newConfig(nil)
				if setup.redis {
					cfg.Redis = newBubbleClient(t)
				}
				if setup.local {
					cfg.Local.MaxEntries = 1000
				}
				test(t, db, cfg)
			})
		})
	}
}

func newBubbleClient(t *testing.T) *redis.Client {
	t.Cleanup(func() { time.Sleep(time.Minute) }) // lets sleeping goroutines exit
	return leveetest.NewRedis(t).Client()
}

func withGuards(guards ...guard.Guard) func(*rowConfig) {
	return func(cfg *rowConfig) { cfg.Guards = append(cfg.Guards, guards...) }
}

func withExactTTL(ttl time.Duration) func(*rowConfig) {
	return func(cfg *rowConfig) { cfg.TTL, cfg.Guards = ttl, append(cfg.Guards, guard.Jitter(guard.Off)) }
}

func withBatches(db *database) func(*rowConfig) {
	return func(cfg *rowConfig) { cfg.Read = levee.ReadThrough(loader.Batch(db.loadMany)) }
}

func withoutWrite(cfg *rowConfig) { cfg.Write = nil }

// intRange returns the integers from first to last, inclusive.
func intRange(first, last int) []int {
	numbers := make([]int, 0, last-first+1)
	for n := first; n <= last; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

func (db *database) failReads(err error) {
	db.onRead(func(context.Context, []int) error { return err })
}

func (db *database) delayReads(d time.Duration) {
	db.onRead(func(context.Context, []int) error {
		time.Sleep(d)
		return nil
	})
}
