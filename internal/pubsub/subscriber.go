package pubsub

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const minReconnectDelay = 100 * time.Millisecond

// run replaces each subscriber that fails. Messages published in between are lost.
func (b *Bus) run() {
	defer close(b.stopped)
	defer b.publishers.Wait()
	for delay := minReconnectDelay; ; delay = min(2*delay, MaxStaleness) {
		s := &subscriber{bus: b, heartbeats: newHeartbeatState(b.cfg.Prefix + "levee:heartbeat:" + rand.Text()), confirmed: map[string]bool{}}
		s.run(b.lifecycleCtx)
		if s.wasHealthy {
			delay = minReconnectDelay
		}
		select {
		case <-b.lifecycleCtx.Done():
			return
		case <-b.reconnect:
		case <-time.After(delay):
		}
	}
}

// A subscriber manages one connection until it fails.
type subscriber struct {
	bus        *Bus
	conn       *redis.PubSub
	heartbeats heartbeatState
	requested  map[string]bool // channels for which SUBSCRIBE has been sent
	wasHealthy bool            // it subscribed, and received any heartbeat that it needed

	mu        sync.Mutex
	confirmed map[string]bool // channels that the server has acknowledged
}

func (s *subscriber) run(ctx context.Context) {
	ctx, fail := context.WithCancelCause(ctx)
	// On a Cluster, the random channel name also selects a random node.
	s.conn = s.bus.cfg.Client.Subscribe(ctx, s.heartbeats.channel)
	var receiver sync.WaitGroup
	receiver.Go(func() { fail(s.receiveMessages(ctx)) })
	if err := s.heartbeats.waitFor(ctx, time.After(MaxStaleness), subscribedPayload); err != nil {
		fail(err)
	}
	for ctx.Err() == nil {
		err := s.updateChannels(ctx)
		s.forEachSubscription(func(subscription *Subscription) {
			if s.isConfirmedLocked(subscription) && !subscription.needsHeartbeats() {
				subscription.markReady()
			}
		})
		var nextHeartbeat <-chan time.Time
		if err == nil && slices.ContainsFunc(s.bus.listSubscriptions(), (*Subscription).needsHeartbeats) {
			err = s.sendHeartbeats(ctx)
			nextHeartbeat = time.After(heartbeatInterval)
		}
		if err != nil {
			fail(err)
		}
		s.wasHealthy = s.wasHealthy || ctx.Err() == nil
		select {
		case <-ctx.Done():
		case <-s.bus.changed:
		case <-nextHeartbeat:
		}
	}
	_ = s.conn.Close() // the only way to unblock Receive
	receiver.Wait()
	for channel := range s.confirmed {
		s.setConfirmed(channel, false)
	}
	s.failUnconfirmed(context.Cause(ctx))
}

// updateChannels makes the connection's channels match the bus's subscriptions.
func (s *subscriber) updateChannels(ctx context.Context) (err error) {
	desired := map[string]bool{}
	for _, subscription := range s.bus.listSubscriptions() {
		for _, channel := range subscription.channels {
			if !desired[channel] && !s.requested[channel] {
				err = errors.Join(err, s.conn.Subscribe(ctx, channel))
			}
			desired[channel] = true
		}
	}
	for channel := range s.requested {
		if !desired[channel] {
			err = errors.Join(err, s.conn.Unsubscribe(ctx, channel))
		}
	}
	s.requested = desired
	return err
}

func (s *subscriber) receiveMessages(ctx context.Context) error {
	for {
		event, err := s.conn.Receive(ctx)
		switch event := event.(type) {
		case *redis.Message:
			if event.Channel == s.heartbeats.channel {
				s.heartbeats.onReceive(event.Payload)
			} else {
				s.bus.forEachSubscription(event.Channel, func(subscription *Subscription) { dispatch(event.Payload, subscription.listener) })
			}
		case *redis.Subscription:
			if event.Channel == s.heartbeats.channel {
				s.heartbeats.onReceive(subscribedPayload)
			} else {
				s.setConfirmed(event.Channel, event.Kind == "subscribe")
				s.bus.changed.Send()
			}
		}
		if redis.IsPermissionError(err) {
			s.failUnconfirmed(err) // the other channels still work
		} else if err != nil {
			return err
		}
	}
}

// setConfirmed resets the listeners on both transitions, because what they cached while
// unsubscribed may have missed an invalidation too.
func (s *subscriber) setConfirmed(channel string, confirmed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.confirmed[channel] = confirmed
	s.bus.forEachSubscription(channel, func(subscription *Subscription) {
		subscription.validUntil.Store(0)
		subscription.listener.Reset()
	})
}

// forEachSubscription calls fn for every subscription, with s.mu held.
func (s *subscriber) forEachSubscription(fn func(*Subscription)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, subscription := range s.bus.listSubscriptions() {
		fn(subscription)
	}
}

func (s *subscriber) isConfirmedLocked(subscription *Subscription) bool {
	return !slices.ContainsFunc(subscription.channels, func(channel string) bool { return !s.confirmed[channel] })
}

// failUnconfirmed ends the first attempt of every unconfirmed subscription. It logs only
// permission errors, since the circuit breakers report outages.
func (s *subscriber) failUnconfirmed(err error) {
	s.forEachSubscription(func(subscription *Subscription) {
		if s.isConfirmedLocked(subscription) {
			return
		}
		if redis.IsPermissionError(err) {
			subscription.warnNotPermitted(err)
		}
		subscription.markReady()
	})
}
