package codec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unsafe"
)

const separator = ":"

// A KeyFormat converts keys to and from strings. It is safe for concurrent use.
//
// Integers are decimal, bools are "true" or "false", byte arrays are lower-case hex,
// times are RFC 3339 in UTC, and a single string is unchanged. The parts of an array
// or struct are joined with ':', and within them ':' is escaped as "%3A" and '%' as
// "%25". Unequal keys of one type have the same string only if they differ solely in
// the representation of an instant.
type KeyFormat[K comparable] struct {
	parts keyParts
}

// NewKeyFormat returns the format for K, or an error that names an unsupported field.
func NewKeyFormat[K comparable]() (*KeyFormat[K], error) {
	list, err := listKeyParts(reflect.TypeFor[K]())
	if err != nil {
		return nil, err
	}
	return &KeyFormat[K]{parts: list}, nil
}

// IsExact reports whether keys are == if and only if their key strings are equal.
func (f *KeyFormat[K]) IsExact() bool {
	return !slices.ContainsFunc(f.parts, func(p keyPart) bool { return p.kind == kindTime })
}

// Paths returns the field path of each part of a key string, such as ".Owner.ID".
func (f *KeyFormat[K]) Paths() []string {
	paths := make([]string, len(f.parts))
	for i, p := range f.parts {
		paths[i] = p.path
	}
	return paths
}

// Append appends the key string of k to dst.
func (f *KeyFormat[K]) Append(dst []byte, k K) []byte {
	return f.parts.append(dst, unsafe.Pointer(&k))
}

// Parse is the inverse of Append, and returns times in UTC. It rejects any text that
// Append cannot produce.
func (f *KeyFormat[K]) Parse(text string) (K, error) {
	var k, zero K
	f.parts.parse(text, unsafe.Pointer(&k))
	// Reformatting detects invalid syntax, overflow, missing parts and non-canonical
	// forms such as "+07".
	if string(f.Append(make([]byte, 0, 64), k)) != text {
		return zero, fmt.Errorf("text is not a key of type %s", reflect.TypeFor[K]())
	}
	return k, nil
}

// keyParts lists the parts of one key type, in order.
type keyParts []keyPart

func listKeyParts(t reflect.Type) (keyParts, error) {
	list, err := appendParts(nil, t, 0, "")
	if err != nil {
		return nil, fmt.Errorf("key %s%w", t, err)
	}
	for i := range list {
		list[i].escaped = len(list) > 1
	}
	return list, nil
}

func (list keyParts) append(dst []byte, key unsafe.Pointer) []byte {
	for i := range list {
		if i > 0 {
			dst = append(dst, separator...)
		}
		dst = list[i].append(dst, key)
	}
	return dst
}

func (list keyParts) parse(text string, key unsafe.Pointer) {
	for i, s := range strings.SplitN(text, separator, len(list)) {
		list[i].parse(s, key)
	}
}

// appendParts flattens t, which is at offset within the key, and appends its parts.
func appendParts(parts []keyPart, t reflect.Type, offset uintptr, path string) ([]keyPart, error) {
	addPart := func(k kind, size uintptr) ([]keyPart, error) {
		return append(parts, keyPart{kind: k, path: path, offset: offset, size: size}), nil
	}
	var err error
	switch zero := reflect.Zero(t); {
	case zero.CanInt():
		return addPart(kindInt, t.Size())
	case zero.CanUint():
		return addPart(kindUint, t.Size())
	case t.Kind() == reflect.String:
		return addPart(kindString, 0)
	case t.Kind() == reflect.Bool:
		return addPart(kindBool, 0)
	case isTime(t):
		return addPart(kindTime, 0)
	case t.Kind() == reflect.Array && t.Elem().Kind() == reflect.Uint8:
		return addPart(kindByteArray, t.Size())
	case t.Kind() == reflect.Array:
		for i := 0; i < t.Len() && err == nil; i++ {
			parts, err = appendParts(parts, t.Elem(), offset+uintptr(i)*t.Elem().Size(), path+"[]")
		}
		return parts, err
	case t.Kind() == reflect.Struct:
		for i := 0; i < t.NumField() && err == nil; i++ {
			if f := t.Field(i); f.Name != "_" { // == ignores blank fields too
				parts, err = appendParts(parts, f.Type, offset+f.Offset, path+"."+f.Name)
			}
		}
		return parts, err
	default:
		return nil, fmt.Errorf("%s has type %s, but the default key format supports only strings, integers, bools and times: set Config.Key", path, t)
	}
}
