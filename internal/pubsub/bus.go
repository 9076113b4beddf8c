// Package pubsub receives invalidation messages and wakeups from other processes, over
// one Pub/Sub connection for all the caches that share a client, prefix and timeout.
//
// Pub/Sub can lose messages silently. While a local tier is subscribed, the bus
// therefore publishes heartbeats to itself through every master. Once a heartbeat
// arrives, every message published before it has been delivered, and a subscription is
// valid for [MaxStaleness] from the time at which that heartbeat was sent.
package pubsub

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/wait"
)

// MaxStaleness bounds how long a process can miss messages without detecting it. It
// leaves a margin below the documented one second.
const MaxStaleness = 900 * time.Millisecond

// A Listener receives one cache's messages. OnMessage and Reset must not block.
type Listener interface {
	OnMessage(kind Kind, hash uint64)
	// Reset is called when messages may have been lost.
	Reset()
	// Sync is called by [Bus.Sync].
	Sync(ctx context.Context) error
}

// Config configures a Bus.
type Config struct {
	Client redis.UniversalClient
	Prefix string // precedes the heartbeat channel's name
	// ListMasters returns a client for each master. It must time out after MaxStaleness.
	ListMasters func(context.Context) ([]redis.UniversalClient, error)
}

// A Bus connects at its first subscription. It is safe for concurrent use.
type Bus struct {
	cfg          Config
	changed      wait.Signal   // a subscription was added, removed or confirmed
	reconnect    chan struct{} // skips the delay between two connections
	lifecycleCtx context.Context
	cancel       context.CancelFunc
	start        sync.Once
	stopped      chan struct{} // closed once no goroutine uses the client

	publishers sync.WaitGroup
	syncCount  atomic.Int64 // calls of Sync in progress, which need heartbeats for every subscription

	mu            sync.Mutex
	subscriptions map[*Subscription]struct{}
}

// NewBus returns a Bus with no subscriptions.
func NewBus(cfg Config) *Bus {
	b := &Bus{
		cfg: cfg, changed: wait.NewSignal(), reconnect: make(chan struct{}), stopped: make(chan struct{}),
		subscriptions: map[*Subscription]struct{}{},
	}
	b.lifecycleCtx, b.cancel = context.WithCancel(context.Background())
	return b
}

// Close disconnects, and waits until the client is no longer in use or ctx is done.
func (b *Bus) Close(ctx context.Context) {
	b.cancel()
	b.start.Do(func() { close(b.stopped) })
	select {
	case <-b.stopped:
	case <-ctx.Done():
	}
}

// A Subscription connects a Listener to channels.
type Subscription struct {
	bus      *Bus
	channels []string
	listener Listener
	logger   *slog.Logger

	validUntil atomic.Int64
	ready      chan struct{}
	markReady  func() // closes ready once
	warnOnce   sync.Once
}

// Subscribe subscribes to channels in the background, and retries until it succeeds.
func (b *Bus) Subscribe(listener Listener, logger *slog.Logger, channels ...string) *Subscription {
	s := &Subscription{bus: b, channels: channels, listener: listener, logger: logger, ready: make(chan struct{})}
	s.markReady = sync.OnceFunc(func() { close(s.ready) })
	b.mu.Lock()
	defer b.mu.Unlock()
	b.subscriptions[s] = struct{}{}
	b.changed.Send()
	b.start.Do(func() { go b.run() })
	return s
}

// Unsubscribe stops delivery to the listener.
func (s *Subscription) Unsubscribe() {
	s.bus.mu.Lock()
	defer s.bus.mu.Unlock()
	delete(s.bus.subscriptions, s)
	s.bus.changed.Send()
}

// Ready returns a channel that is closed once the first attempt to subscribe has
// succeeded or failed.
func (s *Subscription) Ready() <-chan struct{} { return s.ready }

// ValidUntil returns the value of [clock.Now] until which the listener may assume that
// it has received every message.
func (s *Subscription) ValidUntil() time.Duration { return time.Duration(s.validUntil.Load()) }

// needsHeartbeats reports whether the listener has a local tier. A waiter that misses a
// wakeup falls back to polling, so it needs none.
func (s *Subscription) needsHeartbeats() bool {
	return s.bus.syncCount.Load() > 0 ||
		slices.ContainsFunc(s.channels, func(channel string) bool { return !strings.HasSuffix(channel, WaitersSuffix) })
}

func (s *Subscription) warnNotPermitted(cause error) {
	s.warnOnce.Do(func() {
		s.logger.Warn("levee: Pub/Sub is not permitted, so waiters poll and local entries last under a second; grant the Redis user the channels &"+s.bus.cfg.Prefix+"levee:*", "error", cause)
	})
}

// Sync calls Sync on each listener, and then waits until each has received every
// message published so far. It is for tests that change the server's clock or health.
func (b *Bus) Sync(ctx context.Context) (err error) {
	b.syncCount.Add(1)
	defer b.syncCount.Add(-1)
	for _, s := range b.listSubscriptions() {
		err = errors.Join(err, s.listener.Sync(ctx))
	}
	if err != nil {
		return err
	}
	// Only a heartbeat that is sent from now on can extend a subscription past threshold.
	threshold := clock.Now() + MaxStaleness
	for slices.ContainsFunc(b.listSubscriptions(), func(s *Subscription) bool { return s.ValidUntil() <= threshold }) {
		if err := wait.Sleep(ctx, time.Millisecond); err != nil {
			return err
		}
		select {
		case b.reconnect <- struct{}{}:
		default:
			b.changed.Send()
		}
	}
	return nil
}

// ResetListeners calls Reset on the listeners of channel.
func (b *Bus) ResetListeners(channel string) {
	b.forEachSubscription(channel, func(s *Subscription) { s.listener.Reset() })
}

var errPublishDenied = errors.New("this process cannot publish its invalidations")

// WarnPublishDenied logs, once for each subscription to channel, that Redis rejects
// this process's PUBLISH commands.
func (b *Bus) WarnPublishDenied(channel string) {
	b.forEachSubscription(channel, func(s *Subscription) { s.warnNotPermitted(errPublishDenied) })
}

func (b *Bus) listSubscriptions() []*Subscription {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Keys(b.subscriptions))
}

// forEachSubscription calls fn, with b.mu held, for each subscription to channel.
func (b *Bus) forEachSubscription(channel string, fn func(*Subscription)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for s := range b.subscriptions {
		if slices.Contains(s.channels, channel) {
			fn(s)
		}
	}
}
