package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/levee-cache/levee/internal/bloom"
	"github.com/levee-cache/levee/internal/keyspace"
)

// An evictionReport is the result of evict or clear.
type evictionReport struct {
	Cache   string       `json:"cache"`
	Scope   string       `json:"scope,omitempty"`
	Cleared *int         `json:"cleared,omitempty"` // approximate entry count
	Keys    []evictedKey `json:"keys,omitempty"`
	Tags    []evictedTag `json:"tags,omitempty"`
	Indexes []string     `json:"indexes"`
	Bloom   bool         `json:"bloom"`

	store         *cacheStore
	entryCount    int  // from the scan
	cacheNotFound bool // the scan found no Redis key of the cache
}

type evictedKey struct {
	Key           string `json:"key"`
	RedisKey      string `json:"redis_key"`
	PreviousState string `json:"was"`
	Queued        bool   `json:"queued"`
}

type evictedTag struct {
	Name string `json:"name"`
	// Existed is false if Redis had no version of the tag, and therefore no valid value with it.
	Existed bool `json:"known"`
}

func runEvict(ctx context.Context, a *app) (report, error) {
	cache, keys, err := a.parseKeyArgs()
	if err != nil {
		return nil, err
	}
	if len(keys) == 0 && len(a.tags) == 0 {
		return nil, a.wrongArgsError()
	}
	tags, err := keyspace.EncodeTags(a.scope, a.tags)
	if err != nil {
		return nil, exitError{err, exitUsage}
	}
	e, err := a.beginEviction(ctx, cache)
	if err != nil {
		return nil, err
	}
	if err := a.recordTargetStates(ctx, e, keys, tags); err != nil {
		return nil, err
	}

	var targets []string
	// A key variant that is not in Redis may still be in a local tier.
	for _, k := range keys {
		for _, keyString := range k.variants {
			targets = append(targets, e.store.layout.EntryPrefix(a.scope)+keyString)
		}
	}
	negativeTags := []string{keyspace.NegativeEntryTag(a.scope)}
	if len(tags) > 0 {
		targets = append(targets, e.store.layout.TagKeys(slices.Concat(tags, negativeTags))...)
	}
	return a.finishEviction(ctx, e, func(s *cacheStore) error {
		if s == e.store {
			return s.Invalidate(ctx, targets)
		}
		return s.Invalidate(ctx, s.layout.TagKeys(negativeTags))
	})
}

func runClear(ctx context.Context, a *app) (report, error) {
	if len(a.args) > 1 {
		return nil, a.wrongArgsError()
	}
	cache, err := a.parseCacheArg()
	if err != nil {
		return nil, err
	}
	e, err := a.beginEviction(ctx, cache)
	if err != nil {
		return nil, err
	}
	e.Cleared = &e.entryCount
	return a.finishEviction(ctx, e, func(s *cacheStore) error { return s.Clear(ctx, a.scope) })
}

// beginEviction finds the indexes and Bloom filter of cache, and opens its store. It evicts nothing.
func (a *app) beginEviction(ctx context.Context, cache string) (e *evictionReport, err error) {
	e = &evictionReport{Cache: cache, Scope: a.scope, Indexes: []string{}}
	for _, index := range a.indexes {
		if !cacheNamePattern.MatchString(cache + "/" + index) {
			return nil, usageError("--index: %q is not a valid IndexConfig.Name for cache %q", index, cache)
		}
		e.Indexes = append(e.Indexes, cache+"/"+index)
	}
	if err := a.openClients(ctx); err != nil {
		return nil, err
	}
	if !a.noScan {
		if err := a.findIndexesAndScopes(ctx, e); err != nil {
			return nil, err
		}
	}
	slices.Sort(e.Indexes)
	e.Indexes = slices.Compact(e.Indexes)

	// Adding keys to a nonexistent filter would create an orphaned add log.
	bloomPrefix := keyspace.New(a.prefix, cache).BloomPrefix()
	bloomKeyCount, err := a.client.Exists(ctx, bloomPrefix+"live", bloomPrefix+"draft", bloomPrefix+"recent").Result()
	if err != nil {
		return nil, err
	}
	cfg, err := a.prepareStoreConfig(cache)
	if err != nil {
		return nil, err
	}
	if e.Bloom = bloomKeyCount > 0; e.Bloom {
		cfg.Filter = bloom.New(bloom.Config{Prefix: a.prefix, Name: cache, Conn: cfg.Conn, LifecycleCtx: ctx, Logger: a.logger})
	}
	e.store = a.openStoreWithConfig(ctx, cfg)
	return e, nil
}

// findIndexesAndScopes returns a usage error if the scope flags cannot match any entry.
func (a *app) findIndexesAndScopes(ctx context.Context, e *evictionReport) error {
	found, err := a.scanCaches(ctx, e.Cache)
	if err != nil {
		return err
	}
	var exists, scoped, unscoped bool
	for name, c := range found {
		if strings.HasPrefix(name, e.Cache+"/") {
			e.Indexes = append(e.Indexes, name)
		} else if name != e.Cache {
			continue
		}
		exists, scoped, unscoped = true, scoped || c.Scopes > 0, unscoped || c.hasUnscopedEntry
	}
	e.entryCount, e.cacheNotFound = found.getOrCreate(e.Cache).Entries, !exists
	switch {
	case a.isScoped() && unscoped && !scoped:
		return usageError("cache %q has no scopes: remove --scope and --all-scopes", e.Cache)
	case !a.isScoped() && scoped && !unscoped:
		return usageError("cache %q has scopes: pass --scope, or --all-scopes to clear every scope", e.Cache)
	}
	return nil
}

// recordTargetStates records in e the current state of keys and encoded tags.
func (a *app) recordTargetStates(ctx context.Context, e *evictionReport, keys []keyArg, tags []string) error {
	entries, err := a.readEntries(ctx, e.Cache, e.store, keys)
	if err != nil {
		return err
	}
	for _, info := range entries {
		e.Keys = append(e.Keys, evictedKey{info.Key, info.RedisKey, info.State, info.Queued != nil && info.Queued.State != "written"})
	}
	for i, name := range keyspace.DecodeTags(tags) {
		reply := e.store.conn.Get(ctx, e.store.layout.TagKeys(tags[i : i+1])[0])
		if reply.Err != nil {
			return reply.Err
		}
		e.Tags = append(e.Tags, evictedTag{name, reply.Raw != ""})
	}
	return nil
}

// finishEviction calls invalidate for the cache and then for each index, even if Redis
// has no key of the cache, because local tiers may still have entries.
func (a *app) finishEviction(ctx context.Context, e *evictionReport, invalidate func(*cacheStore) error) (report, error) {
	stores := []*cacheStore{e.store}
	for _, index := range e.Indexes {
		s, err := a.openStore(ctx, index)
		if err != nil {
			return nil, err
		}
		stores = append(stores, s)
	}
	for _, s := range stores {
		if err := invalidate(s); err != nil {
			return nil, fmt.Errorf("eviction is incomplete; run the command again: %w", unwrapPending(err))
		}
	}
	if e.cacheNotFound {
		return e, cacheNotFoundError(a.prefix, e.Cache)
	}
	return e, nil
}

// unwrapPending returns the cause of a pending-invalidation error. The wrapper's message
// says that the invalidation is being retried, which is true only in a running cache.
func unwrapPending(pending error) error {
	if wrapper, ok := pending.(interface{ Unwrap() []error }); ok {
		causes := wrapper.Unwrap()
		return causes[len(causes)-1]
	}
	return pending
}

func (e *evictionReport) writeText(w io.Writer) {
	indexMessage, bloomMessage := "invalidated the negative entries of the index", "added the keys to the Bloom filter"
	if e.Cleared != nil {
		indexMessage, bloomMessage = "cleared the index", "the service will rebuild the Bloom filter"
		fmt.Fprintf(w, "cleared %s (entries: %d)\n", e.Cache, *e.Cleared)
	}
	for _, k := range e.Keys {
		fmt.Fprintf(w, "evicted %s (was %s)\n", quoteIfUnsafe(k.RedisKey), k.PreviousState)
		if k.Queued {
			fmt.Fprintln(w, "  reads still return the key's queued change (see \"levee queue\")")
		}
	}
	for _, tag := range e.Tags {
		suffix := ""
		if !tag.Existed {
			suffix = " (no value had this tag)"
		}
		fmt.Fprintf(w, "evicted the tag %s%s\n", quoteIfUnsafe(tag.Name), suffix)
	}
	for _, index := range e.Indexes {
		fmt.Fprintln(w, indexMessage, index)
	}
	if e.Bloom && (e.Cleared != nil || len(e.Keys) > 0) {
		fmt.Fprintln(w, bloomMessage)
	}
}
