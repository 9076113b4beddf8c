package codec

import (
	"cmp"
	"fmt"
	"reflect"
)

// An unsupportedTypeError describes why a type cannot be encoded. It accumulates the
// field path and the suggested options as it propagates from the unsupported type to
// the root.
type unsupportedTypeError struct {
	reason string
	path   string

	skipOwner reflect.Type // the named struct at which skipPath starts, once found
	skipPath  string       // the field to suggest for SkipField
	codecFor  reflect.Type // the type to suggest for TypeCodec
}

func newUnsupportedTypeError(t reflect.Type, format string, args ...any) *unsupportedTypeError {
	return &unsupportedTypeError{reason: fmt.Sprintf(format, args...), codecFor: t}
}

func (r *unsupportedTypeError) prependPath(segment string) *unsupportedTypeError {
	r.path = segment + r.path
	return r
}

// wrapInField suggests skipping the innermost field, unless that field is within the
// unexported state of an enclosing struct, such as an ORM's connection.
func (r *unsupportedTypeError) wrapInField(owner reflect.Type, f reflect.StructField) *unsupportedTypeError {
	private := !f.IsExported() && !hasExportedData(indirect(f.Type))
	if private {
		r.skipOwner, r.skipPath, r.codecFor = nil, "", owner
	}
	if indirect(f.Type) == r.codecFor {
		r.codecFor = f.Type
	}
	if r.skipOwner == nil {
		r.skipPath = "." + f.Name + r.skipPath
		if owner.Name() != "" {
			r.skipOwner = owner
		}
	}
	return r.prependPath("." + f.Name)
}

func hasExportedData(t reflect.Type) bool {
	if t.Kind() != reflect.Struct {
		return true
	}
	for f := range t.Fields() {
		if f.IsExported() && f.Type.Size() > 0 {
			return true
		}
	}
	return false
}

// toError returns the error for the value type root, including the options that fix it.
func (r *unsupportedTypeError) toError(root reflect.Type) error {
	suggestion := "set Config.Codec with levee.CodecFunc"
	if r.skipPath != "" {
		path := r.skipPath[1:]
		if r.skipOwner != nil {
			path = typeName(r.skipOwner) + r.skipPath
		}
		suggestion = fmt.Sprintf("exclude the field with the tag `levee:\"-\"` or with Codec: levee.DefaultCodec[%s](levee.SkipField(%q))", root, path)
	}
	if indirect(r.codecFor) != indirect(root) {
		suggestion += fmt.Sprintf(", or set a codec for its type with Codec: levee.DefaultCodec[%s](levee.TypeCodec[%s](levee.CodecFunc(\"v1\", encode, decode)))", root, r.codecFor)
	} else if r.skipPath != "" {
		suggestion += ", or encode the whole value with levee.CodecFunc"
	}
	return fmt.Errorf("value %s%s %s, so it cannot be cached: %s", root, r.path, r.reason, suggestion)
}

// newLostFieldError returns the error for a field that n's marshaling methods lose
// and that cannot be stored in an annotation.
func newLostFieldError(n *node, f field) error {
	suggestion := fmt.Sprintf("levee.TypeCodec[%s]", n.typ)
	if f.name != "" {
		suggestion = fmt.Sprintf("levee.SkipField(%q) or %s", typeName(n.typ)+"."+f.name, suggestion)
	}
	return fmt.Errorf("the %s marshaling methods of %s do not preserve its %s: set Config.Codec to levee.DefaultCodec with %s",
		n.marshaler.name, n.typ, cmp.Or(f.name, "content"), suggestion)
}
