package pubsub

import (
	"encoding/binary"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// A Kind is the type of a message. A Pub/Sub payload is either Wakeup and a Redis key,
// or a sequence of messages, each a Kind and a big-endian 64-bit hash. The Kind also
// serves as the format's version: an unknown one is handled as InvalidateAll.
type Kind byte

// The message kinds.
const (
	Invalidate    Kind = 'c' // a key or tag was marked or invalidated
	Wakeup        Kind = 'w' // an entry with waiters has changed
	ClearPrefix   Kind = 'p' // a Clear has scheduled a double delete for a key prefix
	InvalidateAll Kind = 'x' // any key may have changed
)

// MessageSize is the length of a result of [FormatMessage].
const MessageSize = 9

// WaitersSuffix turns a cache's channel name into that of its channel for Wakeup and
// ClearPrefix. Only local tiers subscribe to the main channel, which has far more traffic.
const WaitersSuffix = ":waiters"

// Hash identifies a Redis key in messages. A collision costs one unnecessary read.
func Hash(key string) uint64 { return xxhash.Sum64String(key) }

// FormatMessage returns the message about a Redis key or key prefix.
func FormatMessage(kind Kind, key string) string {
	message := [MessageSize]byte{byte(kind)}
	binary.BigEndian.PutUint64(message[1:], Hash(key))
	return string(message[:])
}

// dispatch passes each message in payload to listener.
func dispatch(payload string, listener Listener) {
	if key, ok := strings.CutPrefix(payload, string(Wakeup)); ok {
		listener.OnMessage(Wakeup, Hash(key))
		return
	}
	if len(payload)%MessageSize != 0 {
		listener.Reset()
		return
	}
	for ; payload != ""; payload = payload[MessageSize:] {
		if kind := Kind(payload[0]); kind == Invalidate || kind == ClearPrefix {
			listener.OnMessage(kind, binary.BigEndian.Uint64([]byte(payload[1:MessageSize])))
		} else {
			listener.Reset()
		}
	}
}
