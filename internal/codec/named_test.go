package codec

import (
	"math"
	"math/big"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// decodeAs encodes v as From and decodes it as To, as two application versions would.
func decodeAs[To, From any](t *testing.T, v From) (To, error) {
	t.Helper()
	payload, err := mustDefault[From](t).EncodeNamed(nil, v)
	require.NoError(t, err)
	return mustDefault[To](t).DecodeNamed(payload)
}

func TestDecodeNamedAcceptsLosslessChanges(t *testing.T) {
	type oldItem struct{ SKU string }
	type newItem struct{ Note, SKU, A, B, C, D, E, F, G, H, I, J, K, L, M, N, O, P, Q, R, S, T, U, V, W string }
	type before struct {
		Wide   int32
		Narrow int64
		Sign   uint
		Ratio  float32
		Name   string
		Items  []oldItem
	}
	type after struct {
		Added  []int
		Items  []newItem
		Name   *string
		Ratio  float64
		Sign   int
		Narrow uint8
		Wide   int64
	}
	actual, err := decodeAs[after](t, before{-1, 255, 3, 0.5, "name", make([]oldItem, 50)})
	require.NoError(t, err)
	assert.Equal(t, after{nil, make([]newItem, 50), new("name"), 0.5, 3, 255, -1}, actual)
}

func TestDecodeNamedRejectsLossyChanges(t *testing.T) {
	type box[T any] struct{ Field T }
	type skipping struct {
		Field int `levee:"-"`
	}
	errorOf := func(_ any, err error) error { return err }
	for _, test := range []struct {
		err      error
		expected string
	}{
		{errorOf(decodeAs[struct{}](t, box[int]{})), `"Field" would be dropped`},
		{errorOf(decodeAs[skipping](t, box[int]{1})), `"Field" would be dropped`},
		{errorOf(decodeAs[map[int][]*struct{}](t, map[int][]*box[int]{1: {{1}}})), `"Field" would be dropped`},
		{errorOf(decodeAs[box[int8]](t, box[int]{128})), ".Field: cannot decode the stored number into int8"},
		{errorOf(decodeAs[uint16](t, uint(1<<16))), "cannot decode the stored number"},
		{errorOf(decodeAs[uint64](t, -1)), "cannot decode the stored number"},
		{errorOf(decodeAs[int64](t, uint64(math.MaxUint64))), "cannot decode the stored number"},
		{errorOf(decodeAs[float32](t, 0.1)), "cannot decode the stored number"},
		{errorOf(decodeAs[int](t, 1.5)), "cannot decode the stored float"},
		{errorOf(decodeAs[string](t, 1)), "cannot decode the stored int"},
		{errorOf(decodeAs[int, *int](t, nil)), "cannot decode the stored pointer"},
		{errorOf(decodeAs[[1]int](t, [2]int{})), "cannot decode the stored array"},
		{errorOf(decodeAs[[1]byte](t, [2]byte{})), "cannot decode the stored array"},
		{errorOf(decodeAs[bufferRetainer](t, *big.NewInt(1))), "a different marshaler type"},
	} {
		assert.ErrorContains(t, test.err, test.expected)
	}
}
