package main

import (
	"context"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// ttl is longer than any run.
const ttl = time.Hour

// A role determines which comparisons include an implementation.
type role int

const (
	underTest role = 1 << iota
	library
	handWritten
	autoPipelined
	baseline   // levee with another strategy
	lowerBound // does less work than a cache must, so it is reported but is not a peer
	harness

	anyPeer = library | handWritten | autoPipelined | baseline
)

// An implementation is levee, a peer or a lower bound. The -contenders flag selects them.
type implementation struct {
	name      string
	role      role
	keyPrefix string // separates its Redis keys; always 4 bytes, so that key sizes are equal
}

var (
	leveeCache           = implementation{"levee", underTest, "user"}
	leveeWriteThrough    = implementation{"levee WriteThrough", baseline, "thru"}
	redisCache           = implementation{"go-redis/cache", library, "grca"}
	rueidisAside         = implementation{"rueidisaside", library, "ruei"}
	goZero               = implementation{"go-zero", library, "zero"}
	sturdycCache         = implementation{"sturdyc", library, "stur"}
	handWrittenPlain     = implementation{"hand-written", handWritten, "reci"}
	handWrittenPipelined = implementation{"hand-written, AutoPipeline", autoPipelined, "pipe"}
	handWrittenDuplex    = implementation{"hand-written, full duplex", autoPipelined, "dupl"}
	mgetJSON             = implementation{"MGET, JSON", handWritten, "mgjs"}
	mgetMsgpack          = implementation{"MGET, msgpack", handWritten, "mgmp"}
	bareMGET             = implementation{"bare MGET", lowerBound, "mget"}
	leveeLocalOnly       = implementation{"levee, no Redis", lowerBound, "solo"}
	bareOtter            = implementation{"bare otter", lowerBound, "ottr"}
	noCache              = implementation{"harness only", harness, "none"}
)

// A client is one instance of an implementation, as one process would hold it. Only the
// operations that its cases need are set. They identify records by index.
type client[V any] struct {
	get               func(ctx context.Context, i int, dst *V) error  // loads on a miss
	read              func(ctx context.Context, i int, dst *V) error  // the case's readCall
	write             func(ctx context.Context, i int, value V) error // the case's writeCall
	getMany           func(ctx context.Context, indexes []int, dst []V) error
	warm              func(ctx context.Context) error // loads every record
	clear             func(ctx context.Context) error
	waitForBackground func() // waits for work that continues after a call has returned
}

// A fixture holds what the instances of one implementation share in one case.
type fixture[K comparable, V any] struct {
	caseConfig
	*scope
	implementation
	valueType[V]
	keyType   keyType[K]
	redis     *deployment
	source    source[V]
	typedKeys []K      // for levee
	redisKeys []string // for peers

	nameSuffix   string                // appended to levee's Config.Name if cacheCount > 1
	sharedClient redis.UniversalClient // set if cacheCount > 1
}

func newFixture[K comparable, V any](run *benchmarkRun, impl implementation, kt keyType[K], vt valueType[V], src source[V]) *fixture[K, V] {
	f := &fixture[K, V]{caseConfig: run.caseConfig, scope: run.scope, implementation: impl, valueType: vt, keyType: kt, redis: run.redis, source: src}
	f.typedKeys = makeSlice(run.keyCount, kt.key)
	f.redisKeys = makeSlice(run.keyCount, func(i int) string { return impl.keyPrefix + ":" + kt.format(f.typedKeys[i]) })
	return f
}

// openClient starts an instance, which is closed with the fixture's scope.
func (f *fixture[K, V]) openClient() *client[V] {
	// A rueidisaside client is not tied to one cache: it serves any number of key prefixes.
	if f.cacheCount > 1 && f.sharedClient == nil && f.implementation != rueidisAside {
		return f.openCaches()
	}
	c := &client[V]{waitForBackground: func() {}}
	switch f.implementation {
	case leveeCache, leveeWriteThrough, leveeLocalOnly:
		f.openLevee(c)
	case redisCache:
		f.openRedisCache(c)
	case rueidisAside:
		f.openRueidisAside(c)
	case goZero:
		f.openGoZero(c)
	case sturdycCache:
		f.openSturdyc(c)
	case bareOtter:
		f.openOtter(c)
	case noCache:
		f.openSliceCache(c)
	default:
		f.openHandWritten(c)
	}
	if c.read == nil {
		c.read = c.get
	}
	return c
}

// openCaches starts a read-only instance with cacheCount caches on one Redis client.
func (f *fixture[K, V]) openCaches() *client[V] {
	shared := f.dialPeer()
	caches := makeSlice(f.cacheCount, func(n int) *client[V] {
		clone := *f
		clone.sharedClient, clone.nameSuffix = shared, strconv.Itoa(n)
		return clone.openClient()
	})
	get := func(ctx context.Context, i int, dst *V) error { return caches[i%len(caches)].get(ctx, i, dst) }
	return &client[V]{get: get, read: get, waitForBackground: func() {
		for _, c := range caches {
			c.waitForBackground()
		}
	}}
}

// dial returns a go-redis client. A poolSize of 0 is the default.
func (f *fixture[K, V]) dial(poolSize int) redis.UniversalClient {
	if f.sharedClient != nil {
		return f.sharedClient
	}
	return f.redis.dial(f.scope, poolSize)
}

// dialPeer gives each caller a connection in the delayed topology, where callers would
// otherwise queue for the default pool.
func (f *fixture[K, V]) dialPeer() redis.UniversalClient {
	if f.topology == delayed {
		return f.dial(f.callerCount)
	}
	return f.dial(0)
}

// localCapacity exceeds keyCount, so that no local tier evicts.
func (f *fixture[K, V]) localCapacity() int { return min(4*f.keyCount+1000, 400_000) }

// newPeerWrite builds the case's writeCall from a peer's set and del operations.
func (f *fixture[K, V]) newPeerWrite(set func(context.Context, int, V) error, del op) func(context.Context, int, V) error {
	return func(ctx context.Context, i int, value V) (err error) {
		if f.writeCall.savesToSource() {
			if value, err = f.source.Save(ctx, i, value); err != nil {
				return err
			}
		}
		if f.writeCall.storesValue() {
			return set(ctx, i, value)
		}
		return del(ctx, i)
	}
}
