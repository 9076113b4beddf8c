package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/levee-cache/levee/internal/testenv"
)

// An environment holds what benchmark cases share. Each server starts on first use.
type environment struct {
	*options
	profiler *profiler
	redis    map[topology]func() *deployment
	postgres func() *database
}

func newEnvironment(t testenv.TB, opts *options) *environment {
	env := &environment{options: opts, profiler: newProfiler(opts.cpuProfile, opts.memProfile), redis: newDeployments(t)}
	env.postgres = sync.OnceValue(func() *database { return startDatabase(t, env.scaleCount(tableRowCount)) })
	return env
}

// runCases prints each result as it completes, and continues after a failed case.
func (env *environment) runCases(ctx context.Context, cases []benchmarkCase, out io.Writer) (results []result, err error) {
	for _, bc := range cases {
		start := time.Now()
		caseErr := runInScope(ctx, func(s *scope) {
			res := env.runCase(s, bc)
			printResult(out, res, time.Since(start))
			results = append(results, res)
		})
		if caseErr != nil {
			fmt.Fprintf(out, "%s FAILED: %v\n\n", bc.id, caseErr)
			err = errors.Join(err, fmt.Errorf("%s: %w", bc.id, caseErr))
		}
		if ctx.Err() != nil {
			return results, errors.Join(err, ctx.Err())
		}
	}
	return results, err
}

// runCase measures one case. All its implementations stay open throughout, so that they
// run with the same heap and keyspace. Each round starts with a different one.
func (env *environment) runCase(s *scope, bc benchmarkCase) result {
	run := &benchmarkRun{caseConfig: bc.caseConfig, scope: s, env: env, redis: env.redis[bc.topology](), duration: env.duration}
	run.keyCount, run.callerCount = env.scaleCount(cmp.Or(bc.keyCount, 10_000)), cmp.Or(bc.callerCount, 64)
	run.redisTimeout = env.redisTimeout
	run.redis.flush(s.ctx)
	prepare := bc.workload(run)

	res := result{benchmarkCase: bc, series: make([]series, len(bc.impls))}
	iterations := make([]iteration, len(bc.impls))
	runAs := func(i int, fn func()) {
		if err := runInScope(s.ctx, func(*scope) { fn() }); err != nil {
			s.Fatalf("%s: %w", bc.impls[i].name, err)
		}
	}
	for i, impl := range bc.impls {
		res.series[i].implementation = impl
		runAs(i, func() { iterations[i] = prepare(impl) })
	}
	readUsage := func() usage { return run.redis.readUsage(s.ctx) }
	for round := range bc.roundCount(env.rounds) {
		for n := range iterations {
			i := (round + n) % len(iterations)
			runAs(i, func() { res.series[i].addSample(iterations[i](&meter{profiler: env.profiler, readUsage: readUsage})) })
		}
	}
	return res
}

// A benchmarkRun is a running case, with its defaults and -shrink applied.
type benchmarkRun struct {
	caseConfig
	*scope
	env      *environment
	redis    *deployment
	duration time.Duration
}

// A workload sets up a benchmarkRun. The function that it returns sets up one implementation.
type workload func(*benchmarkRun) func(implementation) iteration

// An iteration measures one implementation for one round.
type iteration func(*meter) sample
