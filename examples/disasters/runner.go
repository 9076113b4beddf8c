package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/levee-cache/levee/examples/internal/demo"
)

// A runner runs scenarios, one at a time.
type runner struct {
	rdb          *demo.Redis
	db           *database
	redisTimeout time.Duration
	runCount     int
}

// A result is the measurements of one cache implementation in one scenario.
type result struct {
	queries         []time.Duration // start times, relative to the start of the scenario
	latencies       []time.Duration // of each request
	staleReads      int64           // reads that returned an outdated row
	auditMismatches uint64          // stale entries that guard.Audit found
}

// runScenario starts instances with newCache, each with its own Redis client, and sends
// them the requests of sc.
func (r *runner) runScenario(ctx context.Context, sc scenario, newCache func(context.Context, cacheConfig) (cache, error)) (result, error) {
	r.runCount++
	name := r.rdb.Name(fmt.Sprint("run", r.runCount))
	var network network
	caches := make([]cache, instanceCount)
	for i := range caches {
		client := network.newClient(r.rdb.Options().Addr)
		defer client.Close()
		c, err := newCache(ctx, cacheConfig{scenario: sc, name: name, client: client, db: r.db, redisTimeout: r.redisTimeout})
		if err != nil {
			return result{}, err
		}
		defer c.Close(ctx)
		caches[i] = c
	}

	r.db.reset(0)
	var warmup errgroup.Group
	for i := range sc.cachedCount {
		warmup.Go(func() error {
			_, err := getProduct(ctx, caches[i%instanceCount], int64(i+1))
			return err
		})
	}
	if err := warmup.Wait(); err != nil {
		return result{}, err
	}

	r.db.reset(sc.queryDuration)
	start := time.Now()
	res, err := r.sendRequests(ctx, sc, caches, &network)
	for _, queryStart := range r.db.reset(0) {
		res.queries = append(res.queries, queryStart.Sub(start))
	}
	for _, c := range caches {
		res.auditMismatches += c.Stats().AuditMismatches
	}
	return res, err
}

// sendRequests is an open-loop load generator: it keeps the request rate of sc
// regardless of latency.
func (r *runner) sendRequests(ctx context.Context, sc scenario, caches []cache, network *network) (result, error) {
	defer network.down.Store(false)
	random := rand.New(rand.NewPCG(1, 2))
	interval := time.Second / time.Duration(sc.requestsPerSecond)
	latencies := make([]time.Duration, sc.duration/interval)
	var requests errgroup.Group
	var stale atomic.Int64
	start := time.Now()
	for i := 0; i < len(latencies) && ctx.Err() == nil; i++ {
		offset := time.Duration(i) * interval
		time.Sleep(offset - time.Since(start))
		network.down.Store(sc.downAt <= offset && offset < sc.upAt)
		if sc.updateAt > 0 && i == int(sc.updateAt/interval) {
			if err := r.db.updateExternally(ctx); err != nil {
				return result{}, errors.Join(err, requests.Wait())
			}
		}
		id, updateCount, sent := sc.nextID(random), r.db.updateCount.Load(), time.Now()
		requests.Go(func() error {
			p, err := getProduct(ctx, caches[i%len(caches)], id)
			latencies[i] = time.Since(sent)
			if p.ID == 1 && p.UpdateCount < updateCount {
				stale.Add(1)
			}
			return err
		})
	}
	err := cmp.Or(requests.Wait(), ctx.Err())
	return result{latencies: latencies, staleReads: stale.Load()}, err
}

// getProduct reads product id, and returns an error if the result is wrong.
func getProduct(ctx context.Context, c cache, id int64) (product, error) {
	p, err := c.Get(ctx, id)
	switch {
	case id > productCount && errors.Is(err, sql.ErrNoRows):
		return p, nil
	case err != nil:
		return p, fmt.Errorf("product %d: %w", id, err)
	case p.ID != id || p.Name != fmt.Sprint("product ", id):
		return p, fmt.Errorf("product %d: unexpected value %v", id, p)
	}
	return p, nil
}
