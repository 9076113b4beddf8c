package store

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/entry"
)

// beginWrite starts a write that has marked testKey, and returns it with the marker's head.
func (f keyFixture) beginWrite(kind WriteKind) (*Write, conn.Value) {
	w := f.store.Begin(kind)
	head := w.Mark(f.Context(), testKey)[0]
	require.NoError(f, head.Err)
	return w, head
}

// commitValue commits w with a storable value for testKey.
func (f keyFixture) commitValue(w *Write, head conn.Value) {
	w.SetOutcome(testKey, Outcome{Value: Value{Payload: "value", TTL: time.Minute}, MarkerHead: head})
	require.NoError(f, w.Commit(f.Context()))
}

// renewMarker does what renewMarkers does when the marker of testKey is due.
func (f keyFixture) renewMarker() {
	targets := []target{{key: testKey, token: f.store.markers.findToken(testKey)}}
	require.NoError(f, f.store.mark(f.Context(), targets, entry.LeaseTTL)[0].Err)
}

func TestUncontendedWriteStoresValue(t *testing.T) {
	forEachBackend(t, 0, func(f keyFixture) {
		f.acquireLease()
		w, head := f.beginWrite(Direct)
		assert.True(f, strings.HasPrefix(f.getRaw(), head.Raw))
		f.renewMarker()
		assert.False(f, f.swapEntry(anyUnmarked, rawLease).applied)
		f.commitValue(w, head)
		assert.Equal(f, entry.Values, f.getKind(), "a renewal must not make the marker contended")
	})
}

func TestContendedWritesStoreNoValue(t *testing.T) {
	forEachBackend(t, 0, func(f keyFixture) {
		first, head := f.beginWrite(Direct)
		f.commitValue(f.beginWrite(Direct))
		assert.Equal(f, entry.Marker, f.getKind(), "the first write is still in progress")
		assert.False(f, f.swapEntry(head.Raw, rawValues).applied)
		f.renewMarker()
		assert.False(f, f.swapEntry(head.Raw, rawValues).applied, "a renewal must not restore the head of a contended marker")
		require.NoError(f, f.store.Clear(f.Context(), ""))
		assert.Equal(f, entry.Marker, f.getKind())
		f.commitValue(first, head)
		assert.Equal(f, entry.Empty, f.getKind())
		assert.True(f, f.swapEntry(anyUnmarked, rawLease).applied)
	})
}

func TestWritePreservesDoubleDelete(t *testing.T) {
	forEachBackend(t, 0, func(f keyFixture) {
		w, head := f.beginWrite(Direct)
		f.invalidateKeys(time.Hour, "levee:p:first", testKey)
		assert.Equal(f, entry.Marker, f.getKind(), "the write is still in progress")
		f.renewMarker()
		f.commitValue(w, head)
		assert.Equal(f, entry.Tombstone, f.getKind())

		w, _ = f.beginWrite(InTx)
		require.NoError(f, w.Commit(f.Context()))
		assert.Equal(f, entry.Tombstone, f.getKind())

		f.commitValue(f.beginWrite(Direct))
		assert.Equal(f, entry.Values, f.getKind(), "a Save schedules its own double delete, so it may store a value")
	})
}

func TestWriteWithinReplicaLagStoresValue(t *testing.T) {
	forEachBackend(t, time.Hour, func(f keyFixture) {
		f.invalidateKeys(0, testKey)
		assert.Equal(f, entry.Marker, f.getKind())
		f.commitValue(f.beginWrite(Direct))
		assert.Equal(f, entry.Values, f.getKind(), "a marker without writers must not cause contention")
	})
}

func TestWriteStoresValueAfterWakeupRequest(t *testing.T) {
	forEachBackend(t, 0, func(f keyFixture) {
		require.True(f, f.swapEntry("", rawValues).applied)
		w, head := f.beginWrite(Direct)
		assert.True(f, f.requestWakeup(head.Raw[:entry.MarkerHeadSize]))
		assert.False(f, f.swapEntry(anyUnmarked, rawLease).applied)
		f.commitValue(w, head)
		assert.Equal(f, entry.Values, f.getKind())
	})
}
