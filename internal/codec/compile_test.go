package codec

import (
	"container/list"
	"math/big"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unique"

	"github.com/stretchr/testify/assert"
)

func defaultError[V any](options ...Option) error {
	_, err := Default[V](options...)
	return err
}

//nolint:unused // the fields are accessed by reflection
func TestDefaultErrorNamesUnsupportedField(t *testing.T) {
	type item struct{ price func() }
	type order struct{ Items []*item }
	type wrapper[T any] struct{ Field T }
	type handle struct{ fd uintptr }
	for expected, err := range map[string]error{
		"codec.order.Items[].price has type func()": defaultError[order](),
		".Field has type func()":                    defaultError[wrapper[func()]](),
		".Field[] has type chan int":                defaultError[wrapper[map[string]chan int]](),
		".Field has type complex128":                defaultError[wrapper[complex128]](),
		".Field has the interface type error":       defaultError[wrapper[error]](),
		".Field has keys of type *int":              defaultError[wrapper[map[*int]int]](),
		".Field.fd is an unexported uintptr":        defaultError[wrapper[handle]](),
		".Field has type sync.Mutex":                defaultError[wrapper[sync.Mutex]](),
		".Field has type atomic.Int64":              defaultError[wrapper[atomic.Int64]](),
		".Field has type time.Location":             defaultError[wrapper[*time.Location]](),
		".Field has type list.List":                 defaultError[wrapper[*list.List]](),
		".Field has type unique.Handle[string]":     defaultError[wrapper[unique.Handle[string]]](),
	} {
		assert.ErrorContains(t, err, expected)
		assert.ErrorContains(t, err, "`levee:\"-\"`")
		assert.ErrorContains(t, err, "levee.SkipField")
	}
	assert.EqualError(t, defaultError[func()](), "value func() has type func(), so it cannot be cached: set Config.Codec with levee.CodecFunc")
}

// ORM entities all reference each other, so the number of paths among them is exponential.
func TestDenselyLinkedTypesCompile(t *testing.T) {
	assert.ErrorContains(t, defaultError[linked[[0]int]](), "func()")
	assert.NoError(t, defaultError[linked[[0]int]](Skip("*.Hook")))
}

type linked[T any] struct {
	L0           *linked[[0]int]
	L1           *linked[[1]int]
	L2           *linked[[2]int]
	L3           *linked[[3]int]
	L4           *linked[[4]int]
	L5           *linked[[5]int]
	L6           *linked[[6]int]
	L7           *linked[[7]int]
	L8           *linked[[8]int]
	L9           *linked[[9]int]
	L10          *linked[[10]int]
	L11          *linked[[11]int]
	Hook         func()
	typeArgument T //nolint:unused // accessed by reflection
}

// withMarshaler has marshaling methods, so it may contain an unsupportedStruct.
// Other types may not.
type (
	withMarshaler     struct{ Unsupported unsupportedStruct }
	unsupportedStruct struct {
		Link *link
		Run  func()
	}
	link struct{ Unsupported *unsupportedStruct }
)

func (withMarshaler) MarshalText() ([]byte, error) { return nil, nil }
func (*withMarshaler) UnmarshalText([]byte) error  { return nil }

func TestUnsupportedTypeIsAllowedOnlyInsideMarshaler(t *testing.T) {
	type both struct {
		Marshaler withMarshaler
		Link      link
	}
	assert.NoError(t, defaultError[withMarshaler]())
	assert.ErrorContains(t, defaultError[both](), "both.Link.Unsupported.Run has type func()")
}

func TestIsShallowCopyable(t *testing.T) {
	type skipping struct {
		N int `levee:"-"`
	}
	assert.True(t, mustDefault[string](t).IsShallowCopyable())
	assert.True(t, mustDefault[[2]model](t).IsShallowCopyable())
	assert.True(t, mustDefault[netip.Prefix](t).IsShallowCopyable())
	assert.False(t, mustDefault[row](t).IsShallowCopyable())
	assert.False(t, mustDefault[*int](t).IsShallowCopyable())
	assert.False(t, mustDefault[any](t).IsShallowCopyable())
	assert.False(t, mustDefault[big.Int](t).IsShallowCopyable())
	assert.False(t, mustDefault[skipping](t).IsShallowCopyable())
	assert.False(t, mustDefault[row](t).IsCustom())
}

func TestFingerprintDependsOnStructure(t *testing.T) {
	type base struct{ A, B int64 }
	type renamed struct {
		A int64 `json:"a"`
		B int64
		C func() `levee:"-"`
	}
	assert.Equal(t, mustDefault[base](t).Fingerprint(), mustDefault[renamed](t).Fingerprint())

	distinct := map[uint64]int{}
	for i, c := range []interface{ Fingerprint() uint64 }{
		mustDefault[base](t), mustDefault[*base](t), mustDefault[[]base](t), mustDefault[[1]base](t), mustDefault[[2]base](t),
		mustDefault[map[string]base](t), mustDefault[map[int]base](t),
		mustDefault[struct{ B, A int64 }](t), mustDefault[struct{ A, C int64 }](t), mustDefault[struct{ A, B, C int64 }](t),
		mustDefault[struct{ A, B int32 }](t), mustDefault[struct{ A, B uint64 }](t), mustDefault[struct{ A, B time.Duration }](t),
		mustDefault[string](t), mustDefault[[]byte](t), mustDefault[any](t), mustDefault[tree](t), mustDefault[decimal](t), mustDefault[big.Int](t),
		Custom[base]("1", nil, nil), Custom[base]("2", nil, nil),
	} {
		assert.NotContains(t, distinct, c.Fingerprint(), "codec %d", i)
		distinct[c.Fingerprint()] = i
	}
}
