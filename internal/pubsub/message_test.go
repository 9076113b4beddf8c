package pubsub_test

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/levee-cache/levee/internal/pubsub"
)

// A recordingListener records each message, and each call of Reset as resetEvent.
type recordingListener struct {
	mu     sync.Mutex
	events []event
}

type event struct {
	kind pubsub.Kind
	hash uint64
}

var resetEvent = event{}

func newEvent(kind pubsub.Kind, key string) event { return event{kind, pubsub.Hash(key)} }

func (l *recordingListener) OnMessage(kind pubsub.Kind, hash uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = append(l.events, event{kind, hash})
}

func (l *recordingListener) Reset()                     { l.OnMessage(resetEvent.kind, resetEvent.hash) }
func (l *recordingListener) Sync(context.Context) error { return nil }

// drainEvents returns the events since its last call.
func (l *recordingListener) drainEvents() []event {
	l.mu.Lock()
	defer l.mu.Unlock()
	events := l.events
	l.events = nil
	return events
}

// Different application versions share a channel, so these bytes must never change.
func TestMessageGolden(t *testing.T) {
	payload := pubsub.FormatMessage(pubsub.Invalidate, "a") + pubsub.FormatMessage(pubsub.Invalidate, "abc") +
		pubsub.FormatMessage(pubsub.InvalidateAll, "") + pubsub.FormatMessage(pubsub.ClearPrefix, "abc")
	assert.Equal(t, "63d24ec4f1a98c6e5b"+"6344bc2cf5ad770999"+"78ef46db3751d8e999"+"7044bc2cf5ad770999", hex.EncodeToString([]byte(payload)))

	var listener recordingListener
	pubsub.Dispatch(payload, &listener)
	pubsub.Dispatch("wkey", &listener)
	assert.Equal(t, []event{
		newEvent(pubsub.Invalidate, "a"), newEvent(pubsub.Invalidate, "abc"), resetEvent, newEvent(pubsub.ClearPrefix, "abc"), newEvent(pubsub.Wakeup, "key"),
	}, listener.drainEvents())
}

// Either every byte of payload is decoded, or the listener is reset.
func FuzzDispatch(f *testing.F) {
	message := pubsub.FormatMessage(pubsub.Invalidate, "a")
	for _, seed := range []string{
		"", "c", message + pubsub.FormatMessage(pubsub.Invalidate, "b"), "wkey", pubsub.FormatMessage('?', "a"), message + "c",
		pubsub.FormatMessage(pubsub.ClearPrefix, "a"),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, payload string) {
		var listener recordingListener
		pubsub.Dispatch(payload, &listener)
		events := listener.drainEvents()
		if key, ok := strings.CutPrefix(payload, "w"); ok {
			assert.Equal(t, []event{newEvent(pubsub.Wakeup, key)}, events)
			return
		}
		var reencoded []byte
		for _, e := range events {
			if e != resetEvent {
				assert.Contains(t, []pubsub.Kind{pubsub.Invalidate, pubsub.ClearPrefix}, e.kind)
				reencoded = binary.BigEndian.AppendUint64(append(reencoded, byte(e.kind)), e.hash)
			}
		}
		if !slices.Contains(events, resetEvent) {
			assert.Equal(t, payload, string(reencoded))
		}
	})
}
