package store

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/entry"
)

func TestTagVersions(t *testing.T) {
	forEachBackend(t, 0, func(f keyFixture) {
		assertTagVersions(f, func(tagKey string) func() error {
			w := f.store.Begin(Direct)
			w.Mark(f.Context(), tagKey)
			return func() error { return w.Commit(f.Context()) }
		})
	})
}

// A write releases its keys in the markerTable before it unmarks them in the backend.
func TestTagStaysMarkedUntilUnmarked(t *testing.T) {
	forEachBackend(t, 0, func(f keyFixture) {
		ctx, tagKeys := f.Context(), f.store.cfg.Keys.TagKeys([]string{"t:x"})
		f.store.Begin(InTx).Mark(ctx, tagKeys...)
		version := f.store.ReadTagVersion(ctx)
		f.store.markers.release(tagKeys[0])
		assert.False(f, f.backend.ensureTags(ctx, tagKeys, map[string]int64{tagKeys[0]: 60_000})[0].isValidFor(version))
	})
}

func TestTagVersionsWithWriterInOtherProcess(t *testing.T) {
	forEachRedisBackend(t, 0, func(f keyFixture) {
		assertTagVersions(f, func(tagKey string) func() error {
			targets := []target{{key: tagKey, token: "writer-a"}}
			require.NoError(f, f.backend.markTags(f.Context(), targets, "writers-", entry.LeaseTTL)[0])
			return func() error { return f.backend.unmarkTags(f.Context(), targets, "writers-", 0)[0] }
		})
	})
}

// assertTagVersions checks which entry versions a tag permits before, during and after the
// write that markTag starts.
func assertTagVersions(f keyFixture, markTag func(tagKey string) (unmarkTag func() error)) {
	ctx, tagKeys := f.Context(), f.store.cfg.Keys.TagKeys([]string{"t:x"})
	ttls := map[string]int64{tagKeys[0]: 60_000}
	readVersion := func() entry.TagVersion { return f.backend.readCounter(ctx, 0).version }
	isValid := func(version entry.TagVersion) bool { return f.backend.readTags(ctx, tagKeys)[0].isValidFor(version) }
	isStorable := func(version entry.TagVersion) bool {
		return f.backend.ensureTags(ctx, tagKeys, ttls)[0].isValidFor(version)
	}

	beforeWrite := readVersion()
	assert.False(f, isValid(beforeWrite), "the tag does not exist")
	assert.True(f, isStorable(beforeWrite))
	assert.True(f, isValid(beforeWrite))

	unmarkTag := markTag(tagKeys[0])
	duringWrite := readVersion()
	assert.False(f, isValid(beforeWrite) || isStorable(duringWrite))
	require.NoError(f, f.backend.unmarkTags(ctx, newTargets(tagKeys), "", 0)[0])
	assert.False(f, isStorable(readVersion()), "the write is still in progress")
	require.NoError(f, unmarkTag())
	assert.False(f, isValid(beforeWrite) || isStorable(duringWrite))
	assert.True(f, isStorable(readVersion()))
	assert.Zero(f, f.backend.ensureTags(ctx, tagKeys, ttls)[0].doubleDeleteAt)

	require.NoError(f, f.backend.unmarkTags(ctx, newTargets(tagKeys), "", time.Hour)[0])
	assert.InDelta(f, time.Now().Add(time.Hour).UnixMilli(), f.backend.ensureTags(ctx, tagKeys, ttls)[0].doubleDeleteAt, 60_000)
	assert.GreaterOrEqual(f, f.backend.readCounter(ctx, tagCounterIncrement).version.Count, uint64(tagCounterIncrement))
}
