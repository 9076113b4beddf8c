package codec

import (
	"encoding"
	"encoding/gob"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"unsafe"
)

// A marshaler is a type's pair of marshaling methods, or the codec that an Option
// assigns to the type.
type marshaler struct {
	name       string
	fromOption bool
	enc, dec   reflect.Type
	marshal    func(ptr any) ([]byte, error)
	unmarshal  func(ptr any, data []byte) error
}

// marshalers are in order of preference. Text is last, because big.Float's
// MarshalText drops the precision.
var marshalers = []*marshaler{
	newMarshaler("binary", encoding.BinaryMarshaler.MarshalBinary, encoding.BinaryUnmarshaler.UnmarshalBinary),
	newMarshaler("gob", gob.GobEncoder.GobEncode, gob.GobDecoder.GobDecode),
	newMarshaler("text", encoding.TextMarshaler.MarshalText, encoding.TextUnmarshaler.UnmarshalText),
}

func newMarshaler[E, D any](name string, enc func(E) ([]byte, error), dec func(D, []byte) error) *marshaler {
	return &marshaler{
		name:      name,
		enc:       reflect.TypeFor[E](),
		dec:       reflect.TypeFor[D](),
		marshal:   func(ptr any) ([]byte, error) { return enc(ptr.(E)) },
		unmarshal: func(ptr any, data []byte) error { return dec(ptr.(D), data) },
	}
}

func findMarshaler(t reflect.Type) *marshaler {
	for _, m := range marshalers {
		if declaresMethods(t, m.enc) && declaresMethods(t, m.dec) {
			return m
		}
	}
	return nil
}

// declaresMethods reports whether *t implements methods and no embedded field does.
// A promoted method does not encode the other fields of t, and reflection cannot
// distinguish it from a method that overrides it.
func declaresMethods(t, methods reflect.Type) bool {
	if t.Kind() == reflect.Struct {
		for f := range t.Fields() {
			if f.Anonymous && (f.Type.Implements(methods) || reflect.PointerTo(f.Type).Implements(methods)) {
				return false
			}
		}
	}
	return reflect.PointerTo(t).Implements(methods)
}

// isImmutable reports whether t, including its unexported fields, references no mutable memory.
func isImmutable(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Struct:
		if t == timeType || t == reflect.TypeFor[netip.Addr]() {
			return true
		}
		for f := range t.Fields() {
			if !isImmutable(f.Type) {
				return false
			}
		}
		return true
	case reflect.Array:
		return isImmutable(t.Elem())
	default:
		return t.Kind() <= reflect.Complex128 || t.Kind() == reflect.String
	}
}

// hasLosslessMarshaler reports whether t's marshaling methods are known to be lossless.
func hasLosslessMarshaler(t reflect.Type) bool {
	return t.PkgPath() == "math/big" || t.PkgPath() == "net/netip"
}

// marshalerID identifies the type and marshaler that can decode n's bytes. It is
// stored in named payloads and hashed into fingerprints.
func (n *node) marshalerID() string { return n.typ.String() + " as " + n.marshaler.name }

// A roundTripResult is the result of marshaling and then unmarshaling a value.
type roundTripResult struct {
	data       string
	decoded    reflect.Value // the value unmarshaled from data
	lostFields []field       // the marshalerFields in which decoded differs from the original
}

// roundTrip marshals and unmarshals the value at p. This prevents caching a value
// that cannot be decoded, and detects the fields that its methods lose: a
// MarshalBinary that calls json.Marshal drops every unexported field.
func (n *node) roundTrip(p unsafe.Pointer) (result roundTripResult, err error) {
	defer recoverError(&err)
	b, err := n.marshaler.marshal(reflect.NewAt(n.typ, p).Interface())
	if err != nil {
		return result, fmt.Errorf("marshal %s: %w", n.typ, err)
	}
	decoded, ptr := n.newValue()
	result = roundTripResult{data: string(b), decoded: decoded}
	if err := n.unmarshal(ptr, result.data); err != nil {
		return result, err
	}
	for _, f := range n.marshalerFields {
		d := differ{exact: true}
		if d.equal(f.node, f.valueIn(p), f.valueIn(ptr)) {
			continue
		}
		if f.node == nil {
			return result, newLostFieldError(n, f)
		}
		result.lostFields = append(result.lostFields, f)
	}
	return result, nil
}

// withOnlyFields returns a struct node of n's type that encodes only the supported
// elements of fields.
func (n *node) withOnlyFields(fields []field) *node {
	fields = slices.DeleteFunc(slices.Clone(fields), func(f field) bool { return f.node == nil })
	return &node{typ: n.typ, kind: kindStruct, marshaler: n.marshaler, fields: fields}
}

func (n *node) unmarshal(p unsafe.Pointer, data string) error {
	if err := n.marshaler.unmarshal(reflect.NewAt(n.typ, p).Interface(), []byte(data)); err != nil {
		return fmt.Errorf("unmarshal %s: %w", n.typ, err)
	}
	return nil
}
