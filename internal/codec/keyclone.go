package codec

import (
	"reflect"
	"strings"
	"unsafe"
)

// NewKeyCloner returns a function that deep-copies a key so that it can outlive the
// caller's call, or nil if assignment is sufficient. Strings are copied too, because
// some web frameworks return strings that alias reused buffers.
func NewKeyCloner[K comparable]() func(K) K {
	offsets, ok := appendStringOffsets(nil, reflect.TypeFor[K](), 0)
	switch {
	case !ok:
		return func(k K) K {
			c := keyCloner{keyType: reflect.TypeOf(k), copies: map[referent]reflect.Value{}}
			c.deepCopy(reflect.ValueOf(&k).Elem())
			return k
		}
	case len(offsets) == 0:
		return nil
	}
	return func(k K) K {
		for _, offset := range offsets {
			s := (*string)(unsafe.Add(unsafe.Pointer(&k), offset))
			*s = strings.Clone(*s)
		}
		return k
	}
}

// appendStringOffsets appends the offsets of the strings within t, which is at
// offset. ok is false if t also contains pointers or interfaces.
func appendStringOffsets(offsets []uintptr, t reflect.Type, offset uintptr) (_ []uintptr, ok bool) {
	ok = true
	switch t.Kind() {
	case reflect.String:
		offsets = append(offsets, offset)
	case reflect.Array:
		for i := 0; i < t.Len() && ok; i++ {
			offsets, ok = appendStringOffsets(offsets, t.Elem(), offset+uintptr(i)*t.Elem().Size())
		}
	case reflect.Struct:
		for i := 0; i < t.NumField() && ok; i++ {
			if f := t.Field(i); !hasProcessLocalState(f.PkgPath) {
				offsets, ok = appendStringOffsets(offsets, f.Type, offset+f.Offset)
			}
		}
	case reflect.Pointer, reflect.Interface:
		ok = false
	default:
	}
	return offsets, ok
}

// A keyCloner deep-copies a key of any type. It cannot use the value copier, whose
// nodes reject channels, locks and interfaces with methods, zero tagged fields, and
// call marshaling methods.
type keyCloner struct {
	keyType reflect.Type
	copies  map[referent]reflect.Value // terminates cycles
}

// deepCopy replaces the memory that the settable v shares with its original.
func (c keyCloner) deepCopy(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(strings.Clone(v.String()))
	case reflect.Array:
		c.copyElements(v)
	case reflect.Struct:
		for f, field := range v.Fields() {
			if isLock(f.Type) {
				makeSettable(field).SetZero()
			} else if !hasProcessLocalState(f.PkgPath) {
				c.deepCopy(makeSettable(field))
			}
		}
	case reflect.Interface:
		if !v.IsNil() {
			v.Set(c.clone(v.Elem()))
		}
	case reflect.Pointer, reflect.Slice, reflect.Map:
		if !v.IsNil() && !c.isSharedPointer(v.Type()) {
			c.copyReference(v)
		}
	default:
	}
}

// isSharedPointer reports whether t points to an object that must not be copied:
// process-local state such as a time.Location or, unless t is c.keyType, a struct
// that contains a lock, such as a connection pool.
func (c keyCloner) isSharedPointer(t reflect.Type) bool {
	if t.Kind() != reflect.Pointer || t.Elem().Kind() != reflect.Struct || isTime(t.Elem()) {
		return false
	}
	for f := range t.Elem().Fields() {
		if hasProcessLocalState(f.PkgPath) || isLock(f.Type) && t != c.keyType {
			return true
		}
	}
	return false
}

func (c keyCloner) clone(v reflect.Value) reflect.Value {
	v = copyAddressable(v)
	c.deepCopy(v)
	return v
}

func (c keyCloner) copyElements(v reflect.Value) {
	for i := range v.Len() {
		c.deepCopy(v.Index(i))
	}
}

func (c keyCloner) copyReference(v reflect.Value) {
	from := newReferent(v)
	if _, ok := c.copies[from]; !ok {
		switch v.Kind() {
		case reflect.Pointer:
			c.copies[from] = copyAddressable(v.Elem()).Addr()
			c.deepCopy(c.copies[from].Elem())
		case reflect.Slice:
			c.copies[from] = reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v)
			c.copyElements(c.copies[from])
		default:
			c.copies[from] = reflect.MakeMapWithSize(v.Type(), v.Len())
			for key, elem := range v.Seq2() {
				c.copies[from].SetMapIndex(c.clone(key), c.clone(elem))
			}
		}
	}
	v.Set(c.copies[from])
}
