package codec

import (
	"encoding/binary"
	"math"
	"reflect"
	"time"
	"unsafe"
)

// A reader reads varints and strings from a payload body.
type reader struct {
	body   string
	offset int
}

func (r *reader) atEnd() bool { return r.offset == len(r.body) }

func (r *reader) readUvarint() uint64 {
	u, n := binary.Uvarint(unsafeBytes(r.body)[r.offset:])
	if n <= 0 {
		fail(errCorrupt)
	}
	r.offset += n
	return u
}

func (r *reader) readString() string {
	length := r.readUvarint()
	if length > uint64(len(r.body)-r.offset) {
		fail(errCorrupt)
	}
	r.offset += int(length)
	return r.body[r.offset-int(length) : r.offset]
}

// A decoder decodes one value into zeroed memory.
type decoder struct {
	reader
	annotations     reader
	zone            zone   // the most recently annotated time zone
	unreservedBytes uint64 // payload bytes that reserveElements has not yet accounted for
	depth           int

	named     bool
	owner     *node  // the struct being read from a named payload, for error messages
	fieldName string // the field of owner being read
}

// decodeInto decodes an entire compact or named payload into the value of type n at p.
func decodeInto(n *node, p unsafe.Pointer, from parsedPayload, depth int) {
	d := decoder{
		body: from.body, annotations: newAnnotationReader(from.annotations),
		unreservedBytes: uint64(len(from.body)), depth: depth, named: from.format == formatNamed,
	}
	d.readValue(n, p)
	if !d.atEnd() || !d.annotations.atEnd() {
		fail(errCorrupt)
	}
}

// readBool reads a bool or a presence flag, and fails unless the varint is 0 or 1.
func (d *decoder) readBool() bool {
	u := d.readUvarint()
	if u > 1 {
		fail(errCorrupt)
	}
	return u == 1
}

// reserveElements verifies, before count elements are allocated, that the payload is
// long enough for them and for all previously reserved elements.
func (d *decoder) reserveElements(count, minSize uint64) int {
	if d.named {
		minSize = 1 // the encoding type may have had fewer fields
	}
	if count > d.unreservedBytes || count*minSize > d.unreservedBytes {
		fail(errCorrupt)
	}
	d.unreservedBytes -= count * minSize
	return int(count)
}

func (d *decoder) readValue(n *node, p unsafe.Pointer) {
	if d.named && d.readConverted(n, p) {
		return
	}
	switch n.kind {
	case kindBool:
		*(*bool)(p) = d.readBool()
	case kindInt:
		d.setInt(n, p, decodeZigzag(d.readUvarint()))
	case kindUint:
		d.setUint(n, p, d.readUvarint())
	case kindFloat:
		d.setFloat(n, p, unpackFloat(d.readUvarint()))
	case kindString:
		*(*string)(p) = d.readString()
	case kindBytes:
		if d.readBool() {
			*(*[]byte)(p) = []byte(d.readString())
		}
	case kindByteArray:
		s := d.readString()
		d.checkLength(n, uint64(len(s)))
		copy(unsafe.Slice((*byte)(p), n.length), s)
	case kindTime:
		*(*time.Time)(p) = d.readTime()
	default:
		d.incrementDepth()
		d.readComposite(n, p)
		d.depth--
	}
}

func (d *decoder) incrementDepth() {
	d.depth++
	if d.depth > maxDepth {
		fail(errTooDeep)
	}
}

func (d *decoder) readComposite(n *node, p unsafe.Pointer) {
	switch n.kind {
	case kindPointer:
		if d.readBool() {
			d.reserveElements(1, n.elem.minSize)
			d.readPointee(n, p)
		}
	case kindSlice:
		if u := d.readUvarint(); u > 0 {
			count := d.reserveElements(u-1, n.elem.minSize)
			data := n.allocateElements(count)
			*(*sliceHeader)(p) = sliceHeader{data, count, count}
			d.readElements(n.elem, data, count)
		}
	case kindArray:
		d.checkLength(n, d.readUvarint())
		d.readElements(n.elem, p, n.length)
	case kindMap:
		if u := d.readUvarint(); u > 0 {
			n.valueAt(p).Set(d.readMap(n, d.reserveElements(u-1, n.key.minSize+n.elem.minSize)))
		}
	case kindAny:
		if u := d.readUvarint(); u > 0 {
			*(*any)(p) = d.readDynamic(u - 1)
		}
	case kindMarshaler:
		if d.readBool() {
			d.readMarshaled(n, p)
		}
	default:
		d.readFields(n, p)
	}
}

func (d *decoder) setInt(n *node, p unsafe.Pointer, i int64) {
	storeUint(p, n.size, uint64(i))
	if loadInt(p, n.size) != i {
		d.failTypeMismatch(n, "number")
	}
}

func (d *decoder) setUint(n *node, p unsafe.Pointer, u uint64) {
	storeUint(p, n.size, u)
	if loadUint(p, n.size) != u {
		d.failTypeMismatch(n, "number")
	}
}

func (d *decoder) setFloat(n *node, p unsafe.Pointer, f float64) {
	switch {
	case n.size == 8:
		*(*float64)(p) = f
	case float64(float32(f)) == f || math.IsNaN(f):
		*(*float32)(p) = float32(f)
	default:
		d.failTypeMismatch(n, "number")
	}
}

func (d *decoder) checkLength(n *node, length uint64) {
	if length != uint64(n.length) {
		d.failTypeMismatch(n, "array")
	}
}

func (d *decoder) readPointee(n *node, p unsafe.Pointer) {
	to := n.allocateElements(1)
	*(*unsafe.Pointer)(p) = to
	d.readValue(n.elem, to)
}

func (d *decoder) readElements(elem *node, array unsafe.Pointer, count int) {
	for i := range count {
		d.readValue(elem, elem.elementPtr(array, i))
	}
}

func (d *decoder) readMap(n *node, count int) reflect.Value {
	m := reflect.MakeMapWithSize(n.typ, count)
	key, keyPtr := n.key.newValue()
	elem, elemPtr := n.elem.newValue()
	for range count {
		d.readValue(n.key, keyPtr)
		if n.key.kind == kindAny && !key.IsNil() && !key.Elem().Type().Comparable() {
			fail(errCorrupt)
		}
		d.readValue(n.elem, elemPtr)
		m.SetMapIndex(key, elem)
		key.SetZero()
		elem.SetZero()
	}
	if m.Len() != count {
		d.failTypeMismatch(n, "map keys")
	}
	return m
}

func (d *decoder) readFields(n *node, p unsafe.Pointer) {
	if d.named {
		d.readNamedFields(n, p)
		return
	}
	if len(n.fields) == 0 && d.readBool() {
		fail(errCorrupt)
	}
	for i := range n.fields {
		f := &n.fields[i]
		d.readValue(f.node, n.resetField(p, f))
	}
}

func (d *decoder) readDynamic(id uint64) any {
	if id >= uint64(len(dynamicNodes)) {
		fail(errCorrupt)
	}
	temp, ptr := dynamicNodes[id].newValue()
	d.readValue(dynamicNodes[id], ptr)
	return temp.Interface()
}

func (d *decoder) readMarshaled(n *node, p unsafe.Pointer) {
	if d.named && d.readString() != n.marshalerID() {
		d.failTypeMismatch(n, "value of a different marshaler type")
	}
	kind, lostPayload, annotated := d.readAnnotation()
	// Unmarshal into a new allocation: p may be reused, and the method may retain its receiver.
	decoded, ptr := n.newValue()
	if err := n.unmarshal(ptr, d.readString()); err != nil {
		fail(err)
	}
	n.valueAt(p).Set(decoded)
	if annotated {
		parsed, err := parsePayload(lostPayload)
		if err != nil || kind != annotationLostFields || parsed.format != formatNamed {
			fail(errCorrupt)
		}
		decodeInto(n.withOnlyFields(n.marshalerFields), p, parsed, d.depth)
	}
	n.clearSkipped(p)
	d.readFields(n, p)
}
