package codec

import (
	"maps"
	"reflect"
	"slices"
	"unsafe"
)

var stringMapType = reflect.TypeFor[map[string]string]()

// listReferences returns the pointers, slices, maps and interfaces within n, which
// is at offset. ok is false if replacing them is not sufficient for a deep copy.
func listReferences(n *node, offset uintptr) (refs []field, ok bool) {
	switch {
	case n.shallowCopyable:
		return nil, true
	case n.kind == kindArray || n.kind == kindMarshaler || n.skipped != nil:
		return nil, false
	case n.kind != kindStruct:
		return []field{{offset: offset, node: n}}, true
	}
	for _, f := range n.fields {
		inner, ok := listReferences(f.node, offset+f.offset)
		if !ok {
			return nil, false
		}
		refs = append(refs, inner...)
	}
	return refs, true
}

// A copier converts a shallow copy to a deep copy.
type copier struct {
	// mayBeCyclic is true if Encode has not validated the value. The copier then copies
	// each referent once, which preserves cycles and aliasing.
	mayBeCyclic bool
	copies      map[referent]unsafe.Pointer
	depth       int
}

// A referent is the memory that a pointer, slice or map refers to.
type referent struct {
	typ   reflect.Type
	data  unsafe.Pointer
	count int
}

func newReferent(v reflect.Value) referent {
	t := referent{typ: v.Type(), data: v.UnsafePointer(), count: 1}
	if v.Kind() == reflect.Slice {
		t.count = v.Len()
	}
	return t
}

// deepCopy replaces all mutable memory that the value at p shares with its original.
func (c *copier) deepCopy(n *node, p unsafe.Pointer) error {
	switch {
	case n.shallowCopyable:
		return nil
	case n.kind == kindArray:
		return c.copyElements(n.elem, p, n.length)
	case n.kind == kindMarshaler:
		return c.copyMarshaled(n, p)
	case n.kind == kindStruct:
		return c.copyFields(n, p)
	default:
		return c.copyReference(n, p, p)
	}
}

// copyReference sets the reference at dst, which equals the one at src, to a copy of
// its referent. It does not pass dst to reflect, so dst can stay on the stack.
func (c *copier) copyReference(n *node, dst, src unsafe.Pointer) (err error) {
	// A pointer, slice, map or interface is nil if and only if its first word is nil.
	from := referent{typ: n.typ, data: load[unsafe.Pointer](src), count: 1}
	if from.data == nil {
		return nil
	}
	if n.kind == kindSlice || n.kind == kindBytes {
		from.count = (*sliceHeader)(src).len
		(*sliceHeader)(dst).cap = from.count
	}
	if n.kind != kindMap && n.kind != kindAny && n.elem.shallowCopyable && !c.mayBeCyclic {
		*(*unsafe.Pointer)(dst) = n.copyShallow(src, from.count)
		return nil
	}
	c.depth++
	if c.depth > maxDepth {
		return errTooDeep
	}
	if n.kind == kindAny {
		*(*any)(dst), err = c.copyDynamic(load[any](src))
	} else {
		*(*unsafe.Pointer)(dst), err = c.copyReferent(n, from, src)
	}
	c.depth--
	return err
}

func (c *copier) copyReferent(n *node, from referent, src unsafe.Pointer) (unsafe.Pointer, error) {
	if c.mayBeCyclic && c.copies[from] != nil {
		return c.copies[from], nil
	}
	if n.kind == kindMap {
		return c.copyMap(n, from, src)
	}
	to := c.cacheCopy(from, n.copyShallow(src, from.count))
	return to, c.copyElements(n.elem, to, from.count)
}

func (c *copier) cacheCopy(from referent, to unsafe.Pointer) unsafe.Pointer {
	if c.mayBeCyclic {
		if c.copies == nil {
			c.copies = map[referent]unsafe.Pointer{}
		}
		c.copies[from] = to
	}
	return to
}

func (c *copier) copyElements(elem *node, array unsafe.Pointer, count int) (err error) {
	for i := 0; i < count && !elem.shallowCopyable && err == nil; i++ {
		err = c.deepCopy(elem, elem.elementPtr(array, i))
	}
	return err
}

func (c *copier) copyFields(n *node, p unsafe.Pointer) (err error) {
	n.clearSkipped(p)
	for i := 0; i < len(n.fields) && err == nil; i++ {
		if f := &n.fields[i]; !f.node.shallowCopyable {
			err = c.deepCopy(f.node, unsafe.Add(p, f.offset))
		}
	}
	return err
}

func (c *copier) copyMap(n *node, from referent, src unsafe.Pointer) (unsafe.Pointer, error) {
	if n.typ == stringMapType {
		return c.cacheCopy(from, reflect.ValueOf(maps.Clone(load[map[string]string](src))).UnsafePointer()), nil
	}
	original := n.valueAt(src)
	m := reflect.MakeMapWithSize(n.typ, original.Len())
	to := c.cacheCopy(from, m.UnsafePointer())
	key, keyPtr := n.key.newValue()
	elem, elemPtr := n.elem.newValue()
	for it := original.MapRange(); it.Next(); {
		key.SetIterKey(it)
		elem.SetIterValue(it)
		if err := c.deepCopy(n.key, keyPtr); err != nil {
			return nil, err
		}
		if err := c.deepCopy(n.elem, elemPtr); err != nil {
			return nil, err
		}
		m.SetMapIndex(key, elem)
	}
	return to, nil
}

func (c *copier) copyDynamic(v any) (any, error) {
	switch v.(type) {
	case string, float64, bool, int, int64: // fast path for the most common types
		return v, nil
	}
	n, err := getCopyNode(reflect.TypeOf(v))
	if err != nil || n.shallowCopyable {
		return v, err
	}
	temp, ptr := n.newValue()
	temp.Set(reflect.ValueOf(v))
	err = c.deepCopy(n, ptr)
	return temp.Interface(), err
}

// copyMarshaled produces the same value as decoding: the unmarshaled result, plus
// the original's exported fields and the fields that the marshaler loses.
func (c *copier) copyMarshaled(n *node, p unsafe.Pointer) error {
	v := n.valueAt(p)
	if v.IsZero() {
		return nil
	}
	result, err := n.roundTrip(p)
	if err != nil {
		return err
	}
	decoded := result.decoded.Addr().UnsafePointer()
	for _, f := range slices.Concat(n.fields, result.lostFields) {
		f.valueIn(decoded).Set(f.valueIn(p))
		if err := c.deepCopy(f.node, unsafe.Add(decoded, f.offset)); err != nil {
			return err
		}
	}
	n.clearSkipped(decoded)
	v.Set(result.decoded)
	return nil
}
