package codec

import (
	"database/sql"
	"encoding/json"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestScalarsRoundTrip(t *testing.T) {
	assertRoundTrip(t, "", "text", "\xff\x00\xfe")
	assertRoundTrip(t, true, false)
	assertRoundTrip(t, 0, -1, math.MinInt, math.MaxInt)
	assertRoundTrip[int8](t, math.MinInt8, math.MaxInt8)
	assertRoundTrip[uint64](t, 0, math.MaxUint64)
	assertRoundTrip(t, time.Duration(-5), time.Hour)
	assertRoundTrip(t, struct{}{})
}

func TestFloatBitsArePreserved(t *testing.T) {
	for _, f := range []float64{math.NaN(), math.Copysign(0, -1), math.Inf(-1), math.SmallestNonzeroFloat64} {
		for method, actual := range roundTrips(t, mustDefault[float64](t), f) {
			assert.Equal(t, math.Float64bits(f), math.Float64bits(actual), method)
		}
		for method, actual := range roundTrips(t, mustDefault[float32](t), float32(f)) {
			assert.Equal(t, math.Float32bits(float32(f)), math.Float32bits(actual), method)
		}
	}
}

func TestNilEmptyAndZeroAreDistinct(t *testing.T) {
	assertRoundTrip(t, nil, []byte{}, []byte{0})
	assertRoundTrip(t, nil, [][]byte{}, [][]byte{nil, {}})
	assertRoundTrip(t, nil, []string{}, []string{""})
	assertRoundTrip(t, nil, []struct{}{}, make([]struct{}, 3))
	assertRoundTrip(t, nil, make([][0]int, 3))
	assertRoundTrip(t, nil, map[string]int{}, map[string]int{"": 0})
	assertRoundTrip(t, nil, map[string]string{}, map[string]string{"": ""})
	assertRoundTrip(t, nil, new(row), new(sampleRow()))
	assertRoundTrip(t, nil, new(time.Time))
	assertRoundTrip(t, nil, new([]int), new([]int{}))
	assertRoundTrip(t, nil, new(*int), new(new(0)))
	assertRoundTrip(t, nil, new(any))
}

func TestCommonTypesRoundTrip(t *testing.T) {
	instant := time.Date(2025, 1, 2, 3, 4, 5, 6, time.UTC)
	assertRoundTrip(t, row{}, sampleRow())
	assertRoundTrip(t, [16]byte{}, [16]byte{1, 15: 255})
	assertRoundTrip(t, map[[2]byte][2]byte{{1}: {2}, {3}: {4}, {5}: {6}})
	assertRoundTrip(t, map[time.Time]struct{}{instant: {}})
	assertRoundTrip(t, sql.NullString{}, sql.NullString{Valid: true})
	assertRoundTrip(t, sql.Null[time.Time]{}, sql.Null[time.Time]{V: instant, Valid: true})
	assertRoundTrip(t, nil, json.RawMessage(`{ "not": json`))
	assertRoundTrip(t, nil, net.ParseIP("192.0.2.1"), net.IP{192, 0, 2, 1})
	assertRoundTrip(t, netip.Addr{}, netip.MustParseAddr("fe80::1%eth0"), netip.MustParseAddr("192.0.2.1"))
	assertRoundTrip(t, map[netip.Prefix]netip.AddrPort{netip.MustParsePrefix("192.0.2.0/24"): netip.MustParseAddrPort("192.0.2.1:80")})
	assertRoundTrip(t, url.URL{}, url.URL{Scheme: "HTTPS", User: url.UserPassword("u", ""), Host: "a b", Path: "no slash"})
	assertRoundTrip(t, big.Int{}, *new(big.Int).Lsh(big.NewInt(-3), 200))
	assertRoundTrip(t, nil, big.NewRat(1, 3))
	assertRoundTrip(t, decimal{}, newDecimal(1999, -2))
	assertRoundTrip(t, numeric{}, numeric{big.NewInt(1999), -2, true})
	assertRoundTrip(t, date{}, date(instant))
	assertRoundTrip(t, model{ID: 1, CreatedAt: instant, DeletedAt: deletedAt{instant, true}})
	assertRoundTrip(t, tree{Children: []*tree{nil, {Name: "leaf"}}, Index: map[string]tree{"a": {Parent: &tree{}}}})
}

func TestOtherEncodingsDoNotOmitFields(t *testing.T) {
	type tagged struct {
		Hidden string `codec:"-" json:"-"`
		Empty  []int  `json:",omitempty"`
	}
	assertRoundTrip(t, tagged{"kept", []int{}})
	assertRoundTrip(t, account{"name", "password"})
	assertRoundTrip(t, mixed{Tags: []string{"right"}, secret: "s"}, mixed{secret: "s"})
}

func TestUnexportedFieldsRoundTrip(t *testing.T) {
	type jsonColumn[T any] struct{ data T }
	type token struct {
		Access string
		raw    any
		delta  time.Duration
	}
	type promoted struct {
		time.Time
		note string
	}
	assertRoundTrip(t, jsonColumn[map[string][]int]{}, jsonColumn[map[string][]int]{map[string][]int{"a": {1}}})
	assertRoundTrip(t, token{"a", map[string]any{"id": "x"}, 5}, token{raw: url.Values{"scope": {"repo"}}})
	assertRoundTrip(t, promoted{time.Unix(1, 0).UTC(), "note"})
	assertRoundTrip(t, map[jsonColumn[int]]*jsonColumn[*big.Int]{{1}: {big.NewInt(2)}})
}

func TestURLValuesInExportedInterfaceRoundTrip(t *testing.T) {
	type response struct{ Raw any }
	assertRoundTrip[any](t, url.Values{}, url.Values{"scope": {"repo"}})
	assertRoundTrip(t, response{url.Values{"scope": {"repo"}}})
}

func TestEmbeddingPreservesAllFields(t *testing.T) {
	type event struct {
		time.Time
		Name string
	}
	type price struct {
		decimal
		Currency string
	}
	type shadowing struct {
		model
		*row
		ID string
	}
	assertRoundTrip(t, event{time.Unix(1, 0).UTC(), "name"})
	assertRoundTrip(t, price{newDecimal(5, 0), "EUR"})
	assertRoundTrip(t, shadowing{}, shadowing{model{ID: 1}, &row{ID: 2}, "3"})
}

func TestInterfacesPreserveDynamicTypes(t *testing.T) {
	for _, n := range dynamicNodes {
		assertRoundTrip(t, reflect.Zero(n.typ).Interface())
	}
	assertRoundTrip[any](t, nil, 1, int64(1), 1.0, "1", []byte("1"), []string{"1"}, time.Unix(1, 0).UTC(), map[any]any{1: "a", "1": nil, nil: 2})
	assertRoundTrip(t, map[string]any{"a": []any{nil, true, map[string]any{"b": json.Number("1")}}, "c": []any{}})
}

func TestSkippedFieldsAreZeroed(t *testing.T) {
	type inner struct {
		N     int
		Cache int `levee:"-"`
	}
	type outer struct {
		Inner  inner
		List   []inner
		Mixed  mixed
		Notify func()      `levee:"-"`
		mu     *sync.Mutex `levee:"-"`
		_      int
	}
	v := outer{Inner: inner{1, 2}, List: []inner{{3, 4}}, Mixed: mixed{Scratch: "x", secret: "s"}, Notify: func() {}, mu: new(sync.Mutex)}
	for method, actual := range roundTrips(t, mustDefault[outer](t), v) {
		assert.Equal(t, outer{Inner: inner{N: 1}, List: []inner{{N: 3}}, Mixed: mixed{secret: "s"}}, actual, method)
	}
	assert.Equal(t, 4, v.List[0].Cache)
}

func TestEncodeRejectsUnsupportedValues(t *testing.T) {
	cycle := &tree{}
	cycle.Parent = cycle
	nested := map[string]any{}
	nested["self"] = nested

	_, err := mustDefault[*tree](t).Encode(cycle)
	require.ErrorContains(t, err, "cyclic")
	_, err = mustDefault[any](t).EncodeNamed(nil, nested)
	require.ErrorContains(t, err, "cyclic")
	_, err = mustDefault[[]any](t).Encode([]any{model{}})
	require.ErrorContains(t, err, "unsupported dynamic type codec.model")
	_, err = mustDefault[map[time.Time]int](t).Encode(map[time.Time]int{time.Now(): 1})
	require.ErrorIs(t, err, errTimeKey)
}

func TestSizeLimit(t *testing.T) {
	largest := strings.Repeat("x", MaxSize-1)
	actual, err := mustDefault[string](t).Decode(mustEncode(t, largest))
	require.NoError(t, err)
	assert.Len(t, actual, MaxSize-1)

	_, err = mustDefault[string](t).Encode(largest + "x")
	require.ErrorIs(t, err, ErrTooLarge)
	_, err = mustDefault[row](t).Encode(row{Bio: largest})
	require.ErrorIs(t, err, ErrTooLarge)

	// Without sharing, this tree has 2^60 leaves.
	doubling := &tree{Name: largest[:1024]}
	for range 60 {
		doubling = &tree{Children: []*tree{doubling, doubling}}
	}
	_, err = mustDefault[*tree](t).Encode(doubling)
	require.ErrorIs(t, err, ErrTooLarge)
}

func TestLargeCollectionsRoundTrip(t *testing.T) {
	assertRoundTrip(t, make([]int, 20_000))
	assertRoundTrip(t, strings.Split(strings.Repeat("ab", 10_000), ""))
}

func TestMarshalerFaultsReturnErrors(t *testing.T) {
	c := mustDefault[[]faulty](t)
	for fault, expected := range map[string]string{"marshal panics": "boom", "unmarshal panics": "boom", "marshal fails": "faulty", "unmarshal fails": "faulty"} {
		v := []faulty{{[]byte(fault)}}
		_, err := c.Encode(v)
		require.ErrorContains(t, err, expected, fault)
		actual, err := c.Copy(&v, "")
		require.ErrorContains(t, err, expected, fault)
		assert.Nil(t, actual)
	}
	_, err := c.Decode(strings.Replace(mustEncode(t, []faulty{{[]byte("unmarshal PANICS")}}), "PANICS", "panics", 1))
	require.ErrorContains(t, err, "boom")
	assertRoundTrip(t, []faulty{{[]byte("no fault")}})
}

func TestAllocations(t *testing.T) {
	if raceDetector {
		t.Skip("sync.Pool drops items under the race detector")
	}
	assert.Equal(t, [3]float64{1, 1, 1}, countAllocations(t, sampleRow()))
	assert.Equal(t, [3]float64{1, 2, 2}, countAllocations(t, new(sampleRow())))
	assert.Equal(t, [3]float64{1, 0, 0}, countAllocations(t, model{ID: 1}))
	assert.Equal(t, [3]float64{1, 0, 0}, countAllocations(t, "text"))
	assert.Equal(t, [3]float64{1, 1, 1}, countAllocations(t, []byte("text")))
}

// countAllocations returns the allocations of Encode, Decode and Copy.
func countAllocations[V any](t *testing.T, v V) [3]float64 {
	c, payload := mustDefault[V](t), mustEncode(t, v)
	return [3]float64{
		testing.AllocsPerRun(100, func() { _, _ = c.Encode(v) }),
		testing.AllocsPerRun(100, func() { _, _ = c.Decode(payload) }),
		testing.AllocsPerRun(100, func() { _, _ = c.Copy(&v, payload) }),
	}
}
