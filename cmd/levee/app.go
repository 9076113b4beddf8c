package main

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/keyspace"
	"github.com/levee-cache/levee/internal/stats"
	"github.com/levee-cache/levee/internal/store"
	"github.com/levee-cache/levee/internal/writebehind"
)

// An app holds the options and open resources of one command invocation.
type app struct {
	*options
	stderr *redactor
	logger *slog.Logger

	client, queueClient redis.UniversalClient // equal unless --queue-redis is set
	closers             []func()
}

func newApp(opts *options, stderr *redactor) *app {
	logger := slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	return &app{options: opts, stderr: stderr, logger: logger}
}

func (a *app) onClose(fn func()) { a.closers = append(a.closers, fn) }

func (a *app) close() {
	for _, fn := range slices.Backward(a.closers) {
		fn()
	}
}

func (a *app) isScoped() bool { return a.scope != "" || a.allScopes }

// openClients connects to Redis. Commands call it after validating their arguments.
func (a *app) openClients(ctx context.Context) (err error) {
	newClient := newStandaloneClient
	if a.cluster {
		newClient = newClusterClient
	}
	a.client, err = a.connect(ctx, a.redisURL, newClient)
	a.queueClient = a.client
	if err != nil || a.queueURL == "" || !slices.Contains(a.command.flags, "queue-redis") {
		return err
	}
	a.queueClient, err = a.connect(ctx, a.queueURL, newStandaloneClient)
	if err != nil {
		return fmt.Errorf("--queue-redis: %w", err)
	}
	return nil
}

// openConn sets the fields of cfg that all connections share, and opens it until a.close.
func (a *app) openConn(cfg conn.Config) (*conn.Conn, error) {
	cfg.Prefix, cfg.Timeout, cfg.Logger, cfg.Counters = a.prefix, a.timeout, a.logger, &stats.Counters{}
	c, err := conn.Open(cfg)
	if err != nil {
		return nil, err
	}
	a.onClose(c.Close)
	return c, nil
}

// A cacheStore is one cache's store, with its key layout and connection.
type cacheStore struct {
	*store.Store
	layout *keyspace.Layout
	conn   *conn.Conn
}

// openStore opens the store of cache without a Bloom filter.
func (a *app) openStore(ctx context.Context, cache string) (*cacheStore, error) {
	cfg, err := a.prepareStoreConfig(cache)
	if err != nil {
		return nil, err
	}
	return a.openStoreWithConfig(ctx, cfg), nil
}

// prepareStoreConfig opens a connection for cache and returns a Config that uses it.
// Setting Tagged and leaving HasDatabase unset is safe for any cache.
func (a *app) prepareStoreConfig(cache string) (store.Config, error) {
	layout := keyspace.New(a.prefix, cache)
	c, err := a.openConn(conn.Config{Client: a.client, Channel: layout.Channel, CheckKey: layout.EntryPrefix("")})
	if err != nil {
		return store.Config{}, err
	}
	return store.Config{
		Keys: layout, Conn: c, Tagged: true, Scoped: a.isScoped(), Logger: a.logger, Counters: &stats.Counters{},
		RedisTimeout: a.timeout, LoadTimeout: a.loadTimeout, ReplicaLag: a.replicaLag, DoubleDelete: a.doubleDelete,
	}, nil
}

// openStoreWithConfig waits at most --timeout for the store's subscription. It does not
// call Store.Start, so failed invalidations are not retried.
func (a *app) openStoreWithConfig(ctx context.Context, cfg store.Config) *cacheStore {
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	s := store.Open(ctx, cfg)
	a.onClose(s.Close)
	return &cacheStore{s, cfg.Keys, cfg.Conn}
}

func (a *app) openQueue(cache string) (*writebehind.Queue, error) {
	c, err := a.openConn(conn.Config{Client: a.queueClient, CheckKey: a.prefix + keyspace.QueueNamespace + cache})
	if err != nil {
		return nil, err
	}
	return writebehind.NewQueue(writebehind.QueueConfig{Name: cache, Prefix: a.prefix, Conn: c, Logger: a.logger}), nil
}
