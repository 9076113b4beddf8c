package codec

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestDiffReturnsOnlyFieldPaths(t *testing.T) {
	c := mustDefault[mutable](t)
	changed := newMutable()
	assert.Nil(t, c.Diff(newMutable(), changed))
	changed.mutateAll()
	assert.Equal(t, []string{
		"Any[][]", "Array[][]", "Big", "Bytes", "Labels[]", "Lists[][]", "Mixed.Tags[]", "Pointer.Roles[]", "Retainer.b", "Rows[].Roles[]", "Strings[]",
	}, c.Diff(newMutable(), changed))

	assert.Equal(t, []string{"Labels"}, c.Diff(mutable{Labels: map[string]string{"a": ""}}, mutable{Labels: map[string]string{"b": ""}}))
	assert.Equal(t, []string{"Any", "Strings"}, c.Diff(mutable{Any: 1}, mutable{Any: int64(1), Strings: []string{}}))
	assert.Equal(t, []string{rootPath}, mustDefault[string](t).Diff("a", "b"))
	assert.Equal(t, []string{rootPath}, mustDefault[*row](t).Diff(nil, new(row)))
}

func TestDiffHasNoFalsePositives(t *testing.T) {
	type value struct {
		At      time.Time
		Ratio   float64
		ByRatio map[float64]int
		ByTime  map[time.Time]int
		Zero    *big.Int
		Mixed   mixed
		Tree    *tree
	}
	now := time.Now()
	newTestValue := func(instant time.Time, zero *big.Int, scratch string) value {
		cycle := &tree{}
		cycle.Children = []*tree{cycle, cycle}
		return value{instant, math.NaN(), map[float64]int{math.NaN(): 1}, map[time.Time]int{instant: 1}, zero, mixed{Scratch: scratch}, cycle}
	}
	assert.Nil(t, mustDefault[value](t).Diff(newTestValue(now, new(big.Int), "a"), newTestValue(now.UTC(), new(big.Int).Sub(big.NewInt(1), big.NewInt(1)), "b")))
}

func TestDiffIsBounded(t *testing.T) {
	var fields []reflect.StructField
	for i := range 2 * maxPaths {
		fields = append(fields, reflect.StructField{Name: fmt.Sprint("F", i), Type: reflect.TypeFor[bool]()})
	}
	a, b := reflect.New(reflect.StructOf(fields)), reflect.New(reflect.StructOf(fields))
	for _, field := range b.Elem().Fields() {
		field.SetBool(true)
	}
	assert.Len(t, mustDefault[any](t).Diff(a.Interface(), b.Interface()), maxPaths)
}

func TestDiffWithCustomCodec(t *testing.T) {
	var callCount int32
	c := Custom("v1", func(m *message) ([]byte, error) { return json.Marshal(m) }, func(b []byte) (*message, error) {
		callCount++
		m := &message{state: messageState{info: &messageInfo{Exporter: func() {}}}, sizeCache: callCount}
		return m, json.Unmarshal(b, m)
	})
	assert.Nil(t, c.Diff(&message{Seconds: 1, unknownFields: []byte("not stored")}, &message{Seconds: 1}))
	assert.Equal(t, []string{"Labels[]", "Seconds"}, c.Diff(&message{Labels: map[string]string{"k": "a"}}, &message{Seconds: 1, Labels: map[string]string{"k": "b"}}))
	assert.Equal(t, []string{rootPath}, c.Diff(nil, &message{}))
	assert.Equal(t, []string{rootPath}, newPassthroughCodec("v1").Diff([]byte("enc panics"), nil))
}
