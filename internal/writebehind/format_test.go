package writebehind

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/codec"
)

func newStringFormat[K comparable](t testing.TB, constructor func(*codec.Codec[string]) (*Format[K, string], error)) *Format[K, string] {
	f, err := constructor(codec.Custom("v1", func(s string) ([]byte, error) { return []byte(s), nil }, func(b []byte) (string, error) { return string(b), nil }))
	require.NoError(t, err)
	return f
}

type decodedChange[K comparable] struct {
	key     K
	value   string
	deleted bool
}

func decodeChange[K comparable](f *Format[K, string], change Change) (decoded decodedChange[K], err error) {
	decoded.key, decoded.value, decoded.deleted, err = f.Decode(change)
	return decoded, err
}

func mustEncode[K comparable](t *testing.T, f *Format[K, string], change decodedChange[K]) (body string) {
	t.Helper()
	var err error
	if change.deleted {
		body, err = f.EncodeDestroy(change.key)
	} else {
		body, err = f.EncodeSave(change.key, change.value)
	}
	require.NoError(t, err)
	return body
}

func assertGolden[K comparable](t *testing.T, f *Format[K, string], change decodedChange[K], expectedBody string) {
	t.Helper()
	assert.Equal(t, expectedBody, mustEncode(t, f, change))
	actual, err := decodeChange(f, Change{ID: "42", Body: expectedBody})
	require.NoError(t, err)
	assert.Equal(t, change, actual)
}

func TestGoldenBodies(t *testing.T) {
	assertGolden(t, newStringFormat[int](t, NewFormat), decodedChange[int]{key: 42, value: "Ada"}, "1si\x04\"v1\"Ada")
	assertGolden(t, newStringFormat[int](t, NewFormat), decodedChange[int]{key: 42, deleted: true}, "1di")
	assertGolden(t, newStringFormat[int](t, NewCustomIDFormat), decodedChange[int]{key: -7, value: "Ada"}, "1st\x02-7\x04\"v1\"Ada")

	floats := newStringFormat[float64](t, NewCustomIDFormat)
	key, err := floats.keyCodec.EncodeNamed(nil, 0.5) // package codec pins these bytes
	require.NoError(t, err)
	assertGolden(t, floats, decodedChange[float64]{key: 0.5, deleted: true}, "1de"+string(rune(len(key)))+key)
}

// Midnight in Tokyo is on the previous day in UTC, so a DATE column would match a different row.
func TestKeyPreservesTimeZone(t *testing.T) {
	midnight := time.Date(2025, 1, 2, 0, 0, 0, 0, time.FixedZone("JST", 9*3600))
	for _, f := range []*Format[time.Time, string]{newStringFormat[time.Time](t, NewFormat), newStringFormat[time.Time](t, NewCustomIDFormat)} {
		body, err := f.EncodeDestroy(midnight)
		require.NoError(t, err)
		actual, _, _, err := f.Decode(Change{ID: "2025-01-01T15:00:00Z", Body: body})
		require.NoError(t, err)
		assert.Equal(t, midnight, actual)
	}
}

func TestDecodeRejectsInvalidBodies(t *testing.T) {
	for _, body := range []string{"", "2di", "1xi", "1dx\x00", "1di.", "1dt\x09x", "1dt\x01x", "1de\x00", "1si", "1si\x04\"v2\"Ada"} {
		_, _, _, err := newStringFormat[int](t, NewFormat).Decode(Change{ID: "42", Body: body})
		assert.Error(t, err, "%q", body)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add("1 2 why", "1st\x02-7\x04\"v1\"Ada")
	f.Add("", "1dt\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01")
	format := newStringFormat[int](f, NewCustomIDFormat)
	f.Fuzz(func(t *testing.T, header, body string) {
		if change, err := decodeChange(format, parseChange("42", header, body)); err == nil {
			assertGolden(t, format, change, mustEncode(t, format, change))
		}
	})
}
