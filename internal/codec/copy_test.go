package codec

import (
	"math/big"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// mutable has a field of each kind that references mutable memory.
type mutable struct {
	Bytes    []byte
	Strings  []string
	Rows     []row
	Pointer  *row
	Array    [1][]int
	Labels   map[string]string
	Lists    map[int][]int
	Any      any
	Big      *big.Int
	Retainer bufferRetainer
	Mixed    mixed
}

func newMutable() mutable {
	return mutable{
		Bytes: []byte("bytes"), Strings: []string{"a"}, Rows: []row{sampleRow()}, Pointer: new(sampleRow()),
		Array: [1][]int{{1}}, Labels: map[string]string{"a": "b"}, Lists: map[int][]int{1: {1}},
		Any: map[string]any{"a": []any{[]byte("b")}}, Big: big.NewInt(7),
		Retainer: bufferRetainer{[]byte("h")}, Mixed: mixed{Tags: []string{"t"}},
	}
}

func (m *mutable) mutateAll() {
	m.Bytes[0], m.Strings[0], m.Rows[0].Roles[0], m.Pointer.Roles[0] = '!', "!", "!", "!"
	m.Array[0][0], m.Labels["a"], m.Lists[1][0] = 0, "!", 0
	m.Any.(map[string]any)["a"].([]any)[0].([]byte)[0] = '!'
	m.Big.Bits()[0], m.Retainer.b[0], m.Mixed.Tags[0] = 1, '!', "!"
}

func TestCopiesShareNoMutableMemory(t *testing.T) {
	c, v := mustDefault[mutable](t), newMutable()
	payload := mustEncode(t, v)
	before := strings.Clone(payload)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for _, p := range []string{payload, ""} {
				if actual, err := c.Copy(&v, p); assert.NoError(t, err) {
					actual.mutateAll()
				}
			}
			if actual, err := c.Decode(payload); assert.NoError(t, err) {
				actual.mutateAll()
			}
		})
	}
	wg.Wait()
	assert.Equal(t, newMutable(), v)
	assert.Equal(t, before, payload)
}

func TestCopiedSlicesDoNotAliasOriginal(t *testing.T) {
	v := sampleRow()
	v.Roles = v.Roles[:2]
	for method, actual := range roundTrips(t, mustDefault[row](t), v) {
		actual.Roles[0] = "!"
		assert.Equal(t, 2, cap(actual.Roles), method)
	}
	assert.Equal(t, sampleRow().Roles, v.Roles[:3])

	payload := mustEncode(t, []byte("bytes"))
	actual, err := mustDefault[[]byte](t).Decode(payload)
	require.NoError(t, err)
	actual[0] = '!'
	assert.Equal(t, "bytes", payload[1:])
}

func TestForCopyReturnsRequiredPrefix(t *testing.T) {
	c, v := mustDefault[row](t), sampleRow()
	payload := mustEncode(t, v)
	var prefix string
	assert.Zero(t, testing.AllocsPerRun(10, func() { prefix = c.TrimForCopy(payload) }))
	assert.Equal(t, payload[:1], prefix)
	assert.NotSame(t, unsafe.StringData(payload), unsafe.StringData(prefix))
	actual, err := c.Copy(&v, prefix)
	require.NoError(t, err)
	assert.Equal(t, v, actual)

	assert.Empty(t, c.TrimForCopy(""))
	assert.Equal(t, "\x01value", newPassthroughCodec("v1").TrimForCopy("\x01value"))
}

func TestCopyWithoutPayloadPreservesCycles(t *testing.T) {
	parent := &tree{Name: "parent"}
	parent.Children = []*tree{{Parent: parent}, {Parent: parent}}
	actual, err := mustDefault[*tree](t).Copy(&parent, "")
	require.NoError(t, err)
	assert.NotSame(t, parent, actual)
	assert.Same(t, actual, actual.Children[1].Parent)

	nested := map[string]any{}
	nested["self"] = nested
	copied, err := mustDefault[map[string]any](t).Copy(&nested, "")
	require.NoError(t, err)
	copied["new"] = true
	assert.Equal(t, true, copied["self"].(map[string]any)["new"])
	assert.Nil(t, nested["new"])
}

func TestCopyWithoutPayloadHandlesUnregisteredDynamicTypes(t *testing.T) {
	c, original := mustDefault[any](t), sampleRow()
	actual, err := c.Copy(new(any(&original)), "")
	require.NoError(t, err)
	assert.Equal(t, &original, actual)
	actual.(*row).Roles[0] = "!"
	assert.Equal(t, sampleRow(), original)

	_, err = c.Copy(new(any(make(chan int))), "")
	require.ErrorContains(t, err, "chan int")
}

func TestCopyRejectsExcessiveDepth(t *testing.T) {
	var chain *tree
	for range maxDepth + 1 {
		chain = &tree{Parent: chain}
	}
	_, err := mustDefault[*tree](t).Copy(&chain, "")
	require.ErrorIs(t, err, errTooDeep)
}
