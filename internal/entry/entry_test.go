package entry

import (
	"encoding/hex"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/levee-cache/levee/internal/clock"
)

const (
	now      = int64(1_700_000_000_000)
	revision = "revision"
)

func parseEntry(raw string, fingerprint uint64) (e Entry) {
	e.Parse(raw, Type{Fingerprint: fingerprint})
	return e
}

func newSlot(fingerprint uint64, payload string, lifetime Lifetime) *Slot {
	slot := &Slot{Fingerprint: fingerprint, Payload: payload}
	slot.SetLifetime(lifetime, now)
	slot.StoredAt = 0 // only slot metadata stores it
	return slot
}

// storeSlot returns raw after the application version of slot has stored slot in it.
func storeSlot(raw string, slot *Slot) string {
	next := parseEntry(raw, slot.Fingerprint).WithValue(slot)
	raw, _ = next.Encode(revision, now)
	return raw
}

// Deployed application versions share these bytes. Changing them requires a new Magic.
func TestGoldenEntries(t *testing.T) {
	tagged := newSlot(2, "b", Lifetime{TTL: time.Second, Refresh: 0.5, Stale: time.Second, OnError: 2 * time.Second})
	tagged.Tags, tagged.TagVersion = []string{"t:x"}, TagVersion{7, 8}
	twoSlots := parseEntry(storeSlot(storeSlot("", newSlot(1, "a", Lifetime{TTL: clock.MaxDuration})), tagged), 2).WithLease(now)
	raw, deadline := twoSlots.Encode(revision, now)
	assert.Equal(t, "4c01767265766973696f6e0100b8e795ffbc310200000000000000b8e795ffbc310fc413d00fe8070001070803743a78620100000000000000ffffffffffffffff7f06000000000061", hex.EncodeToString([]byte(raw)))
	assert.Equal(t, NoDeadline, deadline)
	assert.Equal(t, *tagged, parseEntry(raw, 2).Slot)
	assert.Equal(t, "a", parseEntry(raw, 1).Slot.Payload)

	lease := Entry{}.WithLease(now)
	raw, deadline = lease.Encode(revision, now)
	assert.Equal(t, "L\x01lrevision", raw)
	assert.Equal(t, now+3000, deadline)
	assert.Equal(t, Entry{Kind: Lease, VersionPrefix: raw + "1700000000000000"}, parseEntry(raw+"1700000000000000", 1))
	marker := "L\x01m01700000000000123tokenone1700000003000"
	assert.Equal(t, Entry{Kind: Marker, VersionPrefix: marker[:20], MarkedAt: now}, parseEntry(marker, 1))

	for _, raw := range []string{storeSlot("", tagged), raw, marker} {
		assert.Equal(t, parseEntry(raw, 2), parseEntry("W"+raw[1:], 2), "the waiter flag must not change the parsed entry")
	}
}

func TestGoldenMetadataAndTombstone(t *testing.T) {
	slot := newSlot(1, "a", Lifetime{TTL: time.Second})
	slot.Identity, slot.StoredAt, slot.FromSet = 9, now, true
	e := Entry{DoubleDeleteAt: now + 3000}.WithValue(slot)
	raw, _ := e.Encode(revision, now)
	assert.Equal(t, "4c01767265766973696f6e000100000000000000e8d795ffbc31060000000000610900000000000000000e010180d095ffbc31b8e795ffbc31", hex.EncodeToString([]byte(raw)))
	var decoded Entry
	decoded.Parse(raw, slot.Type)
	assert.Equal(t, *slot, decoded.Slot)
	assert.Equal(t, now+3000, decoded.DoubleDeleteAt)

	decoded.Parse(raw, Type{1, 8})
	assert.False(t, decoded.HasSlot, "same Fingerprint, different Identity")
	assert.Equal(t, now, decoded.SetAt())
	decoded.Parse(storeSlot("", newSlot(1, "a", Lifetime{TTL: time.Second})), slot.Type)
	assert.True(t, decoded.HasSlot, "a slot without metadata matches any Identity with its Fingerprint")

	e = e.WithValue(nil)
	raw, deadline := e.Encode(revision, now)
	assert.Equal(t, "L\x01m21700000000000000", raw)
	assert.Equal(t, now+3000, deadline)
	assert.Equal(t, Entry{Kind: Tombstone, VersionPrefix: raw, MarkedAt: now}, parseEntry(raw, 1))
}

func TestGoldenAnnotations(t *testing.T) {
	const (
		annotations = "\x01\x00\x00\x03UTC"
		payload     = "\x06\x07" + annotations + "\x01data"

		annotationsInPayload = "4c01767265766973696f6e000100000000000000e8d795ffbc31130000000000060701000003555443016461746109000000000000000009010080d095ffbc3100"
		// Release 245d82a stored this form, which the parser must still read.
		annotationsInMetadata = "4c01767265766973696f6e000100000000000000e8d795ffbc310a0000000000016461746109000000000000000010010080d095ffbc310001000003555443"
	)
	slot := newSlot(1, payload, Lifetime{TTL: time.Second})
	slot.Identity, slot.StoredAt = 9, now
	for _, golden := range []string{annotationsInPayload, annotationsInMetadata} {
		stored, err := hex.DecodeString(golden)
		require.NoError(t, err)
		var e Entry
		e.Parse(string(stored), slot.Type)
		assert.Equal(t, *slot, e.Slot)
		raw, _ := e.Encode(revision, now)
		assert.Equal(t, annotationsInPayload, hex.EncodeToString([]byte(raw)))
	}
}

func TestThirdApplicationVersionEvictsOldestSlot(t *testing.T) {
	raw := ""
	for fingerprint := range uint64(3) {
		raw = storeSlot(raw, newSlot(fingerprint, "v", Lifetime{TTL: time.Hour}))
	}
	assert.False(t, parseEntry(raw, 0).HasSlot)
	assert.True(t, parseEntry(raw, 1).HasSlot && parseEntry(raw, 2).HasSlot)
}

func TestBackoffGrowsWithoutExtendingDeadline(t *testing.T) {
	e := parseEntry(storeSlot("", newSlot(1, "v", Lifetime{TTL: time.Second})), 1)
	var delays []int64
	for range 300 {
		e = e.WithBackoff(now)
		delays = append(delays, e.LoadLock.Until-now)
	}
	assert.Equal(t, []int64{100, 200, 400}, delays[:3])
	assert.EqualValues(t, 30_000, delays[299])
	_, deadline := e.Encode(revision, now)
	assert.Equal(t, now+1000, deadline)
}

func TestSlotsRoundTrip(t *testing.T) {
	duration := rapid.Custom(func(t *rapid.T) time.Duration { return time.Duration(rapid.Int64Min(1).Draw(t, "ns")) })
	rapid.Check(t, func(t *rapid.T) {
		slot := newSlot(rapid.Uint64().Draw(t, "fingerprint"), "\x01"+rapid.String().Draw(t, "payload"), Lifetime{
			duration.Draw(t, "ttl"), rapid.Float64Range(0, 1).Draw(t, "refresh"), duration.Draw(t, "stale"), duration.Draw(t, "onError"),
		})
		if tags := rapid.SliceOf(rapid.String()).Draw(t, "tags"); len(tags) > 0 {
			slot.Tags, slot.TagVersion = tags, TagVersion{rapid.Uint64().Draw(t, "epoch"), rapid.Uint64().Draw(t, "count")}
		}
		require.True(t, now <= slot.RefreshAt && slot.RefreshAt <= slot.Expires && slot.Expires <= min(slot.ServeUntil, slot.StaleIfErrorUntil))
		require.Equal(t, *slot, parseEntry(storeSlot("", slot), slot.Fingerprint).Slot)
	})
}

// FuzzParse checks that any parsed entry can be leased, encoded and parsed again.
func FuzzParse(f *testing.F) {
	f.Add(storeSlot(storeSlot("", newSlot(2, "other", Lifetime{TTL: time.Hour})), newSlot(1, "current", Lifetime{TTL: time.Hour})))
	f.Add("L\x01vrevision\x00\x01\x00\x00\x00\x00\x00\x00\x00\x7f\x05\x00\x00\x00\x00\x00identity\x00\x04\x01\x01\x01\x01")
	f.Add("L\x01lrevision")
	f.Add("W\x01lrevision")
	f.Add("L\x01m01700000000000123")
	f.Fuzz(func(t *testing.T, raw string) {
		e := parseEntry(raw, 1)
		require.True(t, strings.HasPrefix(stripWaiterFlag(raw), e.VersionPrefix))
		leased := e.WithLease(now)
		raw, _ = leased.Encode(revision, now)
		reparsed := parseEntry(raw, 1)
		require.Equal(t, Leased, reparsed.LockAt(now))
		if reparsed.HasSlot {
			require.Equal(t, e.Slot.Payload, reparsed.Slot.Payload)
		}
	})
}
