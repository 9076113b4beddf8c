package codec

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// An Option changes how Default stores part of a type.
type Option struct {
	skip      string
	typ       reflect.Type
	marshaler *marshaler
}

// Skip excludes the field at path, which is relative to the root value
// ("Billing.Note"), to every struct of one type ("shop.Address.Note") or to every
// struct ("*.Note").
func Skip(path string) Option { return Option{skip: path} }

// ForType encodes every T with c.
func ForType[T any](c *Codec[T]) Option {
	return Option{typ: reflect.TypeFor[T](), marshaler: &marshaler{
		name:       fmt.Sprintf("codec %x", c.Fingerprint()),
		fromOption: true,
		marshal: func(ptr any) ([]byte, error) {
			payload, err := c.Encode(*ptr.(*T))
			return unsafeBytes(payload), c.Redact(err)
		},
		unmarshal: func(ptr any, data []byte) (err error) {
			*ptr.(*T), err = c.Decode(unsafeString(data))
			return c.Redact(err)
		},
	}}
}

// A skipPath is the unmatched suffix of a Skip option's path.
type skipPath struct {
	optionIndex int
	suffix      string
}

// An optionSet applies options, and tracks which are unused.
type optionSet struct {
	list  []Option
	used  []bool
	skips []skipPath
}

func newOptionSet(options []Option) (*optionSet, error) {
	s := &optionSet{list: options, used: make([]bool, len(options))}
	for i, o := range options {
		switch {
		case o.skip != "":
			s.skips = append(s.skips, skipPath{i, strings.ReplaceAll(o.skip, "[]", "")})
		case o.typ == nil:
			return nil, errors.New("an option is empty: use levee.SkipField with a path, or levee.TypeCodec")
		case s.indexOf(o.typ) != i:
			return nil, fmt.Errorf("two TypeCodec options are for %s: remove one", o.typ)
		}
	}
	return s, nil
}

func (s *optionSet) indexOf(t reflect.Type) int {
	return slices.IndexFunc(s.list, func(o Option) bool { return o.typ == t })
}

func (s *optionSet) codecFor(t reflect.Type) *marshaler {
	i := s.indexOf(t)
	if i < 0 {
		return nil
	}
	s.used[i] = true
	return s.list[i].marshaler
}

// skipPathsFor returns inherited, plus the paths that start at a struct of type t.
func (s *optionSet) skipPathsFor(t reflect.Type, inherited []skipPath) []skipPath {
	return slices.Concat(inherited, trimPathPrefix(s.skips, "*"), trimPathPrefix(s.skips, typeName(t)))
}

// matchSkipPath reports whether one of paths ends at the field name, and marks its option as used.
func (s *optionSet) matchSkipPath(paths []skipPath, name string) (found bool) {
	for _, p := range paths {
		if p.suffix == name {
			s.used[p.optionIndex], found = true, true
		}
	}
	return found
}

// trimPathPrefix returns the paths that continue after segment, with segment removed.
func trimPathPrefix(paths []skipPath, segment string) (inner []skipPath) {
	for _, p := range paths {
		if rest, ok := strings.CutPrefix(p.suffix, segment+"."); ok {
			inner = append(inner, skipPath{p.optionIndex, rest})
		}
	}
	return inner
}

// checkUsed rejects an option that matched nothing, because a typo could otherwise
// store a sensitive field in Redis.
func (s *optionSet) checkUsed(root reflect.Type) error {
	switch i := slices.Index(s.used, false); {
	case i < 0:
		return nil
	case s.list[i].typ != nil:
		return fmt.Errorf("TypeCodec is for %s, which %s does not store: specify the field's declared type, or remove the option", s.list[i].typ, root)
	default:
		return fmt.Errorf(`SkipField(%q) matches no field that %s stores: use a path such as "Field.Inner", "pkg.Type.Field" or "*.Field"`, s.list[i].skip, root)
	}
}
