package pubsub

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee/internal/clock"
)

const (
	heartbeatInterval = 250 * time.Millisecond
	// masterListTTL avoids a Cluster topology query for each heartbeat.
	masterListTTL = 5 * time.Second
	// maxMasters is the size of the largest Cluster.
	maxMasters = 1024
	// subscribedPayload is received in place of a heartbeat when their channel is confirmed.
	subscribedPayload = "subscribed"
)

var errHeartbeatTimeout = fmt.Errorf("heartbeat timed out after %v", MaxStaleness)

type heartbeatState struct {
	channel  string
	received chan string // payloads
	sequence int         // completed heartbeat rounds

	masters         []redis.UniversalClient
	mastersListedAt time.Duration
}

func newHeartbeatState(channel string) heartbeatState {
	return heartbeatState{channel: channel, received: make(chan string, maxMasters)}
}

// sendHeartbeats publishes a heartbeat through each master. When all have arrived, it
// extends the confirmed subscriptions.
func (s *subscriber) sendHeartbeats(ctx context.Context) error {
	h := &s.heartbeats
	sentAt, timeout := clock.Now(), time.After(MaxStaleness)
	if h.masters == nil || sentAt-h.mastersListedAt > masterListTTL {
		masters, err := s.bus.cfg.ListMasters(ctx)
		if err != nil {
			return err
		}
		h.masters, h.mastersListedAt = masters, sentAt
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	expected := make([]string, len(h.masters))
	for i, master := range h.masters {
		payload := strconv.Itoa(h.sequence) + "." + strconv.Itoa(i)
		expected[i] = payload
		s.bus.publishers.Go(func() {
			// Not ctx: canceling it would discard a connection whose handshake is only slow.
			if err := master.Publish(s.bus.lifecycleCtx, h.channel, payload).Err(); err != nil {
				fail(err)
			}
		})
	}
	if err := h.waitFor(ctx, timeout, expected...); err != nil {
		return err
	}
	h.sequence++
	s.forEachSubscription(func(subscription *Subscription) {
		if s.isConfirmedLocked(subscription) {
			subscription.validUntil.Store(int64(sentAt + MaxStaleness))
			subscription.markReady()
		}
	})
	return nil
}

// waitFor returns nil once every payload has been received.
func (h *heartbeatState) waitFor(ctx context.Context, timeout <-chan time.Time, payloads ...string) error {
	for len(payloads) > 0 {
		select {
		case received := <-h.received:
			payloads = slices.DeleteFunc(payloads, func(payload string) bool { return payload == received })
		case <-timeout:
			return errHeartbeatTimeout
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// onReceive never blocks, or a duplicate heartbeat would delay the messages after it.
func (h *heartbeatState) onReceive(payload string) {
	select {
	case h.received <- payload:
	default:
	}
}
