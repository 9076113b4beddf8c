package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/keyspace"
)

// A cacheInfo holds the scan results for one cache. If --scope is set, Entries and
// Tags count only that scope.
type cacheInfo struct {
	Name    string      `json:"name"`
	Entries int         `json:"entries"`
	Scopes  int         `json:"scopes"`
	Tags    int         `json:"tags"`
	Bloom   bool        `json:"bloom"`
	Queue   *queueStats `json:"queue,omitempty"`

	scopes           map[string]bool
	hasUnscopedEntry bool
	hasQueue         bool
}

type cacheList struct {
	Caches []*cacheInfo `json:"caches"`
}

func runCaches(ctx context.Context, a *app) (report, error) {
	if len(a.args) > 0 {
		return nil, a.wrongArgsError()
	}
	if err := a.openClients(ctx); err != nil {
		return nil, err
	}
	found, err := a.scanCaches(ctx, "")
	if err != nil {
		return nil, err
	}
	list := cacheList{Caches: []*cacheInfo{}}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		c := found[name]
		list.Caches = append(list.Caches, c)
		if !c.hasQueue {
			continue
		}
		queue, err := a.openQueue(name)
		if err != nil {
			return nil, err
		}
		if c.Queue, err = readQueueStats(ctx, queue); err != nil {
			return nil, err
		}
	}
	if len(found) == 0 {
		return list, notFoundError("no caches found with prefix %q: check --prefix and the database number in the URL", a.prefix)
	}
	return list, nil
}

func (l cacheList) writeText(w io.Writer) {
	fmt.Fprintln(w, "CACHE\tENTRIES\tSCOPES\tTAGS\tBLOOM\tQUEUE")
	for _, c := range l.Caches {
		bloom, queue := "-", "-"
		if c.Bloom {
			bloom = "yes"
		}
		if c.Queue != nil {
			queue = c.Queue.formatSummary()
		}
		fmt.Fprintf(w, "%s\t%d\t%d\t%d\t%s\t%s\n", c.Name, c.Entries, c.Scopes, c.Tags, bloom, queue)
	}
}

// A scanResult maps cache names to their scan results.
type scanResult map[string]*cacheInfo

// scanCaches returns at least the caches whose names start with namePrefix.
func (a *app) scanCaches(ctx context.Context, namePrefix string) (scanResult, error) {
	found := scanResult{}
	scanNamespace := func(client redis.UniversalClient, namespace string) error {
		pattern := keyspace.ScanPattern(a.prefix+namespace) + keyspace.ScanPattern(namePrefix)
		return scanKeys(ctx, client, pattern, func(redisKey string) { found.addKey(a.prefix, a.scope, redisKey) })
	}
	err := scanNamespace(a.client, keyspace.CommonNamespace)
	if err == nil && a.queueClient != a.client {
		err = scanNamespace(a.queueClient, keyspace.QueueNamespace)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot scan Redis: %w", err)
	}
	return found, nil
}

// scanKeys uses client directly, because opening a [conn.Conn] writes to Redis.
func scanKeys(ctx context.Context, client redis.UniversalClient, pattern string, visit func(redisKey string)) error {
	masters, err := conn.ListMasters(ctx, client)
	if err != nil {
		return err
	}
	for _, master := range masters {
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			var keys []string
			if keys, cursor, err = master.Scan(ctx, cursor, pattern, 1000).Result(); err != nil {
				return err
			}
			for _, key := range keys {
				visit(key)
			}
		}
	}
	return nil
}

func (r scanResult) addKey(prefix, scopeFilter, redisKey string) {
	if parsed, ok := keyspace.ParseEntryKey(prefix, redisKey); ok && cacheNamePattern.MatchString(parsed.Cache) {
		r.getOrCreate(parsed.Cache).addEntry(parsed.Scope, scopeFilter)
		return
	}
	parsed, ok := keyspace.ParseAuxiliaryKey(prefix, redisKey)
	if !ok || !cacheNamePattern.MatchString(parsed.Cache) {
		return
	}
	switch c := r.getOrCreate(parsed.Cache); parsed.Namespace {
	case keyspace.BloomNamespace:
		c.Bloom = true
	case keyspace.QueueNamespace:
		c.hasQueue = true
	case keyspace.TagNamespace:
		tags := keyspace.DecodeTags([]string{parsed.Suffix})
		inScope, _ := keyspace.EncodeTags(scopeFilter, tags) // a stored tag is within MaxKeySize
		if scopeFilter == "" || slices.Contains(inScope, parsed.Suffix) {
			c.Tags += len(tags)
		}
	}
}

func (r scanResult) getOrCreate(name string) *cacheInfo {
	if r[name] == nil {
		r[name] = &cacheInfo{Name: name, scopes: map[string]bool{}}
	}
	return r[name]
}

func (c *cacheInfo) addEntry(scope, scopeFilter string) {
	if scopeFilter == "" || scopeFilter == scope {
		c.Entries++
	}
	if scope == "" {
		c.hasUnscopedEntry = true
		return
	}
	c.scopes[scope] = true
	c.Scopes = len(c.scopes)
}

func cacheNotFoundError(prefix, name string) error {
	return notFoundError("no Redis keys found for cache %q with prefix %q: check both with \"levee caches\"", name, prefix)
}
