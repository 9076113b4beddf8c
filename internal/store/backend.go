package store

import (
	"context"
	"time"

	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/entry"
)

// A backend holds entries and tags, and changes each one atomically. It is safe for
// concurrent use. Results are in the order of the input. After an error, the change may
// or may not have been applied.
type backend interface {
	get(ctx context.Context, key string) conn.Value
	getMany(ctx context.Context, keys []string) []conn.Value
	// acquire reads entries, and acquires the lease of each that is missing or a
	// tombstone. If ctx is done first, the leases are released when they arrive.
	acquire(ctx context.Context, keys []string) []leaseResult
	// getOrAcquire is acquire for keys that may be hits: if Redis is out of memory, it
	// returns the entry without a lease instead of an error.
	getOrAcquire(ctx context.Context, key string) leaseResult
	getOrAcquireMany(ctx context.Context, keys []string) []leaseResult
	// swap applies compare-and-swap operations.
	swap(ctx context.Context, swaps []Swap) []swapResult
	// swapAsync is swap without waiting. onDone must not block.
	swapAsync(swap Swap, onDone func(swapResult))
	// requestWakeups requests a wakeup at each entry's next change. It returns false if
	// one no longer has its version prefix or is unreachable, so that no wakeup will arrive.
	requestWakeups(ctx context.Context, keys, versionPrefixes []string) bool
	// mark adds each token to its key's marker for ttl, replacing any other kind of entry.
	// It returns each marker's head, which remains a prefix of the entry until another
	// write or invalidation changes the key. The head is empty if there are other writers.
	mark(ctx context.Context, entries []target, ttl time.Duration) []conn.Value
	// unmark invalidates each entry, and removes its token from the marker. Unless delay
	// is 0, it schedules a double delete.
	unmark(ctx context.Context, entries []target, delay time.Duration) []error
	// clear is unmark for every key that starts with prefix.
	clear(ctx context.Context, prefix string) error

	// readCounter adds increment to the tag counter, and returns it.
	readCounter(ctx context.Context, increment int64) tagState
	readTags(ctx context.Context, tagKeys []string) []tagState
	// ensureTags is readTags, but creates missing tags and extends each to at least its
	// TTL, which is in milliseconds or entry.NoDeadline.
	ensureTags(ctx context.Context, tagKeys []string, ttls map[string]int64) []tagState
	// markTags invalidates every entry with one of tags until it is unmarked, or for ttl.
	markTags(ctx context.Context, tags []target, writersToken string, ttl time.Duration) []error
	unmarkTags(ctx context.Context, tags []target, writersToken string, delay time.Duration) []error

	close()
}

// A target is the Redis key of an entry or a tag, with a writer's token if there is one.
type target struct {
	key, token string
	inTx       bool
}

func newTargets(keys []string) []target {
	targets := make([]target, len(keys))
	for i, key := range keys {
		targets[i].key = key
	}
	return targets
}

// A leaseResult is the result of acquire. Raw is the lease if acquired, and otherwise the entry.
type leaseResult struct {
	conn.Value
	acquired          bool
	doubleDeleteDelay time.Duration // the time left until the double-delete deadline
}

// anyUnmarked, as Swap.Expected, matches any entry that has no writers.
const anyUnmarked = "*"

// A Swap is a compare-and-swap of one entry.
type Swap struct {
	Key      string
	Expected string // a prefix of the entry, empty for no entry, or anyUnmarked
	Raw      string // the new entry, or empty to delete it
	TTL      int64  // in milliseconds, or entry.NoDeadline

	isRead  bool // see conn.Call.IsRead
	isWrite bool // it publishes an invalidation message
}

// A swapResult is the result of a Swap. Raw is the entry that the key now holds.
type swapResult struct {
	conn.Value
	applied bool
}

// newSwap returns the swap that stores next with a new revision.
func newSwap(next *entry.Entry, key, expected string, now int64) Swap {
	raw, deadline := next.Encode(entry.NewToken(), now)
	return Swap{Key: key, Expected: expected, Raw: raw, TTL: entry.Remaining(deadline, now)}
}

// ToTTLArg converts ttl to a script argument, in which 0 means no expiry.
func ToTTLArg(ttl int64) int64 {
	if ttl == entry.NoDeadline {
		return 0
	}
	return ttl
}
