package main

import "time"

// A benchmarkCase is one row of the results: a workload and the implementations that
// run it. The -rows flag selects cases by id.
type benchmarkCase struct {
	id, title string
	workload  workload
	impls     []implementation
	caseConfig
	primaryMetric     metric // rate unless set
	targets           []target
	slow, singleRound bool
}

// roundCount reduces requested for slow cases and for cases without a target.
func (bc benchmarkCase) roundCount(requested int) int {
	switch {
	case bc.singleRound:
		return 1
	case bc.slow || len(bc.targets) == 0:
		return (requested + 1) / 2
	}
	return requested
}

// A caseConfig is the parameters of a case, which each implementation maps to its own
// settings.
type caseConfig struct {
	topology      topology
	keyCount      int // 10,000 unless set
	callerCount   int // 64 unless set
	instanceCount int // for the workloads that run several
	cacheCount    int // caches that share one client and partition the keys; one unless set
	batchSize     int // keys per read; zero uses single-key reads
	readCall      readCall
	writeCall     writeCall

	local          bool // with an in-process tier
	contended      bool // callers miss the same keys concurrently
	halfMissing    bool // the upper half of the keys have no record
	bloom          bool
	remoteDatabase bool // 1 ms RTT to PostgreSQL, with remotePoolSize connections per instance

	// These apply only to levee.
	shared, batchLoader, refreshAhead, tagged, scoped, audited bool
	redisTimeout                                               time.Duration // from the options
}

// recordCount is the number of keys that have a record.
func (c caseConfig) recordCount() int {
	if c.halfMissing {
		return c.keyCount / 2
	}
	return c.keyCount
}

type readCall int

const (
	_ readCall = iota // Get
	callGetOrLoad
	callPeek
	callIndex // by a secondary key
)

// A writeCall is one of levee's write operations. Peers run the closest equivalent: see
// newPeerWrite.
type writeCall int

const (
	callInvalidate writeCall = iota
	callSet
	callTouch
	callTx
	saveAside
	saveThrough
	saveBehind
)

// savesToSource reports whether the call changes the source.
func (w writeCall) savesToSource() bool { return w >= callTx }

// storesValue reports whether the call leaves its value in the cache.
func (w writeCall) storesValue() bool { return w == callSet || w == saveThrough || w == saveBehind }
