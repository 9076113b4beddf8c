package codec

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type (
	userID   int64
	dailyKey struct {
		User int
		Day  time.Time
	}
	composite struct {
		Tenant string
		id     int32
		Path   [2]string
		_      float64
		inner  struct {
			On   bool
			Port uint16
			Hash [2]byte
		}
	}
)

func mustKeys[K comparable](t testing.TB) *KeyFormat[K] {
	t.Helper()
	f, err := NewKeyFormat[K]()
	require.NoError(t, err)
	return f
}

func sampleComposite() composite {
	k := composite{Tenant: "a:b", id: -7, Path: [2]string{"", "{50%}"}}
	k.inner.On, k.inner.Port, k.inner.Hash = true, 443, [2]byte{0xab, 1}
	return k
}

// assertKeyString checks that k formats to text without allocating, and that text parses to k.
func assertKeyString[K comparable](t *testing.T, k K, text string) {
	t.Helper()
	f := mustKeys[K](t)
	assert.Equal(t, "prefix:"+text, string(f.Append([]byte("prefix:"), k)))
	actual, err := f.Parse(text)
	require.NoError(t, err)
	assert.Equal(t, k, actual)
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		var buf [64]byte
		f.Append(buf[:0], k)
	}))
}

func TestGoldenKeys(t *testing.T) {
	assertKeyString(t, userID(42), "42")
	assertKeyString(t, int64(math.MinInt64), "-9223372036854775808")
	assertKeyString(t, uint64(math.MaxUint64), "18446744073709551615")
	assertKeyString(t, int8(-128), "-128")
	assertKeyString(t, int16(-2), "-2")
	assertKeyString(t, uint8(255), "255")
	assertKeyString(t, uint32(math.MaxUint32), "4294967295")
	assertKeyString(t, false, "false")
	assertKeyString(t, "", "")
	assertKeyString(t, "a:b %3A{\xff}", "a:b %3A{\xff}")
	assertKeyString(t, struct{ Name string }{"a:b"}, "a:b")
	assertKeyString(t, struct{}{}, "")
	assertKeyString(t, [16]byte{0x12, 15: 0xef}, "120000000000000000000000000000ef")
	assertKeyString(t, [2]string{"a:", "b"}, "a%3A:b")
	assertKeyString(t, [2]string{"a", ":b"}, "a:%3Ab")
	assertKeyString(t, [2]string{"a%3A", "b"}, "a%253A:b")
	assertKeyString(t, time.Date(2024, 2, 29, 12, 30, 0, 500, time.UTC), "2024-02-29T12:30:00.0000005Z")
	assertKeyString(t, time.Time{}, "0001-01-01T00:00:00Z")
	assertKeyString(t, date(time.Date(-44, 3, 15, 0, 0, 0, 0, time.UTC)), "-0044-03-15T00:00:00Z")
	assertKeyString(t, dailyKey{7, time.Date(12000, 2, 29, 0, 0, 0, 0, time.UTC)}, "7:12000-02-29T00%3A00%3A00Z")
	assertKeyString(t, sampleComposite(), "a%3Ab:-7::{50%25}:true:443:ab01")
}

func TestEqualInstantsHaveSameKeyString(t *testing.T) {
	f, now := mustKeys[dailyKey](t), time.Now()
	text := string(f.Append(nil, dailyKey{1, now}))
	assert.Equal(t, text, string(f.Append(nil, dailyKey{1, now.In(mustLoadLocation(t, "Asia/Tokyo"))})))
	assert.NotEqual(t, text, string(f.Append(nil, dailyKey{1, now.Add(1)})))
	assert.False(t, f.IsExact())
	assert.True(t, mustKeys[composite](t).IsExact())
	for _, other := range []string{"", "T", "2023-02-29T00:00:00Z", "2024-01-01T01:00:00+01:00", "2024-01-01T00:00:00.0Z", "24-01-01T00:00:00Z"} {
		_, err := mustKeys[time.Time](t).Parse(other)
		assert.Error(t, err, other)
	}
}

func defaultKeysError[K comparable]() error {
	_, err := NewKeyFormat[K]()
	return err
}

func TestDefaultKeysErrorNamesUnsupportedField(t *testing.T) {
	type point struct {
		At   [2]float64
		Name string
	}
	for expected, err := range map[string]error{
		"codec.point.At[] has type float64": defaultKeysError[point](),
		"has type *int":                     defaultKeysError[*int](),
		"has type interface {}":             defaultKeysError[any](),
	} {
		assert.ErrorContains(t, err, expected)
		assert.ErrorContains(t, err, "Config.Key")
	}
}

func TestParseRejectsNonCanonicalKeys(t *testing.T) {
	f := mustKeys[struct {
		N    int8
		Hash [1]byte
		On   bool
		S    string
	}](t)
	_, err := f.Parse("1:ab:true:s")
	require.NoError(t, err)
	for _, text := range []string{
		"", "1:ab:true", "1:ab:true:s:s", "+1:ab:true:s", "01:ab:true:s", "128:ab:true:s", "x:ab:true:s",
		"1:AB:true:s", "1:abcd:true:s", "1::true:s", "1:ab:1:s", "1:ab:true:%", "1:ab:true:%3a",
	} {
		actual, err := f.Parse(text)
		require.Error(t, err, text)
		assert.Zero(t, actual)
	}
}

func FuzzParse(f *testing.F) {
	composites, pairs := mustKeys[composite](f), mustKeys[[2]string](f)
	f.Add(string(composites.Append(nil, sampleComposite())), "%:")
	days := mustKeys[dailyKey](f)
	f.Add("7:2024-02-29T00%3A00%3A00.5Z", "")
	f.Fuzz(func(t *testing.T, a, b string) {
		if k, err := days.Parse(a); err == nil {
			require.Equal(t, a, string(days.Append(nil, k)))
		}
		if k, err := composites.Parse(a); err == nil {
			require.Equal(t, a, string(composites.Append(nil, k)))
		}
		pair, err := pairs.Parse(string(pairs.Append(nil, [2]string{a, b})))
		require.NoError(t, err)
		require.Equal(t, [2]string{a, b}, pair)
	})
}

func benchmarkKeys[K comparable](k K) func(*testing.B) {
	return func(b *testing.B) {
		f, buf := mustKeys[K](b), make([]byte, 0, 64)
		b.ReportAllocs()
		for b.Loop() {
			f.Append(buf, k)
		}
	}
}

func BenchmarkAppend(b *testing.B) {
	b.Run("int64", benchmarkKeys(int64(1234567)))
	b.Run("string", benchmarkKeys("user@example.com"))
	b.Run("uuid", benchmarkKeys([16]byte{1}))
	b.Run("composite", benchmarkKeys(sampleComposite()))
}
