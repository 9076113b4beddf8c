package codec

import (
	"fmt"
	"math/big"
	"net/netip"
	"reflect"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var (
	keyLeaves = []reflect.Type{
		reflect.TypeFor[bool](), reflect.TypeFor[int8](), reflect.TypeFor[int16](), reflect.TypeFor[int64](),
		reflect.TypeFor[uint8](), reflect.TypeFor[uint32](), reflect.TypeFor[string](), reflect.TypeFor[struct{}](),
	}
	valueLeaves = append([]reflect.Type{
		timeType, reflect.TypeFor[date](), reflect.TypeFor[float32](), reflect.TypeFor[float64](), reflect.TypeFor[any](),
		reflect.TypeFor[*big.Int](), reflect.TypeFor[netip.Addr](), reflect.TypeFor[lossy](), reflect.TypeFor[viaJSON[time.Time]](),
	}, keyLeaves...)

	keyShapes   = []string{"struct", "struct", "leaf", "array"}
	valueShapes = []string{"struct", "struct", "leaf", "array", "pointer", "slice", "map"}
)

// drawType generates a type of at most depth levels from leaves and shapes.
func drawType(t *rapid.T, leaves []reflect.Type, shapes []string, depth int) reflect.Type {
	drawInner := func() reflect.Type { return drawType(t, leaves, shapes, depth-1) }
	switch shape := rapid.SampledFrom(shapes).Draw(t, "shape"); {
	case depth == 0 || shape == "leaf":
		return rapid.SampledFrom(leaves).Draw(t, "leaf")
	case shape == "array":
		return reflect.ArrayOf(rapid.IntRange(0, 2).Draw(t, "length"), drawInner())
	case shape == "pointer":
		return reflect.PointerTo(drawInner())
	case shape == "slice":
		return reflect.SliceOf(drawInner())
	case shape == "map":
		return reflect.MapOf(drawType(t, keyLeaves, keyShapes, 1), drawInner())
	}
	fields := make([]reflect.StructField, rapid.IntRange(1, 4).Draw(t, "fields"))
	for i := range fields {
		fields[i] = reflect.StructField{Name: fmt.Sprint("F", i), Type: drawInner()}
		if rapid.Bool().Draw(t, "unexported") {
			fields[i].Name, fields[i].PkgPath = fmt.Sprint("f", i), "example.com/shop"
		}
	}
	return reflect.StructOf(fields)
}

// A valueGenerator generates random values of any type from drawType.
type valueGenerator struct {
	t     *rapid.T
	zones []*time.Location
}

func newValueGenerator(t *testing.T) valueGenerator {
	seedRapid(t)
	return valueGenerator{zones: []*time.Location{
		time.UTC, time.Local, mustLoadLocation(t, "Europe/Berlin"), mustLoadLocation(t, "Australia/Lord_Howe"), time.FixedZone("", 60), time.FixedZone("CET", 3600),
	}}
}

func (d valueGenerator) drawValue(typ reflect.Type) reflect.Value {
	v := reflect.New(typ).Elem()
	d.fillValue(v)
	return v
}

func (d valueGenerator) drawTime() time.Time {
	instant := time.Unix(rapid.Int64Range(-1e12, 1e12).Draw(d.t, "seconds"), rapid.Int64Range(0, 1e9-1).Draw(d.t, "nanoseconds"))
	return instant.In(rapid.SampledFrom(d.zones).Draw(d.t, "zone"))
}

func (d valueGenerator) fillValue(v reflect.Value) {
	t, typ := d.t, v.Type()
	set := func(x any) { v.Set(reflect.ValueOf(x).Convert(typ)) }
	switch {
	case isTime(typ):
		set(d.drawTime())
	case typ == reflect.TypeFor[*big.Int]():
		set(big.NewInt(rapid.Int64().Draw(t, "big") | 1))
	case typ == reflect.TypeFor[netip.Addr]():
		set(netip.AddrFrom4(rapid.Make[[4]byte]().Draw(t, "address")))
	case v.CanInt() || v.CanUint():
		set(rapid.Int64().Draw(t, "integer"))
	case v.CanFloat():
		set(rapid.Float64().Draw(t, "float"))
	case v.Kind() == reflect.Bool:
		set(rapid.Bool().Draw(t, "bool"))
	case v.Kind() == reflect.String:
		set(string(rapid.SliceOfN(rapid.SampledFrom([]byte(":%3A25\x00\xff")), 0, 4).Draw(t, "text")))
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			d.fillValue(makeSettable(field))
		}
	case v.Kind() == reflect.Array:
		for i := range v.Len() {
			d.fillValue(v.Index(i))
		}
	default:
		if length := rapid.IntRange(-1, 2).Draw(t, "length, or nil"); length >= 0 {
			d.fillReference(v, length)
		}
	}
}

func (d valueGenerator) fillReference(v reflect.Value, length int) {
	switch typ := v.Type(); v.Kind() {
	case reflect.Pointer:
		v.Set(d.drawValue(typ.Elem()).Addr())
	case reflect.Slice:
		v.Set(d.drawValue(reflect.ArrayOf(length, typ.Elem())).Slice(0, length))
	case reflect.Map:
		v.Set(reflect.MakeMap(typ))
		for range length {
			v.SetMapIndex(d.drawValue(typ.Key()), d.drawValue(typ.Elem()))
		}
	default:
		v.Set(reflect.ValueOf([]any{length, d.drawTime()}))
	}
}

// A generated type cannot be a type argument, so this test calls encoder, decoder
// and copier directly.
func TestGeneratedTypesRoundTrip(t *testing.T) {
	d := newValueGenerator(t)
	rapid.Check(t, func(t *rapid.T) {
		d.t = t
		typ := drawType(t, valueLeaves, valueShapes, 4)
		n, err := compile(typ)
		require.NoError(t, err)
		expected := d.drawValue(typ)
		assertEqual := func(actual reflect.Value, method string) {
			require.True(t, reflect.DeepEqual(expected.Interface(), actual.Interface()), "%s of %s", method, typ)
			require.True(t, (&differ{exact: true}).equal(n, expected, actual), "%s of %s", method, typ)
		}
		for _, named := range []bool{false, true} {
			e := encoder{named: named}
			e.writeValue(n, expected.Addr().UnsafePointer())
			payload, err := e.buildPayload(nil)
			require.NoError(t, err)
			parsed, err := parsePayload(Join(Split(payload)))
			require.NoError(t, err)
			actual, ptr := n.newValue()
			decodeInto(n, ptr, parsed, 0)
			assertEqual(actual, "decoding")

			parsed.annotations = "" // a payload stored by the first release has no annotations
			_, ptr = n.newValue()
			decodeInto(n, ptr, parsed, 0)

			copied := copyAddressable(expected)
			require.NoError(t, (&copier{mayBeCyclic: named}).deepCopy(n, copied.Addr().UnsafePointer()))
			assertEqual(copied, "a copy")
			zeroReachable(copied)
			assertEqual(actual, "decoding, after the copy was mutated,")
		}
	})
}

// zeroReachable zeroes all memory reachable from v, innermost first.
func zeroReachable(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		for f, field := range v.Fields() {
			if !hasProcessLocalState(f.PkgPath) {
				zeroReachable(makeSettable(field))
			}
		}
	case reflect.Array, reflect.Slice:
		for i := range v.Len() {
			zeroReachable(v.Index(i))
		}
	case reflect.Map:
		for _, elem := range v.Seq2() {
			zeroReachable(copyAddressable(elem))
		}
		v.Clear()
	case reflect.Pointer:
		if !v.IsNil() {
			zeroReachable(v.Elem())
		}
	case reflect.Interface:
		if !v.IsNil() {
			zeroReachable(copyAddressable(v.Elem()))
		}
	default:
	}
	v.SetZero()
}

// If every key is parsed back from its key string, distinct keys have distinct strings.
func TestGeneratedKeysRoundTrip(t *testing.T) {
	d := newValueGenerator(t)
	rapid.Check(t, func(t *rapid.T) {
		d.t = t
		typ := drawType(t, append([]reflect.Type{timeType}, keyLeaves...), keyShapes, 3)
		parts, err := listKeyParts(typ)
		require.NoError(t, err)
		expected, actual := d.drawValue(typ), reflect.New(typ).Elem()
		formatKey := func(key unsafe.Pointer) string { return string(parts.append(nil, key)) }
		parts.parse(formatKey(expected.Addr().UnsafePointer()), actual.Addr().UnsafePointer())
		require.True(t, new(differ).equal(nil, expected, actual), "%s", typ)
		require.Equal(t, formatKey(expected.Addr().UnsafePointer()), formatKey(actual.Addr().UnsafePointer()))
	})
}
