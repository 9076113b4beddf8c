// Package bloom is a Bloom filter of a cache's keys, which all its processes share in Redis.
// It may pass a key that does not exist, and must never reject one that was written through
// the cache.
//
// It has three Redis keys, in one Cluster slot:
//
//	live    the bitmap that misses are checked against
//	draft   the staging bitmap, whose TTL is the lease of the build in progress
//	recent  the add log: a bounded list of the most recently added keys
//
// Each bitmap starts with a header that holds its state and size, so they are evicted
// together. A key reaches a new bitmap in one of three ways. If it is added while the staging
// bitmap exists, Add sets its bits. If its write ended before that, the scan finds it. If its
// write was in progress, its writer may crash before adding it again, so the build reads it
// from the add log.
package bloom

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/keyspace"
	"github.com/levee-cache/levee/internal/lua"
	"github.com/levee-cache/levee/internal/wait"
)

// A KeyScanner yields Redis keys. Empty ones are skipped.
type KeyScanner = func(context.Context) iter.Seq2[string, error]

// Config configures a Filter. The caller has validated it and applied the defaults.
type Config struct {
	Prefix, Name string // the cache's Config.Prefix and Config.Name
	Conn         *conn.Conn
	Logger       *slog.Logger
	// LifecycleCtx is canceled when the cache is closed.
	LifecycleCtx context.Context

	Capacity int
	Rate     float64
	// Keys yields the key of every record in the database.
	Keys KeyScanner

	RebuildInterval, LoadTimeout, ReplicaLag time.Duration
}

// A Filter is safe for concurrent use. Its keys are Redis keys.
type Filter struct {
	cfg  Config
	keys []string // the live bitmap, the staging bitmap, the add log, and two scratch keys

	lastStatus    atomic.Pointer[status]
	lastBuildErr  atomic.Pointer[error] // in this process
	nextSampleAt  atomic.Int64          // by clock.Now
	requests      chan *request
	statusChanged wait.Signal // makes the builder read the status
}

// New returns a Filter whose background work has not started.
func New(cfg Config) *Filter {
	f := &Filter{cfg: cfg, requests: make(chan *request), statusChanged: wait.NewSignal()}
	prefix := keyspace.New(cfg.Prefix, cfg.Name).BloomPrefix()
	for _, suffix := range []string{"live", "draft", "recent", "left", "right"} {
		f.keys = append(f.keys, prefix+suffix)
	}
	f.lastStatus.Store(&status{})
	f.lastBuildErr.Store(new(error))
	return f
}

// CheckServerSupport returns an error if the server is reachable and does not support BITOP.
func (f *Filter) CheckServerSupport() error {
	if errorReply, failed := f.runScript(f.cfg.LifecycleCtx, checkBitopScript).Value.(string); failed {
		return fmt.Errorf("guard.Bloom needs BITOP on strings, which the server rejects (%s): allow that command, or remove the guard", errorReply)
	}
	return nil
}

// Start starts the builder. queuedKeys, if not nil, yields the keys whose write-behind
// changes have not reached the database.
func (f *Filter) Start(queuedKeys KeyScanner) {
	f.nextSampleAt.Store(int64(clock.Now() + sampleInterval))
	f.cfg.Conn.OnServerChange(func(conn.ServerChange) { f.statusChanged.Send() })
	b := &builder{
		Filter: f, queuedKeys: queuedKeys, scanTimeout: f.cfg.LoadTimeout, results: make(chan buildResult, 1),
		backoff: wait.Backoff{Min: time.Second / 3, Max: 5 * time.Minute},
	}
	go b.run()
}

// Add must be called before a write, about every entry.RenewInterval during it, and after it.
func (f *Filter) Add(ctx context.Context, keys []string) []error {
	return conn.ListErrors(f.runForEachKey(ctx, conn.Call{Script: addScript, Keys: f.keys[:3]}, keys))
}

// Reset disables the filter until it has been rebuilt.
func (f *Filter) Reset(ctx context.Context) error {
	f.lastStatus.Store(&status{})
	defer f.statusChanged.Send()
	return f.runScript(ctx, resetScript).Err
}

// State returns the last observed state. It does no I/O.
func (f *Filter) State() (ready bool, fillRatio float64) {
	s := f.lastStatus.Load()
	return s.isReady(), s.fillRatio
}

func (f *Filter) runScript(ctx context.Context, script *lua.Script, args ...any) conn.Reply {
	return f.cfg.Conn.Run(ctx, conn.Call{Script: script, Keys: f.keys, Args: args})
}

// runForEachKey runs call once for each key, with the key's hash as its arguments.
func (f *Filter) runForEachKey(ctx context.Context, call conn.Call, keys []string) []conn.Reply {
	calls := make([]conn.Call, len(keys))
	for i, key := range keys {
		hash := hashKey(key)
		call.Args = []any{hash.start, hash.step}
		calls[i] = call
	}
	return f.cfg.Conn.RunMany(ctx, calls)
}
