package codec

import (
	"reflect"
	"unsafe"
)

// sliceHeader has the layout of every slice.
type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

// unsafeString returns b as a string without copying. b must not be modified while
// the string is in use.
func unsafeString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// unsafeBytes returns s as a byte slice without copying. The result must not be modified.
func unsafeBytes(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }

// makeSettable returns a readable and settable alias of the addressable v, even if v
// is an unexported field.
func makeSettable(v reflect.Value) reflect.Value {
	return reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem()
}

// copyAddressable returns an addressable shallow copy of v.
func copyAddressable(v reflect.Value) reflect.Value {
	temp := reflect.New(v.Type()).Elem()
	temp.Set(v)
	return temp
}

// valueAt returns the settable value at p.
func (n *node) valueAt(p unsafe.Pointer) reflect.Value { return reflect.NewAt(n.typ, p).Elem() }

// valueIn returns the settable field of the struct at p.
func (f *field) valueIn(p unsafe.Pointer) reflect.Value {
	return reflect.NewAt(f.typ, unsafe.Add(p, f.offset)).Elem()
}

// elementPtr returns the address of element i in an array of n's type.
func (n *node) elementPtr(array unsafe.Pointer, i int) unsafe.Pointer {
	return unsafe.Add(array, uintptr(i)*n.size)
}

// newValue returns a new zero value and its address.
func (n *node) newValue() (reflect.Value, unsafe.Pointer) {
	ptr := reflect.New(n.typ)
	return ptr.Elem(), ptr.UnsafePointer()
}

// allocateElements returns count zero elements for the pointer or slice type n. Strings
// and scalars bypass reflection, which costs more than the allocation.
func (n *node) allocateElements(count int) unsafe.Pointer {
	switch {
	case n.elem.kind == kindString:
		return unsafe.Pointer(unsafe.SliceData(make([]string, count)))
	case n.elem.pointerFree:
		// The allocator aligns a block for any type whose size divides the block's size.
		return unsafe.Pointer(unsafe.SliceData(make([]byte, uintptr(count)*n.elem.size)))
	case n.kind == kindPointer:
		return reflect.New(n.elem.typ).UnsafePointer()
	default:
		return reflect.MakeSlice(n.typ, count, count).UnsafePointer()
	}
}

// copyShallow returns a shallow copy of the count elements that the pointer or slice
// at p refers to.
func (n *node) copyShallow(p unsafe.Pointer, count int) unsafe.Pointer {
	from := *(*unsafe.Pointer)(p)
	switch {
	case n.elem.kind == kindString:
		return copyShallowAs[string](from, count)
	case n.elem.pointerFree:
		return copyShallowAs[byte](from, count*int(n.elem.size))
	case n.kind == kindPointer:
		v, to := n.elem.newValue()
		v.Set(n.elem.valueAt(from))
		return to
	default:
		v := reflect.MakeSlice(n.typ, count, count)
		reflect.Copy(v, n.valueAt(p))
		return v.UnsafePointer()
	}
}

func copyShallowAs[T any](p unsafe.Pointer, count int) unsafe.Pointer {
	from := unsafe.Slice((*T)(p), count)
	to := make([]T, len(from))
	copy(to, from)
	return unsafe.Pointer(unsafe.SliceData(to))
}

// clearSkipped zeroes the skipped fields of the struct at p.
func (n *node) clearSkipped(p unsafe.Pointer) {
	for _, f := range n.skipped {
		f.valueIn(p).SetZero()
	}
}

// resetField returns the address of f in the struct at p, after zeroing any value
// that an unmarshal method stored there.
func (n *node) resetField(p unsafe.Pointer, f *field) unsafe.Pointer {
	if n.marshaler != nil {
		f.valueIn(p).SetZero()
	}
	return unsafe.Add(p, f.offset)
}

func load[T any](p unsafe.Pointer) T { return *(*T)(p) }

// loadUint reads the integer of size bytes at p.
func loadUint(p unsafe.Pointer, size uintptr) uint64 {
	switch size {
	case 8:
		return load[uint64](p)
	case 4:
		return uint64(load[uint32](p))
	case 2:
		return uint64(load[uint16](p))
	default:
		return uint64(load[uint8](p))
	}
}

func loadInt(p unsafe.Pointer, size uintptr) int64 {
	unusedBits := 64 - 8*size
	return int64(loadUint(p, size)<<unusedBits) >> unusedBits
}

// storeUint stores the low size bytes of u in the integer at p.
func storeUint(p unsafe.Pointer, size uintptr, u uint64) {
	switch size {
	case 8:
		*(*uint64)(p) = u
	case 4:
		*(*uint32)(p) = uint32(u)
	case 2:
		*(*uint16)(p) = uint16(u)
	default:
		*(*uint8)(p) = uint8(u)
	}
}
