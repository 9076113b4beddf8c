package main

import (
	"runtime"
	"slices"
)

// A case includes only the implementations that support its operation.
var (
	allImpls         = []implementation{leveeCache, redisCache, rueidisAside, goZero, sturdycCache, handWrittenPlain, handWrittenPipelined}
	setImpls         = []implementation{leveeCache, redisCache, rueidisAside, goZero, handWrittenPlain, handWrittenPipelined}
	peekImpls        = []implementation{leveeCache, redisCache, goZero, handWrittenPlain, handWrittenPipelined}
	highLatencyImpls = append(slices.Clone(allImpls), handWrittenDuplex)
	batchLoadImpls   = []implementation{leveeCache, sturdycCache, mgetJSON, mgetMsgpack}
	batchReadImpls   = append(slices.Clone(batchLoadImpls), bareMGET)
	localTierImpls   = []implementation{leveeCache, redisCache, rueidisAside, sturdycCache}
	sharedValueImpls = append(slices.Clone(localTierImpls), bareOtter, noCache)
	deepCopyImpls    = []implementation{leveeCache, redisCache, rueidisAside} // sturdyc returns its cached value without a copy
	leveeOnly        = []implementation{leveeCache}
	warmImpls        = []implementation{leveeCache, mgetJSON, mgetMsgpack}
	clearImpls       = []implementation{leveeCache, handWrittenPlain}

	// pipeliningImpls are levee and the peers that pipeline. They are used where the other
	// peers would only repeat a case that has allImpls.
	pipeliningImpls = []implementation{leveeCache, rueidisAside, handWrittenPipelined}
)

// newUserWorkload is newMemoryWorkload for user values and integer keys.
func newUserWorkload(prepare func(*memoryFixture[user]) iteration) workload {
	return newMemoryWorkload(intKeys, users, prepare)
}

var userHits, userMisses = cacheHits(intKeys, users), cacheMisses(intKeys, users)

// serviceCaseID is the case most like a real service. The results of all its
// implementations are published.
const serviceCaseID = "target/postgres"

func allCases(scaleCount func(int) int) []benchmarkCase {
	return slices.Concat(targetCases(), callCases(), valueCases(scaleCount), sizeCases(), networkCases(), drainCases())
}

func targetCases() []benchmarkCase {
	doubleRate := []target{minRatioTarget(rate, anyPeer, 2)}
	highConcurrency := []target{minRatioTarget(rate, library, 3), minRatioTarget(rate, autoPipelined, 2), minRatioTarget(p99, anyPeer, 1)}
	allocationFree := []target{minRatioTarget(rate, anyPeer, 2), maxValueTarget(allocs, 0.01)} // includes the process's background allocations
	serviceTargets := func(factor float64) []target {
		return []target{minRatioTarget(rate, anyPeer, factor), minRatioTarget(statements, anyPeer, 2)}
	}
	otterTargets := []target{minRatioTarget(rate, lowerBound, 0.67)} // at most 1.5 times otter's latency
	coreCount := runtime.GOMAXPROCS(0)
	service := caseConfig{keyCount: tableRowCount, instanceCount: 4, writeCall: saveAside, batchLoader: true, contended: true}
	localService := service
	localService.local = true
	remoteService := service
	remoteService.topology, remoteService.remoteDatabase = delayed, true
	localConfig := func(keyCount int) caseConfig {
		return caseConfig{keyCount: keyCount, local: true, shared: true, callerCount: coreCount}
	}
	postgresConfig := func(call writeCall) caseConfig { return caseConfig{keyCount: 100_000, writeCall: call} }

	return []benchmarkCase{
		{id: "target/hit-64", title: "Redis hit, 64 callers", workload: userHits, impls: allImpls,
			targets: []target{minRatioTarget(rate, library, 4), minRatioTarget(rate, autoPipelined, 2.5), minRatioTarget(p99, anyPeer, 1)}},
		{id: "target/hit-caches", title: "Redis hit, 64 callers, 32 caches", workload: userHits, impls: allImpls,
			caseConfig: caseConfig{cacheCount: 32}, targets: []target{minRatioTarget(rate, library, 3)}},
		{id: "target/hit-256", title: "Redis hit, 256 callers", workload: userHits, impls: allImpls, targets: highConcurrency,
			caseConfig: caseConfig{callerCount: 256}},
		{id: "target/hit-1", title: "Redis hit, 1 caller", workload: userHits, impls: allImpls,
			caseConfig: caseConfig{callerCount: 1}, targets: []target{minRatioTarget(rate, anyPeer, 0.9)}},
		{id: "target/miss-func", title: "Cold miss, Func loader", workload: userMisses, impls: allImpls, targets: doubleRate},
		{id: "target/miss-batch", title: "Cold miss, Batch loader", workload: userMisses, impls: allImpls, targets: doubleRate,
			caseConfig: caseConfig{batchLoader: true}},
		{id: "target/miss-delay-1", title: "Cold miss, 1 ms RTT, 1 caller", workload: userMisses, impls: highLatencyImpls, slow: true,
			caseConfig: caseConfig{topology: delayed, keyCount: 200, callerCount: 1}, targets: []target{minRatioTarget(rate, anyPeer, 1.8)}},
		{id: "target/miss-delay", title: "Cold miss, 1 ms RTT, 64 callers", workload: userMisses, impls: highLatencyImpls,
			caseConfig: caseConfig{topology: delayed, keyCount: 2000}, targets: []target{minRatioTarget(rate, anyPeer, 1.8)}},
		{id: "target/getmany-100", title: "GetMany of 100, 8 callers", workload: userHits, impls: batchReadImpls,
			caseConfig: caseConfig{batchSize: 100, callerCount: 8}, targets: []target{minRatioTarget(rate, handWritten, 2)}},
		{id: "target/local-copy", title: "Local hit, deep copy", workload: userHits, impls: deepCopyImpls,
			caseConfig: caseConfig{local: true, callerCount: coreCount}, targets: []target{minRatioTarget(rate, anyPeer, 10)}},
		{id: "target/local-shared", title: "Local hit, Shared", workload: userHits, impls: sharedValueImpls, targets: allocationFree,
			caseConfig: caseConfig{local: true, shared: true, callerCount: coreCount}},
		{id: "target/local-flat", title: "Local hit, flat type", workload: cacheHits(intKeys, cards), impls: sharedValueImpls, targets: allocationFree,
			caseConfig: caseConfig{local: true, callerCount: coreCount}},
		{id: "target/local-strings", title: "Local hit, Shared, 5,000 string keys", workload: cacheHits(stringKeys, users), impls: sharedValueImpls,
			caseConfig: localConfig(5000), targets: otterTargets},
		{id: "target/local-strings-100k", title: "Local hit, Shared, 100,000 string keys", workload: cacheHits(stringKeys, users),
			impls: []implementation{leveeCache, sturdycCache, bareOtter, noCache}, caseConfig: localConfig(100_000), targets: otterTargets},
		{id: "target/invalidate", title: "Invalidate, 64 callers", workload: newUserWorkload(singleWrites), impls: allImpls,
			targets: []target{minRatioTarget(rate, library, 1.3)}},
		{id: "target/stampede", title: "Stampede, 8 instances, 20 ms load", workload: stampedes, impls: allImpls,
			caseConfig: caseConfig{instanceCount: 8, contended: true}, primaryMetric: lastCallerLatency, targets: []target{maxValueTarget(loadCount, 1), maxValueTarget(waiterLag, 5)}},
		{id: "target/memory", title: "Redis memory per entry", workload: newUserWorkload(memoryFootprint), impls: allImpls,
			primaryMetric: entryBytes, singleRound: true, targets: []target{minRatioTarget(entryBytes, handWritten, 1)}},
		{id: serviceCaseID, title: "PostgreSQL, 5 % writes", workload: mixedReadsAndWrites, impls: append(slices.Clone(allImpls), leveeLocalOnly), targets: serviceTargets(1.5),
			caseConfig: service, slow: true},
		{id: "target/postgres-local", title: "PostgreSQL, 5 % writes, local tiers", workload: mixedReadsAndWrites, impls: localTierImpls, targets: serviceTargets(1.5),
			caseConfig: localService, slow: true},
		{id: "target/postgres-far", title: "PostgreSQL, 5 % writes, 1 ms RTT to both servers", workload: mixedReadsAndWrites, impls: append(slices.Clone(highLatencyImpls), leveeLocalOnly), targets: serviceTargets(2),
			caseConfig: remoteService, slow: true},
		{id: "target/postgres-save", title: "Save on PostgreSQL", workload: sustainedWrites, impls: pipeliningImpls, slow: true,
			caseConfig: postgresConfig(saveAside), targets: []target{minRatioTarget(rate, anyPeer, 0.95)}},
		{id: "target/postgres-tx", title: "Tx on PostgreSQL", workload: sustainedWrites, impls: pipeliningImpls, slow: true,
			caseConfig: postgresConfig(callTx), targets: []target{minRatioTarget(rate, anyPeer, 0.95)}},
		{id: "target/write-behind", title: "WriteBehind vs. WriteThrough", workload: sustainedWrites, impls: []implementation{leveeCache, leveeWriteThrough},
			caseConfig: caseConfig{topology: durable, keyCount: tableRowCount, writeCall: saveBehind}, slow: true,
			targets: []target{minRatioTarget(rate, baseline, 7), minRatioTarget(statements, baseline, 100)}},
	}
}

func callCases() []benchmarkCase {
	newWriteCase := func(id, title string, call writeCall, impls []implementation) benchmarkCase {
		return benchmarkCase{id: "call/" + id, title: title, workload: newUserWorkload(singleWrites), impls: impls, caseConfig: caseConfig{writeCall: call}}
	}
	return []benchmarkCase{
		{id: "call/getorload", title: "GetOrLoad, hit", workload: userHits, impls: pipeliningImpls, caseConfig: caseConfig{readCall: callGetOrLoad}},
		{id: "call/getorload-miss", title: "GetOrLoad, cold miss", workload: userMisses, impls: pipeliningImpls, caseConfig: caseConfig{readCall: callGetOrLoad}},
		{id: "call/peek", title: "Peek", workload: userHits, impls: peekImpls, caseConfig: caseConfig{readCall: callPeek}},
		{id: "call/refresh-ahead", title: "RefreshAhead hit vs. plain hits", workload: userHits, impls: pipeliningImpls, caseConfig: caseConfig{refreshAhead: true}},
		{id: "call/tagged", title: "Tagged hit vs. untagged hits", workload: userHits, impls: pipeliningImpls, caseConfig: caseConfig{tagged: true}},
		{id: "call/scoped", title: "Scoped hit vs. plain hits", workload: userHits, impls: pipeliningImpls, caseConfig: caseConfig{scoped: true}},
		{id: "call/scoped-local", title: "Scoped local hit, Shared", workload: userHits, impls: []implementation{leveeCache, sturdycCache},
			caseConfig: caseConfig{scoped: true, local: true, shared: true, callerCount: runtime.GOMAXPROCS(0)}},
		{id: "call/audited", title: "Audited hit vs. plain hits", workload: userHits, impls: pipeliningImpls, caseConfig: caseConfig{audited: true}},
		{id: "call/index", title: "Index.Get vs. QueryRowIndex", workload: userHits, impls: []implementation{leveeCache, goZero},
			caseConfig: caseConfig{readCall: callIndex}},
		{id: "call/touch", title: "Touch vs. PEXPIRE", workload: newUserWorkload(randomTouches), impls: []implementation{leveeCache, handWrittenPlain, handWrittenPipelined},
			caseConfig: caseConfig{writeCall: callTouch}},
		{id: "call/absent", title: "Nonexistent key, cached", workload: newUserWorkload(notFoundReads), impls: allImpls,
			caseConfig: caseConfig{keyCount: 20_000, halfMissing: true}},
		{id: "call/bloom", title: "Nonexistent key, Bloom rejection", workload: newUserWorkload(notFoundReads), impls: []implementation{leveeCache, goZero},
			caseConfig: caseConfig{keyCount: 20_000, halfMissing: true, bloom: true}},
		newWriteCase("set", "Set", callSet, setImpls),
		newWriteCase("save-aside", "Save, CacheAside", saveAside, allImpls),
		newWriteCase("save-through", "Save, WriteThrough", saveThrough, setImpls),
		{id: "call/save-behind", title: "Save, WriteBehind", workload: newUserWorkload(singleWrites), impls: leveeOnly,
			caseConfig: caseConfig{topology: durable, writeCall: saveBehind}},
		newWriteCase("tx", "Tx with Invalidate", callTx, pipeliningImpls),
		{id: "call/warm", title: "Warm", workload: newUserWorkload(warmAll), impls: warmImpls, caseConfig: caseConfig{batchLoader: true}},
		{id: "call/clear", title: "Clear", workload: newUserWorkload(clearAll), impls: clearImpls},
	}
}

func valueCases(scaleCount func(int) int) []benchmarkCase {
	cases := []benchmarkCase{
		{id: "key/string", title: "Redis hit, string key", workload: cacheHits(stringKeys, users), impls: pipeliningImpls},
		{id: "key/struct", title: "Redis hit, struct key", workload: cacheHits(structKeys, users), impls: pipeliningImpls},
		{id: "key/string-local", title: "Local hit, Shared, string key", workload: cacheHits(stringKeys, users), impls: localTierImpls,
			caseConfig: caseConfig{local: true, shared: true, callerCount: runtime.GOMAXPROCS(0)}},
		{id: "value/16b", title: "Redis hit, 16 B", workload: cacheHits(intKeys, counters), impls: allImpls},
	}
	small, large := caseConfig{keyCount: 2000}, caseConfig{keyCount: 32, callerCount: 4}
	for _, v := range []struct {
		id, title string
		valueType valueType[document]
		config    caseConfig
	}{
		{"4kb-text", "4 KB of text", compressibleText(scaleCount(4 << 10)), small},
		{"4kb-random", "4 KB incompressible", randomBytes(scaleCount(4 << 10)), small},
		{"1mb-text", "1 MB of text, 4 callers", compressibleText(scaleCount(1 << 20)), large},
		{"1mb-random", "1 MB incompressible, 4 callers", randomBytes(scaleCount(1 << 20)), large},
	} {
		cases = append(cases,
			benchmarkCase{id: "value/" + v.id, title: "Redis hit, " + v.title, workload: cacheHits(intKeys, v.valueType), impls: allImpls, caseConfig: v.config},
			benchmarkCase{id: "value/" + v.id + "-miss", title: "Cold miss, " + v.title, workload: cacheMisses(intKeys, v.valueType), impls: allImpls, caseConfig: v.config})
	}
	return cases
}

func sizeCases() []benchmarkCase {
	const largeKeyCount = 100_000
	return []benchmarkCase{
		{id: "size/getmany-10", title: "GetMany of 10, 64 callers", workload: userHits, impls: batchReadImpls, caseConfig: caseConfig{batchSize: 10}},
		{id: "size/getmany-10000", title: "GetMany of 10,000, 1 caller", workload: userHits, impls: batchReadImpls, caseConfig: caseConfig{batchSize: 10_000, callerCount: 1}},
		{id: "size/getmany-miss", title: "GetMany of 100, cold, 8 callers", workload: newUserWorkload(batchMisses), impls: batchLoadImpls,
			caseConfig: caseConfig{batchSize: 100, callerCount: 8, batchLoader: true}},
		{id: "size/hit-100k", title: "Redis hit, 100,000 keys", workload: userHits, impls: pipeliningImpls, caseConfig: caseConfig{keyCount: largeKeyCount}},
		{id: "size/miss-100k", title: "Cold miss, 100,000 keys", workload: userMisses, impls: pipeliningImpls, caseConfig: caseConfig{keyCount: largeKeyCount}, singleRound: true},
		{id: "size/warm-100k", title: "Warm, 100,000 keys", workload: newUserWorkload(warmAll), impls: warmImpls,
			caseConfig: caseConfig{keyCount: largeKeyCount, batchLoader: true}, singleRound: true},
		{id: "size/clear-100k", title: "Clear, 100,000 keys", workload: newUserWorkload(clearAll), impls: clearImpls,
			caseConfig: caseConfig{keyCount: largeKeyCount, batchLoader: true}, singleRound: true},
		{id: "size/local-100k", title: "Local hit, Shared, 100,000 keys", workload: userHits, impls: []implementation{leveeCache, sturdycCache, bareOtter, noCache},
			caseConfig: caseConfig{keyCount: largeKeyCount, local: true, shared: true, callerCount: runtime.GOMAXPROCS(0)}},
	}
}

func networkCases() (cases []benchmarkCase) {
	for _, n := range []struct {
		id, title string
		impls     []implementation
		topology  topology
		keyCount  int
	}{
		{"cluster", "Cluster", allImpls, cluster, 10_000},
		{"sharded", "Sharded endpoint", []implementation{leveeCache, redisCache, handWrittenPipelined}, sharded, 10_000},
		{"delay", "1 ms RTT", highLatencyImpls, delayed, 2000},
	} {
		single := caseConfig{topology: n.topology, keyCount: n.keyCount}
		batch := caseConfig{topology: n.topology, keyCount: n.keyCount, batchSize: 100, callerCount: 8}
		cases = append(cases,
			benchmarkCase{id: n.id + "/hit", title: n.title + ", Redis hit", workload: userHits, impls: n.impls, caseConfig: single},
			benchmarkCase{id: n.id + "/invalidate", title: n.title + ", Invalidate", workload: newUserWorkload(singleWrites), impls: n.impls, caseConfig: single})
		if n.topology != delayed { // target/miss-delay covers that topology
			cases = append(cases, benchmarkCase{id: n.id + "/miss", title: n.title + ", cold miss", workload: userMisses, impls: n.impls, caseConfig: single})
		}
		if n.topology != sharded { // a sharded endpoint rejects the peers' MGET
			cases = append(cases, benchmarkCase{id: n.id + "/getmany", title: n.title + ", GetMany of 100", workload: userHits, impls: batchReadImpls, caseConfig: batch})
		}
	}
	return cases
}

// drainCases run last, since they rewrite the whole table.
func drainCases() []benchmarkCase {
	newDrainCase := func(id, title string, keyCount int) benchmarkCase {
		return benchmarkCase{id: "backlog/" + id, title: "Draining " + title + " keys to PostgreSQL", workload: queueDrain, impls: leveeOnly,
			caseConfig: caseConfig{topology: durable, keyCount: keyCount}, singleRound: true}
	}
	return []benchmarkCase{newDrainCase("100k", "100,000", 100_000), newDrainCase("1m", "1,000,000", tableRowCount)}
}
