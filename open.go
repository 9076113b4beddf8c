package levee

import (
	"context"
	"errors"
	"iter"

	"github.com/levee-cache/levee/internal/bloom"
	"github.com/levee-cache/levee/internal/codec"
	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/keyspace"
	"github.com/levee-cache/levee/internal/load"
	"github.com/levee-cache/levee/internal/local"
	"github.com/levee-cache/levee/internal/stats"
	"github.com/levee-cache/levee/internal/store"
)

// openCache builds a cache from a validated configuration with its defaults applied. Each
// layer is given the layers below it when it is constructed.
func openCache[K comparable, V any](cfg Config[K, V], guards guardSet) (*Cache[K, V], error) {
	values, codecErr := compileCodec(cfg.Codec)
	keys, keyErr := load.NewKeys(cfg.Key, guards.policy.Validators)
	if err := errors.Join(wrapFieldError("Codec", codecErr), wrapFieldError("Key", keyErr)); err != nil {
		return nil, err
	}
	c := &Cache[K, V]{
		cfg: cfg, policy: guards.policy, keyspace: keyspace.New(cfg.Prefix, cfg.Name), counters: &stats.Counters{},
		records:   &load.Records[K, V]{Codec: values, Keys: keys, Read: unwrapLoader(cfg.Read), TTLFor: cfg.TTLFor, Tags: cfg.Tags},
		exactKeys: keys.IsExact() && (cfg.Scope.Of == nil || len(guards.policy.Validators) == 0), shareLocal: cfg.Local.Shared || values.IsShallowCopyable(),
		stopFilter: func() {}, detachObserver: func() {}, closeDone: make(chan struct{}),
	}
	if err := c.openLayers(guards); err != nil {
		c.releaseResources()
		return nil, err
	}
	c.startBackgroundWork()
	return c, nil
}

func (c *Cache[K, V]) openLayers(guards guardSet) (err error) {
	// Connecting and subscribing share one timeout.
	subscribeCtx, cancel := context.WithTimeout(context.Background(), c.cfg.RedisTimeout)
	defer cancel()
	if c.cfg.Redis != nil {
		c.conn, err = conn.Open(conn.Config{
			Client: c.cfg.Redis, Prefix: c.cfg.Prefix, Channel: c.keyspace.Channel, CheckKey: c.keyspace.EntryPrefix(""),
			Timeout: c.cfg.RedisTimeout, Logger: c.cfg.Logger, Counters: c.counters,
		})
		if err != nil {
			return wrapFieldError("Redis", err)
		}
	}
	if err := c.openFilter(); err != nil {
		return wrapFieldError("Guards", err)
	}
	flights := load.NewFlightTable()
	c.openStore(subscribeCtx, flights)
	if strategy, ok := c.cfg.Write.(writeBehind[K, V]); ok {
		if c.queue, err = openQueue(c, strategy); err != nil {
			return wrapFieldError("Write", err)
		}
	}
	c.openLoader(guards, flights)
	return nil
}

func (c *Cache[K, V]) openFilter() error {
	cfg, settings := &c.cfg, c.policy.Bloom
	if settings == nil {
		return nil
	}
	var lifecycleCtx context.Context
	lifecycleCtx, c.stopFilter = context.WithCancel(context.Background())
	c.filter = bloom.New(bloom.Config{
		Prefix: cfg.Prefix, Name: cfg.Name, Conn: c.conn, LifecycleCtx: lifecycleCtx, Logger: cfg.Logger,
		LoadTimeout: cfg.LoadTimeout, ReplicaLag: cfg.ReplicaLag,
		Capacity: settings.Capacity, Rate: settings.Rate, RebuildInterval: settings.RebuildInterval,
		Keys: c.mapToRedisKeys(settings.Keys.(func(context.Context) iter.Seq2[K, error])),
	})
	return c.filter.CheckServerSupport()
}

// openStore also creates the local tier.
func (c *Cache[K, V]) openStore(ctx context.Context, flights *load.FlightTable) {
	cfg := &c.cfg
	limits := local.Limits{MaxEntries: cfg.Local.MaxEntries, MaxBytes: cfg.Local.MaxBytes}
	if cfg.Redis == nil {
		limits.MaxBytes = (limits.MaxBytes + 1) / 2 // half for the tier, and half for the in-memory store
	}
	var invalidations *local.InvalidationTable
	if cfg.Local.isEnabled() {
		invalidations = local.NewInvalidationTable(limits)
	}
	identity := codec.DefaultKeyIdentity[K, V]()
	if cfg.Key != nil {
		identity = codec.CustomKeyIdentity[K, V]()
	}
	c.store = store.Open(ctx, store.Config{
		Keys: c.keyspace, Conn: c.conn, Filter: c.filter, Limits: limits, Invalidations: invalidations, OnInvalidationDeferred: flights.Remove,
		Type:   entry.Type{Fingerprint: c.records.Codec.Fingerprint(), Identity: identity},
		Tagged: cfg.Tags != nil, Scoped: cfg.Scope.Of != nil, HasDatabase: cfg.Read != nil || cfg.Write != nil, StrictWrites: cfg.StrictWrites,
		LoadTimeout: cfg.LoadTimeout, RedisTimeout: cfg.RedisTimeout, ReplicaLag: cfg.ReplicaLag, DoubleDelete: c.policy.DoubleDelete,
		Logger: cfg.Logger, Counters: c.counters,
	})
	if invalidations != nil {
		c.local = local.New[K, V](limits, invalidations, c.store.Subscription())
	}
}

func (c *Cache[K, V]) openLoader(guards guardSet, flights *load.FlightTable) {
	cfg := &c.cfg
	loadCfg := load.Config{
		Store: c.store, Flights: flights, Conn: c.conn, Filter: c.filter, Records: c.records, Policy: c.policy, Funcs: guards.funcs,
		NotFound: cfg.getNotFound(), Tagged: cfg.Tags != nil,
		TTL: cfg.TTL, Timeout: cfg.LoadTimeout, ReplicaLag: cfg.ReplicaLag,
		LoadContext: cfg.LoadContext, WithScope: cfg.Scope.With, Logger: cfg.Logger, Counters: c.counters,
	}
	if cfg.Read != nil {
		loadCfg.MaxBatch, loadCfg.RefreshAfter = cfg.Read.MaxBatch(), cfg.Read.RefreshAfter()
	}
	if c.queue != nil {
		loadCfg.ReadQueue = c.queue.resolveItems
	}
	if cfg.Observer != nil {
		loadCfg.Observe = c.observeLoad
	}
	c.loader, c.notFoundErr = load.New(loadCfg), loadCfg.NotFound.NewError()
}

func (c *Cache[K, V]) startBackgroundWork() {
	c.store.Start()
	if c.filter != nil {
		var queuedKeys func(context.Context) iter.Seq2[string, error]
		if c.queue != nil {
			queuedKeys = c.queue.Keys
		}
		c.filter.Start(queuedKeys)
	}
	c.auditDue.Store(c.policy.AuditsPerSecond > 0)
	if c.cfg.Observer != nil {
		c.detachObserver = c.cfg.Observer.Attach(c.cfg.Name, c.Stats)
	}
}
