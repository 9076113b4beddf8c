// Package conn sends a cache's reads and scripts to the Redis master that holds each
// key, on a single server, a Cluster or a sharding proxy. It bounds every wait with its
// own timeout, keeps a circuit breaker and a clock offset for each master, and detects
// failovers and restarts.
//
// Each cache has a [Conn]. Caches with the same client, prefix and timeout share the
// batches, breakers and Pub/Sub connection behind it.
package conn

import (
	"context"
	"embed"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/lua"
	"github.com/levee-cache/levee/internal/pubsub"
	"github.com/levee-cache/levee/internal/stats"
)

//go:embed lua/*.lua
var luaFiles embed.FS

var luaDir = lua.Dir{Files: luaFiles, Constants: map[string]any{"IS_REPLICA": replicaErrorText, "WAITERS_SUFFIX": pubsub.WaitersSuffix}}

// Config configures a Conn.
type Config struct {
	Client   redis.UniversalClient
	Prefix   string // precedes every key and channel that this package names
	Channel  string // on which scripts publish their messages
	CheckKey string // prefix of the key on which Open checks permissions
	Timeout  time.Duration
	Logger   *slog.Logger
	Counters *stats.Counters
}

// A Conn is one cache's handle on a client. It is safe for concurrent use. After an
// error that matches [errs.ErrUnavailable], a script may or may not have run.
type Conn struct {
	cfg   Config
	state *clientState

	valueSize          atomic.Int64 // see [Conn.ValueSize]
	unsharedValueSize  atomic.Int64 // the largest since the last probe, for valueSizeHint
	closed             atomic.Bool
	permissionsChecked atomic.Bool  // checkPermissions has passed since the last permission error
	deniedAt           atomic.Int64 // clock.Now at that error, or 0 once it is no longer reported
	publishDenied      atomic.Bool

	loggedErrors sync.Map // set of the results of classifyCommandError
	onHints      atomic.Pointer[func(map[string]int64)]

	mu             sync.Mutex
	onServerChange []func(ServerChange)
}

// Open returns a Conn whether or not Redis is reachable. It returns an error for a
// client, server or ACL user with which the cache cannot work.
func Open(cfg Config) (*Conn, error) {
	if err := validateClient(cfg.Client); err != nil {
		return nil, err
	}
	c := &Conn{cfg: cfg}
	c.attachClientState()
	c.state.start()
	c.applyValueSizeHint(c.Hints())
	// If the first probe failed, checkPermissions returns its error immediately.
	if err := asConfigError(c.checkPermissions(c.state.lifecycleCtx)); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close fails this cache's pending and later calls with [errs.ErrClosed]. The client stays open.
func (c *Conn) Close() {
	if c.closed.Swap(true) {
		return
	}
	if wasLast := c.detachClientState(); wasLast {
		c.state.close()
		return
	}
	for _, n := range c.state.listNodes() {
		n.reads.Interrupt()
		n.scripts.Interrupt()
	}
}

// Subscribe subscribes listener to channels on the client's Pub/Sub connection.
func (c *Conn) Subscribe(listener pubsub.Listener, channels ...string) *pubsub.Subscription {
	return c.state.bus.Subscribe(listener, c.cfg.Logger, channels...)
}

// routeWrite returns the node that holds key, or the reason why it accepts no request.
func (c *Conn) routeWrite(key string) (*node, error) {
	if c.closed.Load() {
		return nil, errs.ErrClosed
	}
	n := c.state.findNode(key)
	return n, n.checkWritable()
}

// routeRead is routeWrite for a request whose reply may be served to a caller.
func (c *Conn) routeRead(key string) (*node, error) {
	n, err := c.routeWrite(key)
	if err != nil {
		return nil, err
	}
	return n, n.checkRecovered()
}

// Healthy reports whether every node accepts reads, and Redis permits this cache's commands.
func (c *Conn) Healthy() bool {
	for _, n := range c.state.listNodes() {
		if n.checkWritable() != nil || n.checkRecovered() != nil {
			return false
		}
	}
	return c.deniedAt.Load() == 0
}

// Sync probes every node, and ends any recovery delay.
func (c *Conn) Sync(ctx context.Context) error {
	var failures errs.Collector
	for _, n := range c.state.listNodes() {
		failures.Add(n.probe(ctx, probeAlways))
		n.readsBlockedUntil.Store(0)
	}
	return failures.Err()
}

// Skew returns the clock offset of the node that holds key.
func (c *Conn) Skew(key string) clock.Skew { return c.state.findNode(key).loadSkew() }

// IsSingleServer reports whether a script can use keys of any slots. It becomes false
// when the server rejects such a script: see [IsCrossSlot].
func (c *Conn) IsSingleServer() bool { return !c.state.sharded.Load() }

// RTT returns the minimum recent round-trip time.
func (c *Conn) RTT() time.Duration { return c.state.defaultNode.loadRTT() }

// MaxInFlight returns the number of concurrent batches needed to hide the network latency.
func (c *Conn) MaxInFlight() int { return c.state.defaultNode.maxInFlight() }

// Timeout returns Config.Timeout.
func (c *Conn) Timeout() time.Duration { return c.cfg.Timeout }
