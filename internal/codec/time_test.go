package codec

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func mustLoadLocation(t testing.TB, name string) *time.Location {
	t.Helper()
	loc, err := time.LoadLocation(name)
	require.NoError(t, err)
	return loc
}

func TestZonesRoundTrip(t *testing.T) {
	now := time.Now().Round(0)
	assertRoundTrip(t, time.Time{}, now, now.UTC(), time.Date(-4000, 1, 1, 0, 0, 0, 1, time.UTC), time.Date(300000, 1, 1, 0, 0, 0, 0, time.UTC))
	var all []time.Time
	for _, loc := range []*time.Location{
		mustLoadLocation(t, "Europe/Berlin"), time.Local, mustLoadLocation(t, "CET"), time.FixedZone("CET", 3600), time.UTC, mustLoadLocation(t, "Etc/GMT+5"),
		time.FixedZone("", 19800), time.FixedZone("UTC", 0), time.FixedZone("Europe/Berlin", 3600), time.FixedZone("irregular", -17762),
	} {
		for _, instant := range []time.Time{now, {}, time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)} {
			all = append(all, instant.In(loc))
			assertRoundTrip(t, instant.In(loc))
			assertRoundTrip[any](t, map[string]any{"at": instant.In(loc)})
		}
	}
	assertRoundTrip(t, all)
}

func TestAddDateAcrossDSTTransition(t *testing.T) {
	start := time.Date(2025, 3, 27, 9, 0, 0, 0, mustLoadLocation(t, "Europe/Berlin"))
	for method, actual := range roundTrips(t, mustDefault[time.Time](t), start) {
		assert.Equal(t, "09:00 CEST", actual.AddDate(0, 0, 7).Format("15:04 MST"), method)
	}
}

func TestUnavailableZonePreservesOffset(t *testing.T) {
	c, expected := mustDefault[time.Time](t), time.Date(2025, 7, 1, 9, 0, 0, 0, mustLoadLocation(t, "Europe/Berlin"))
	payload := mustEncode(t, expected)
	data, _ := Split(payload)
	for name, payload := range map[string]string{
		"unknown zone":    strings.Replace(payload, "Europe/Berlin", "Europe/Bremen", 1),
		"different rules": strings.Replace(payload, "Europe/Berlin", "Europe/London", 1),
		"no annotations":  data,
	} {
		actual, err := c.Decode(payload)
		require.NoError(t, err, name)
		assert.Equal(t, "2025-07-01T09:00:00+02:00", actual.Format(time.RFC3339), name)
	}
	otherLocal := withOffset(expected, encodeZigzag(1234)<<offsetBits|offsetLocal, zone{})
	assert.Equal(t, 1234, getUTCOffset(otherLocal))
}

func TestSplitDataEqualsOffsetOnlyPayload(t *testing.T) {
	instant := time.Date(2025, 7, 1, 9, 0, 0, 0, mustLoadLocation(t, "Europe/Berlin"))
	payload := mustEncode(t, []time.Time{instant, instant, instant})
	data, annotations := Split(payload)
	offsetOnly := instant.In(time.FixedZone("", 7200))
	assert.Equal(t, mustEncode(t, []time.Time{offsetOnly, offsetOnly, offsetOnly}), data)
	assert.Equal(t, 1, strings.Count(annotations, "Berlin"))
	assert.Equal(t, payload, Join(data, annotations))

	for _, unannotated := range []string{mustEncode(t, []time.Time{offsetOnly, instant.UTC(), instant.Local()}), mustEncode(t, "\x06\x01ab"), ""} {
		data, annotations = Split(unannotated)
		assert.Equal(t, [2]string{unannotated, ""}, [2]string{data, annotations})
		assert.Zero(t, testing.AllocsPerRun(10, func() { Join(Split(unannotated)) }))
	}
}

func TestInvalidAnnotationsAreRejected(t *testing.T) {
	c, data := mustDefault[time.Time](t), mustEncode(t, time.Unix(0, 0).In(time.FixedZone("", 60)))
	for _, annotations := range []string{"\x02\x00\x00\x00", "\x01\x01\x00\x00", "\x01\x00\x02\x00", "\x01\x00\x09\x00", "\x01\x00\x00\x05x"} {
		_, err := c.Decode(Join(data, annotations))
		assert.ErrorIs(t, err, errCorrupt, "%q", annotations)
	}
}
