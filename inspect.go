package levee

import (
	"context"
	"time"

	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/keyspace"
	"github.com/levee-cache/levee/internal/store"
)

// EntryInfo describes the entry of a key. Times are on Redis's clock, and are
// zero if they are unknown or unlimited.
type EntryInfo struct {
	// RedisKey is where the entry is stored.
	RedisKey string
	// State is what a read would find in Redis:
	//
	//	fresh        a value within its TTL
	//	stale        a value past its TTL, which guard.LogicalExpiry serves
	//	expired      a value that only guard.StaleIfError may serve
	//	absent       a negative entry: the record does not exist
	//	loading      no value, and some process is loading one
	//	writing      no value, and a write is in progress or within ReplicaLag
	//	invalidated  no value, since the key or one of its tags was invalidated
	//	other type   only the value of an application version with other types
	//	corrupt      data that levee did not write
	//	missing      nothing
	State string
	// Tier is where this process would get a hit: "local", "redis", or "" for a miss.
	Tier string
	// Age is how long ago the value was stored, and FromSet whether Set stored it.
	Age     time.Duration
	FromSet bool
	// RefreshAt is when a read starts a refresh, Expires is the end of the TTL, and
	// ServeUntil and RescueUntil end the windows of LogicalExpiry and StaleIfError.
	RefreshAt, Expires, ServeUntil, RescueUntil time.Time
	// Size is the length of the encoded value in bytes.
	Size int
	Tags []string
	// Queued is the key's change in the [WriteBehind] queue, or nil.
	Queued *QueuedInfo
}

// QueuedInfo describes a write-behind change.
type QueuedInfo struct {
	Version int64
	Deleted bool
	// Failure is the last error's text, if the change is in the failed list.
	Failure string
}

// Inspect describes the entry of key. It loads and modifies nothing. If Redis is
// unreachable, it returns the error together with this process's local state.
func (c *Cache[K, V]) Inspect(ctx context.Context, key K) (EntryInfo, error) {
	k, err := c.resolveKeyIfOpen(ctx, key)
	if err != nil {
		return EntryInfo{}, err
	}
	snapshot := store.Snapshot{Key: k.redisKey}
	c.store.Get(ctx, &snapshot)
	slot := &snapshot.Slot
	info := EntryInfo{
		RedisKey: k.redisKey, State: snapshot.State(), FromSet: slot.FromSet, Size: len(slot.Payload), Tags: keyspace.DecodeTags(slot.Tags),
		RefreshAt: deadlineToTime(slot.RefreshAt), Expires: deadlineToTime(slot.Expires), ServeUntil: deadlineToTime(slot.ServeUntil), RescueUntil: deadlineToTime(slot.StaleIfErrorUntil),
	}
	if slot.StoredAt > 0 {
		info.Age = time.Duration(max(snapshot.Now-slot.StoredAt, 0)) * time.Millisecond
	}
	if c.local != nil && c.local.Get(c.buildLocalKey(&k)) != nil {
		info.Tier = "local"
	} else if snapshot.IsServable() {
		info.Tier = "redis"
	}
	if snapshot.Err != nil {
		info.State = ""
		return info, snapshot.Err
	}
	if c.queue != nil {
		info.Queued, err = c.queue.inspectChange(ctx, k.redisKey)
	}
	return info, err
}

func deadlineToTime(deadline int64) time.Time {
	if deadline == 0 || deadline == entry.NoDeadline {
		return time.Time{}
	}
	return time.UnixMilli(deadline)
}
