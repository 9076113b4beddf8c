package conn

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee/internal/batch"
)

// MaxLuaValueSize is the largest entry that is cheap to pass through Lua, which hashes
// every byte of a string.
const MaxLuaValueSize = 16 << 10

// Redis blocks all clients while it builds a reply, and counts that reply toward maxmemory.
const (
	// defaultValueSize limits batches to 16 reads until an entry has been seen. It covers
	// entries that are older than valueSizeHintTTL.
	defaultValueSize   = batch.MaxBytes / 16
	maxUnmeasuredBytes = 4 * batch.MaxBytes
)

// ValueSize returns a decaying maximum of the sizes of this cache's entries, in bytes, or 0
// if it is unknown.
func (c *Conn) ValueSize() int { return int(c.valueSize.Load()) }

// ExpectedReplySize is ValueSize, or a conservative default if that is unknown.
func (c *Conn) ExpectedReplySize() int { return cmp.Or(c.ValueSize(), defaultValueSize) }

// HasLargeValues reports whether entries above [MaxLuaValueSize] have been seen recently.
func (c *Conn) HasLargeValues() bool { return c.valueSize.Load() > MaxLuaValueSize }

// RecordValueSize records the size of an entry that was read or written. The next probe
// shares a large one with the other processes.
func (c *Conn) RecordValueSize(size int) {
	previous := c.ValueSize()
	storeMax(&c.valueSize, int64(size))
	if size > MaxLuaValueSize {
		storeMax(&c.unsharedValueSize, int64(size))
		if size > 2*previous {
			c.state.defaultNode.probeNow.Send()
		}
	}
}

// decayValueSize is called every probeInterval, which gives a half-life of about ten minutes.
func (c *Conn) decayValueSize() { c.valueSize.Add(-c.valueSize.Load() / 1024) }

// estimateReadSize returns the size that a read contributes to its batch. Once sizes are known,
// splitBySize bounds the replies instead, so that a rare large value does not disable batching.
func (c *Conn) estimateReadSize() int {
	if c.valueSize.Load() == 0 {
		return defaultValueSize
	}
	return 0
}

// splitBySize returns the indexes at which to split keys into separate commands. It
// queries the sizes only if the reply could exceed maxUnmeasuredBytes. Without it, a burst
// of reads of rare large values makes Redis evict keys: see TestMixedValueSizesResourceBounds.
func (n *node) splitBySize(ctx context.Context, requests []readRequest, keys []string) (splits []int) {
	var maxBytes int64
	for _, request := range requests {
		maxBytes += request.conn.valueSize.Load()
	}
	if len(keys) > 1 && maxBytes > maxUnmeasuredBytes {
		bytes := 0
		for i, size := range n.measureValues(ctx, keys) {
			if bytes > 0 && bytes+size > batch.MaxBytes {
				splits, bytes = append(splits, i), 0
			}
			bytes += size
		}
	}
	return splits
}

// measureValues returns the size of each key's value, or 0 on an error.
func (n *node) measureValues(ctx context.Context, keys []string) []int {
	cmds := make([]redis.Cmder, len(keys))
	for i, key := range keys {
		cmds[i] = redis.NewIntCmd(ctx, "strlen", key)
	}
	execPipeline(redis.WithoutCache(ctx), n.state.client, cmds...)
	sizes := make([]int, len(keys))
	for i, cmd := range cmds {
		sizes[i] = int(cmd.(*redis.IntCmd).Val())
	}
	return sizes
}

func sumSizes(sizes []int) (total int) {
	for _, size := range sizes {
		total += size
	}
	return total
}

func storeMax(n *atomic.Int64, value int64) {
	for old := n.Load(); old < value && !n.CompareAndSwap(old, value); {
		old = n.Load()
	}
}
