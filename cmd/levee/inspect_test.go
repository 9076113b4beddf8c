package main

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/testenv"
)

func TestInspectListsOneSlotPerAppVersion(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.StartRedis(t))
	fillCache(t.Context(), f, openCache(f, levee.Config[int, string]{Name: "users", TTL: levee.NoExpiry}), 1, "old")
	fillCache(t.Context(), f, openCache(f, levee.Config[int, []byte]{Name: "users"}), 1, []byte{0, 255})

	slots := f.inspectEntry("users", "1", "--values").Slots
	require.Len(t, slots, 2)
	assert.NotEqual(t, slots[0].Type, slots[1].Type)
	assert.Equal(t, []byte{0, 255}, slots[0].Binary)
	assert.Equal(t, "old", *slots[1].Text)
	assert.Regexp(t, `(?s)value +"\\x00\\xff".*expires +never`, f.runCommand(exitOK, "inspect", "users", "1", "--values").stdout)
}

func TestInspectReportsStates(t *testing.T) {
	t.Parallel()
	f, ctx := newFixture(t, testenv.StartRedis(t)), t.Context()
	for state, g := range map[string]guard.Guard{"stale": guard.LogicalExpiry(time.Hour), "expired": guard.StaleIfError(time.Hour)} {
		cache := openCache(f, levee.Config[int, string]{Name: state, TTL: 20 * time.Millisecond, Guards: []guard.Guard{g}})
		require.NoError(t, cache.Set(ctx, 1, "ann"))
		waitForState(ctx, f, cache, 1, state)
		actual := f.inspectEntry(state, "1")
		assert.Equal(t, state, actual.State)
		assert.True(t, actual.Slots[0].FromSet)
	}
	require.NoError(t, f.client.Set(ctx, "levee:users:1", "invalid entry", 0).Err())
	assert.Equal(t, "corrupt", f.inspectEntry("users", "1").State)
}

// An earlier release stores no slot metadata, so its values have no age.
func TestInspectLockedEntryWithoutMetadata(t *testing.T) {
	t.Parallel()
	f, now := newFixture(t, testenv.StartRedis(t)), time.Now().UnixMilli()
	slot := entry.Slot{Fingerprint: 1, Payload: "\x01ann"}
	slot.SetLifetime(entry.Lifetime{TTL: time.Hour}, now)
	locked := entry.Entry{}.WithValue(&slot)
	locked.LoadLock = entry.LoadLock{Reason: entry.Backoff, Until: slot.Expires, Failures: 3}
	encoded, _ := locked.Encode(entry.NewToken(), now)
	require.NoError(t, f.client.Set(t.Context(), "levee:users:1", encoded, 0).Err())

	actual := f.inspectEntry("users", "1", "--values")
	assert.Equal(t, &loadLockInfo{"refresh failed", millisToTime(slot.Expires), 3}, actual.LoadLock)
	require.Len(t, actual.Slots, 1)
	assert.Equal(t, "fresh", actual.Slots[0].State)
	assert.Equal(t, "ann", *actual.Slots[0].Text)
	assert.Nil(t, actual.Slots[0].AgeMillis)
}

func TestEvictRejectsInFlightCacheFill(t *testing.T) {
	t.Parallel()
	f, ctx := newFixture(t, testenv.StartRedis(t)), t.Context()
	users := openCache(f, levee.Config[int, string]{Name: "users"})
	release, done := make(chan struct{}), make(chan error, 1)
	go func() {
		_, err := users.GetOrLoad(ctx, 1, func(context.Context) (string, error) {
			<-release
			return "old", nil
		})
		done <- err
	}()
	waitForState(ctx, f, users, 1, "loading")
	assert.Contains(t, f.runCommand(exitOK, "evict", "users", "1").stdout, "was loading")
	close(release)
	require.NoError(t, <-done)
	assert.False(t, isCached(ctx, users, 1))
}

func TestEvictAndClearKeepWriteMarker(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.StartRedis(t))
	users := openCache(f, levee.Config[int, string]{Name: "users"})
	require.NoError(t, levee.Tx(t.Context(), func(ctx context.Context) error {
		require.NoError(t, users.Invalidate(ctx, 1))
		f.runCommand(exitOK, "evict", "users", "1")
		f.runCommand(exitOK, "clear", "users")
		actual := f.inspectEntry("users", "1")
		assert.Equal(t, "writing", actual.State)
		assert.WithinDuration(t, time.Now(), actual.MarkedAt, testTimeout)
		return nil
	}))
}

func TestInspectEntryStoredBeforeDataLoss(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	f, ctx := newFixture(t, server), t.Context()
	users := openCache(f, levee.Config[int, string]{Name: "users"})
	fillCache(ctx, f, users, 1, "ann")
	require.NoError(t, users.Set(ctx, 2, "from Set"))
	require.NoError(t, users.Close(ctx))
	server.Snapshot()
	server.Restart()

	actual := f.inspectEntry("users", "1")
	assert.Equal(t, "invalidated", actual.State)
	assert.True(t, actual.Slots[0].PredatesDataLoss)
	assert.Contains(t, f.runCommand(exitOK, "inspect", "users", "1").stdout, "before a restart")
	assert.Equal(t, "fresh", f.inspectEntry("users", "2").State)
}
