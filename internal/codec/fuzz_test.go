package codec

import (
	"encoding/binary"
	"flag"
	"math"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// seedRapid makes runs deterministic, unless -rapid.seed is set.
func seedRapid(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		require.NoError(t, seed.Set("1"))
	}
}

func TestRandomValuesRoundTrip(t *testing.T) {
	seedRapid(t)
	type leaf struct {
		I8  int8
		I16 int16
		I32 int32
		I64 int64
		U32 uint32
		U64 uint64
		F32 float32
		F64 float64
		S   string
		B   []byte
	}
	type value struct {
		Leaves  []leaf
		Pointer **leaf
		Array   [2][]*string
		Map     map[[2]byte]map[int16]bool
	}
	c := mustDefault[value](t)
	rapid.Check(t, func(t *rapid.T) {
		v := rapid.Make[value]().Draw(t, "value")
		for method, actual := range roundTrips(t, c, v) {
			require.Equal(t, v, actual, method)
		}
	})
}

func TestTruncatedOrExtendedPayloadsAreRejected(t *testing.T) {
	c, payload := mustDefault[everyKind](t), mustEncode(t, sampleEveryKind())
	for i := range len(payload) {
		actual, err := c.Decode(payload[:i])
		require.Error(t, err)
		require.Zero(t, actual)
	}
	_, err := c.Decode(payload + "\x00")
	require.ErrorIs(t, err, errCorrupt)
	_, err = c.DecodeNamed(payload)
	require.ErrorIs(t, err, errCorrupt)
	_, err = mustDefault[bool](t).Decode(payload)
	require.ErrorIs(t, err, errCorrupt)
}

func buildPayload(numbers ...uint64) string {
	payload := []byte{byte(formatCompact)}
	for _, number := range numbers {
		payload = binary.AppendUvarint(payload, number)
	}
	return string(payload)
}

func TestCorruptLengthsHaveBoundedAllocation(t *testing.T) {
	type nestedSlice []nestedSlice
	nestedSlices, blocks, sets := mustDefault[nestedSlice](t), mustDefault[[][1 << 20]byte](t), mustDefault[map[int]int](t)
	payloads := []string{
		buildPayload(math.MaxUint64), buildPayload(1 << 30), buildPayload(append([]uint64{500}, make([]uint64, 498)...)...),
		buildPayload(slices.Repeat([]uint64{2000}, 2000)...),
		"\x02\x02\xff\xff\xff\xff\x07", "\x02\xff\xff",
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for _, payload := range payloads {
		_, err := nestedSlices.Decode(payload)
		require.Error(t, err)
		_, err = blocks.Decode(payload)
		require.Error(t, err)
		_, err = sets.Decode(payload)
		require.Error(t, err)
	}
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(8<<20))

	_, err := nestedSlices.Decode(buildPayload(append(slices.Repeat([]uint64{2}, maxDepth+1), 0)...))
	require.ErrorIs(t, err, errTooDeep)
}

// FuzzDecode checks that decoding never panics, and that every decoded value can be copied.
func FuzzDecode(f *testing.F) {
	type value struct {
		Kinds everyKind
		Tree  *tree
		When  time.Time
		Lossy lossy
	}
	c, custom := mustDefault[value](f), newPassthroughCodec("v1")
	seed := value{sampleEveryKind(), &tree{Children: []*tree{{Name: "leaf"}}}, time.Unix(1e9, 0).In(mustLoadLocation(f, "Europe/Berlin")), lossy{"n", []int{1}}}
	seed.Kinds.D = map[any]any{"a": []any{1, 2.5}}
	named, err := c.EncodeNamed(nil, seed)
	require.NoError(f, err)
	f.Add(mustEncode(f, seed))
	f.Add(named)
	f.Add("\x04\"v1\"bytes")
	f.Fuzz(func(t *testing.T, payload string) {
		for _, decode := range []func(string) (value, error){c.Decode, c.DecodeNamed} {
			v, err := decode(payload)
			if err != nil {
				require.NotContains(t, err.Error(), "panicked")
				require.Zero(t, v)
				continue
			}
			_, err = c.Copy(&v, "")
			require.NoError(t, err)
		}
		if b, err := custom.DecodeNamed(payload); err == nil && payload != nilPayload {
			require.Equal(t, "\x04\"v1\""+string(b), payload)
		}
	})
}
