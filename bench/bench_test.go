package main

import (
	"context"
	"encoding/json"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func newTestEnvironment(t *testing.T, args ...string) *environment {
	opts, err := parseFlags(append([]string{"-rounds=1", "-duration=2ms", "-shrink=200"}, args...))
	require.NoError(t, err)
	opts.redisTimeout = time.Minute
	return newEnvironment(t, opts)
}

func TestEveryCaseRuns(t *testing.T) {
	env := newTestEnvironment(t)
	cases := env.selectCases()
	results, err := env.runCases(t.Context(), cases, io.Discard)
	require.NoError(t, err)
	require.Len(t, results, len(cases))

	ids := map[string]bool{}
	for _, r := range results {
		assert.False(t, ids[r.id], "duplicate case id %s", r.id)
		ids[r.id] = true
		for _, s := range r.series {
			median := s.median(r.primaryMetric)
			assert.True(t, median > 0 && !math.IsInf(median, 0), "%s, %s: %v", r.id, s.name, median)
		}
	}
	assert.Contains(t, describeRun(t.Context(), env, []string{"-doc"}), "go run . -doc")
}

// A peer that kept values in memory would turn a Redis benchmark into a local one.
func TestLocalTiersAreOffByDefault(t *testing.T) {
	env := newTestEnvironment(t)
	flushBetweenReads := newUserWorkload(func(f *memoryFixture[user]) iteration {
		return func(*meter) sample {
			for range 2 {
				f.redis.flush(f.ctx)
				f.verifyAll(f.keyCount)
			}
			return sample{rate: 1}
		}
	})
	_, err := env.runCases(t.Context(), []benchmarkCase{{workload: flushBetweenReads, impls: allImpls}}, io.Discard)
	require.NoError(t, err)
}

func TestWrongResultsFailTheCase(t *testing.T) {
	env := newTestEnvironment(t)
	for expectedError, injectFault := range map[string]func(*memoryFixture[user]){
		"returned record": func(f *memoryFixture[user]) {
			f.read = func(ctx context.Context, i int, dst *user) error { return f.get(ctx, (i+1)%f.keyCount, dst) }
		},
		"the timed calls made 0 loads": func(f *memoryFixture[user]) {
			f.read = func(_ context.Context, i int, dst *user) error {
				*dst = f.source.values[i]
				return nil
			}
		},
		"differs from the source": func(f *memoryFixture[user]) {
			get := f.get
			f.get = func(ctx context.Context, i int, dst *user) error {
				defer func() { dst.Roles = nil }()
				return get(ctx, i, dst)
			}
		},
	} {
		work := newUserWorkload(func(f *memoryFixture[user]) iteration {
			injectFault(f)
			return coldReads(f)
		})
		results, err := env.runCases(t.Context(), []benchmarkCase{{workload: work, impls: []implementation{handWrittenPlain}}}, io.Discard)
		require.ErrorContains(t, err, expectedError)
		assert.Empty(t, results)
	}
}

func TestAllocationProfileCoversOnlyTimedSections(t *testing.T) {
	cpu, mem := filepath.Join(t.TempDir(), "cpu.prof"), filepath.Join(t.TempDir(), "mem.prof")
	m := &meter{profiler: newProfiler(cpu, mem), readUsage: func() usage { return usage{} }}
	for range 2 {
		allocateUntimed()
		m.measure(allocateTimed)
	}
	allocateUntimed()
	require.NoError(t, m.profiler.save())

	readProfile := func(path string) *profile.Profile {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		p, err := profile.ParseData(data)
		require.NoError(t, err)
		return p
	}
	assert.Equal(t, "cpu", readProfile(cpu).PeriodType.Type)
	counts := map[string]int64{}
	for _, sample := range readProfile(mem).Sample {
		for _, location := range sample.Location {
			for _, line := range location.Line {
				counts[strings.TrimPrefix(filepath.Ext(line.Function.Name), ".")] += sample.Value[0]
			}
		}
	}
	assert.GreaterOrEqual(t, counts["allocateTimed"], int64(2*allocationCount))
	// The runtime samples each processor's first allocation after MemProfileRate changes,
	// even to zero.
	assert.Less(t, counts["allocateUntimed"], int64(allocationCount))
}

const allocationCount = 50

// sink receives allocations that are large enough to always be sampled.
var sink []byte

func allocateUntimed() {
	for range allocationCount {
		sink = make([]byte, 1<<20)
	}
}

func allocateTimed() int {
	for range allocationCount {
		sink = make([]byte, 1<<20)
	}
	return allocationCount
}

func TestDefaultRecordIs290Bytes(t *testing.T) {
	data, err := json.Marshal(users.value(1234))
	require.NoError(t, err)
	assert.Len(t, data, 290)
}

func TestShuffledKeysCoverEveryRecord(t *testing.T) {
	for _, callerCount := range []int{1, 3, 64} {
		distributed := slices.Concat(shuffledKeys(callerCount, 10)...)
		assert.ElementsMatch(t, makeSlice(10, func(i int) int32 { return int32(i) }), distributed)
	}
}

func TestInvalidFlagsAreRejected(t *testing.T) {
	for _, args := range [][]string{{"-rounds=0"}, {"-shrink=0"}, {"-duration=0"}, {"-doc", "-shrink=10"}, {"-doc", "-contenders=levee"}, {"hit-64"}} {
		_, err := parseFlags(args)
		assert.Error(t, err, "%v", args)
	}
}
