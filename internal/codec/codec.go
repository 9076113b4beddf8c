// Package codec converts keys to and from strings, and values to and from payloads.
// It also copies and compares them.
//
// [Default] compiles a type once into a tree of nodes, which drives encoding,
// decoding, copying and the fingerprint. A hit must equal the loaded value, and
// general-purpose codecs do not guarantee that: they drop the sign of -0, decode
// empty as nil, or lose a time's zone and the dynamic type of an interface.
package codec

import (
	"errors"
	"fmt"
	"reflect"
	"sync"
	"unsafe"

	"github.com/cespare/xxhash/v2"
)

// MaxSize is the maximum payload size in bytes.
const MaxSize = 8 << 20

// maxPooledSize is the maximum capacity of a buffer that is returned to the pool.
const maxPooledSize = 4 << 20

// maxDepth bounds recursion, which also terminates the traversal of a cyclic value.
const maxDepth = 10_000

// ErrTooLarge reports a value whose payload would exceed MaxSize.
var ErrTooLarge = errors.New("value is larger than 8 MiB when encoded")

var (
	errCorrupt = errors.New("payload is corrupt or in an unknown format")
	errTooDeep = fmt.Errorf("value is cyclic or nested more than %d levels deep", maxDepth)
)

// Codec encodes, decodes and copies values of type V. It is safe for concurrent use,
// and converts panics in user code to errors.
type Codec[V any] struct {
	fingerprint uint64
	custom      *customCodec[V] // when set, the fields below are unused

	root        *node
	refs        []field // every reference in V, if copyInPlace
	copyInPlace bool    // replacing refs is sufficient for a deep copy
	scratch     sync.Pool
}

// scratch is the pooled state of one call. The value is copied into it, so that the
// caller's variable does not escape to the heap.
type scratch[V any] struct {
	value V
	buf   []byte
}

// Default returns the codec for V, or an error that names an unsupported field.
func Default[V any](options ...Option) (*Codec[V], error) {
	root, err := compile(reflect.TypeFor[V](), options...)
	if err != nil {
		return nil, err
	}
	c := &Codec[V]{root: root, fingerprint: computeFingerprint(root)}
	c.refs, c.copyInPlace = listReferences(root, 0)
	c.scratch.New = func() any { return new(scratch[V]) }
	return c, nil
}

// Custom returns a codec that calls enc and dec. dec may retain or modify its argument.
func Custom[V any](version string, enc func(V) ([]byte, error), dec func([]byte) (V, error)) *Codec[V] {
	return &Codec[V]{
		fingerprint: xxhash.Sum64String("custom " + version),
		custom:      &customCodec[V]{version: version, enc: enc, dec: dec},
	}
}

// Fingerprint is a hash of the structure of V, or of a custom codec's version. It is
// stable across application versions.
func (c *Codec[V]) Fingerprint() uint64 { return c.fingerprint }

// IsShallowCopyable reports whether assignment copies a V completely.
func (c *Codec[V]) IsShallowCopyable() bool { return c.custom == nil && c.root.shallowCopyable }

// IsCustom reports whether the codec was created by Custom.
func (c *Codec[V]) IsCustom() bool { return c.custom != nil }

// TrimForCopy returns the prefix of payload that Copy needs, so that the rest can be
// freed. A custom codec copies by decoding, and needs the whole payload. The default
// codec needs only the header, which shows that Encode succeeded.
func (c *Codec[V]) TrimForCopy(payload string) string {
	if c.custom != nil || payload == "" {
		return payload
	}
	return string([]byte{payload[0]}) // payload[:1] would retain the whole payload
}

// Encode returns a non-empty payload that a codec with the same fingerprint can
// decode. Equal maps may produce different payloads.
func (c *Codec[V]) Encode(v V) (string, error) {
	switch {
	case c.custom != nil:
		return c.custom.encode(formatRaw, "", v)
	case c.root.kind == kindString:
		return addHeader(nil, formatRaw, *(*string)(unsafe.Pointer(&v)))
	case c.root.kind == kindBytes && *(*[]byte)(unsafe.Pointer(&v)) != nil:
		return addHeader(nil, formatRaw, unsafeString(*(*[]byte)(unsafe.Pointer(&v))))
	default:
		return c.encode(nil, formatCompact, v)
	}
}

// Decode is the inverse of Encode. Strings in the result may point into payload.
func (c *Codec[V]) Decode(payload string) (v V, err error) {
	parsed, err := parsePayload(payload)
	switch f := parsed.format; {
	case err != nil, payload == nilPayload && c.custom != nil:
	case f == formatCompact && c.custom == nil:
		err = c.decode(parsed, &v)
	case f != formatRaw:
		err = errCorrupt
	case c.custom != nil:
		return c.custom.decode(parsed.body)
	case c.root.kind == kindString:
		*(*string)(unsafe.Pointer(&v)) = parsed.body
	case c.root.kind == kindBytes:
		*(*[]byte)(unsafe.Pointer(&v)) = []byte(parsed.body)
	default:
		err = errCorrupt
	}
	return v, err
}

// EncodeNamed returns prefix followed by a payload that includes field names and
// kinds, so that other application versions can decode it.
func (c *Codec[V]) EncodeNamed(prefix []byte, v V) (string, error) {
	if c.custom == nil {
		return c.encode(prefix, formatNamed, v)
	}
	payload, err := c.custom.encodeVersioned(v)
	return string(prefix) + payload, err
}

// DecodeNamed is the inverse of EncodeNamed. Fields that the payload lacks are
// zero. It fails if anything in the payload would be dropped or altered.
func (c *Codec[V]) DecodeNamed(payload string) (v V, err error) {
	parsed, err := parsePayload(payload)
	switch f := parsed.format; {
	case err != nil, payload == nilPayload && c.custom != nil:
	case f == formatNamed && c.custom == nil:
		err = c.decode(parsed, &v)
	case f == formatVersioned && c.custom != nil:
		return c.custom.decodeVersioned(parsed.body)
	case f == formatNamed || f == formatVersioned:
		err = errors.New("payload was encoded with a different Config.Codec")
	default:
		err = errCorrupt
	}
	return v, err
}

// Copy returns a copy of *v that shares no mutable memory with it, and does not
// modify *v. payload is the result of Encode for *v, optionally passed through
// TrimForCopy, or "" if Encode failed or was not called. Only in that case may *v be
// cyclic or contain types that Encode rejects.
func (c *Codec[V]) Copy(v *V, payload string) (out V, err error) {
	if c.custom != nil {
		if payload == "" {
			return c.custom.copy(*v)
		}
		return c.Decode(payload)
	}
	cp := copier{mayBeCyclic: payload == ""}
	if c.copyInPlace {
		out = *v
		for i := 0; i < len(c.refs) && err == nil; i++ {
			r := &c.refs[i]
			err = cp.copyReference(r.node, unsafe.Add(unsafe.Pointer(&out), r.offset), unsafe.Add(unsafe.Pointer(v), r.offset))
		}
	} else {
		boxed := *v
		err = cp.deepCopy(c.root, unsafe.Pointer(&boxed))
		out = boxed
	}
	if err != nil {
		var zero V
		return zero, err
	}
	return out, nil
}

func (c *Codec[V]) encode(prefix []byte, f format, v V) (payload string, err error) {
	s := c.scratch.Get().(*scratch[V])
	defer c.releaseScratch(s, &err)
	s.value = v
	e := encoder{buf: s.buf[:0], named: f == formatNamed}
	e.writeValue(c.root, unsafe.Pointer(&s.value))
	s.buf = e.buf
	return e.buildPayload(prefix)
}

func (c *Codec[V]) decode(parsed parsedPayload, v *V) (err error) {
	s := c.scratch.Get().(*scratch[V])
	defer c.releaseScratch(s, &err)
	decodeInto(c.root, unsafe.Pointer(&s.value), parsed, 0)
	*v = s.value
	return nil
}

// releaseScratch must be deferred. It converts a panic to *err, and otherwise
// returns s to the pool.
func (c *Codec[V]) releaseScratch(s *scratch[V], err *error) {
	if r := recover(); r != nil {
		*err = panicToError(r)
	} else if cap(s.buf) <= maxPooledSize {
		var zero V
		s.value = zero
		c.scratch.Put(s)
	}
}
