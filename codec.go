package levee

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/levee-cache/levee/internal/codec"
)

// A Codec encodes values as bytes and decodes them. It must be safe for concurrent use.
// It never receives a nil pointer.
type Codec[V any] interface {
	// Version identifies the encoding. Change it whenever old bytes would no longer
	// decode to the right value: processes with different versions do not read
	// each other's values.
	Version() string
	Encode(V) ([]byte, error)
	Decode([]byte) (V, error)
}

// CodecFunc returns a [Codec] that calls enc and dec, for values such as
// protobuf messages that the default cannot encode.
func CodecFunc[V any](version string, enc func(V) ([]byte, error), dec func([]byte) (V, error)) Codec[V] {
	return funcCodec[V]{version, enc, dec}
}

type funcCodec[V any] struct {
	version string
	enc     func(V) ([]byte, error)
	dec     func([]byte) (V, error)
}

func (c funcCodec[V]) Version() string               { return c.version }
func (c funcCodec[V]) Encode(v V) ([]byte, error)    { return c.enc(v) }
func (c funcCodec[V]) Decode(data []byte) (V, error) { return c.dec(data) }

func (c funcCodec[V]) validate() error {
	if c.version == "" || c.enc == nil || c.dec == nil {
		return errors.New(`CodecFunc needs a version, such as "v1", and both functions`)
	}
	return nil
}

// DefaultCodec returns the codec that a cache uses when Config.Codec is nil,
// adjusted for parts of V that it cannot store and that you cannot tag, such as
// generated code. The error from [New] shows the option that a type needs.
func DefaultCodec[V any](options ...CodecOption) Codec[V] {
	var list []codec.Option
	for _, o := range options {
		if o.err != nil {
			return defaultCodec[V]{err: o.err}
		}
		list = append(list, o.option)
	}
	compiled, err := codec.Default[V](list...)
	return defaultCodec[V]{compiled, err}
}

// A CodecOption adjusts [DefaultCodec]. [New] rejects one that matches nothing.
type CodecOption struct {
	option codec.Option
	err    error
}

// SkipField omits a field, as the tag `levee:"-"` does, so that it is zero
// in what the cache returns. A path passes through pointers, slices and maps, and
// has one of three forms:
//
//	"Billing.Note"       that one field of the value
//	"shop.Address.Note"  Note in every shop.Address
//	"*.config"           config in every struct
func SkipField(path string) CodecOption { return CodecOption{option: codec.Skip(path)} }

// TypeCodec stores every field and element of type T with c. A zero T is decoded
// as zero without a call to c.
func TypeCodec[T any](c Codec[T]) CodecOption {
	if codec.IsNil(c) {
		return CodecOption{err: errors.New("TypeCodec's codec must not be nil: pass one from CodecFunc")}
	}
	compiled, err := compileCodec(c)
	if err != nil {
		return CodecOption{err: fmt.Errorf("TypeCodec: %w", err)}
	}
	return CodecOption{option: codec.ForType(compiled)}
}

// A cache uses a defaultCodec's compiled codec directly. The methods are for a
// Codec that wraps it, for example to compress or encrypt.
type defaultCodec[V any] struct {
	compiled *codec.Codec[V]
	err      error
}

func (c defaultCodec[V]) Version() string {
	if c.err != nil {
		return "invalid"
	}
	return strconv.FormatUint(c.compiled.Fingerprint(), 16)
}

func (c defaultCodec[V]) Encode(v V) ([]byte, error) {
	if c.err != nil {
		return nil, c.err
	}
	payload, err := c.compiled.Encode(v)
	return []byte(payload), err
}

func (c defaultCodec[V]) Decode(data []byte) (v V, err error) {
	if c.err != nil {
		return v, c.err
	}
	return c.compiled.Decode(string(data))
}

func compileCodec[V any](configured Codec[V]) (*codec.Codec[V], error) {
	switch configured := configured.(type) {
	case nil:
		return codec.Default[V]()
	case defaultCodec[V]:
		return configured.compiled, configured.err
	case funcCodec[V]:
		if err := configured.validate(); err != nil {
			return nil, err
		}
	}
	if codec.IsNil(configured) {
		return nil, errors.New("must not be a nil pointer: set a codec, or leave the field unset")
	}
	return codec.Custom(configured.Version(), configured.Encode, configured.Decode), nil
}
