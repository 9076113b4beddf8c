package codec

import (
	"encoding/binary"
	"reflect"
	"time"
	"unsafe"
)

// An encoder writes one value as unsigned varints and length-prefixed strings. A
// nilable value starts with a varint that is 0 for nil, and otherwise its length or
// type ID plus 1. Every value takes at least one byte, so the size of a payload
// bounds its element count.
type encoder struct {
	buf         []byte
	annotations []byte
	zone        zone // the most recently annotated time zone
	named       bool
	inKey       bool // within a map key
	depth       int
}

// buildPayload returns prefix followed by the encoder's output.
func (e *encoder) buildPayload(prefix []byte) (string, error) {
	f := formatCompact
	if e.named {
		f = formatNamed
	}
	if e.annotations == nil {
		return addHeader(prefix, f, unsafeString(e.buf))
	}
	annotated := Join(string(rune(f)), unsafeString(e.annotations))
	if len(annotated)+len(e.buf) > MaxSize {
		return "", ErrTooLarge
	}
	return string(prefix) + annotated + unsafeString(e.buf), nil
}

func (e *encoder) writeUvarint(u uint64) {
	e.buf = binary.AppendUvarint(e.buf, u)
	if len(e.buf) > MaxSize {
		fail(ErrTooLarge)
	}
}

func (e *encoder) writeString(s string) {
	e.writeUvarint(uint64(len(s)))
	if len(e.buf)+len(s) > MaxSize {
		fail(ErrTooLarge)
	}
	e.buf = append(e.buf, s...)
}

// writePresence writes the varint that starts a nilable value, and returns ok.
func (e *encoder) writePresence(ok bool, length int) bool {
	if !ok {
		length = -1
	}
	e.writeUvarint(uint64(length + 1))
	return ok
}

func (e *encoder) writeValue(n *node, p unsafe.Pointer) {
	if e.named {
		e.writeUvarint(uint64(n.kind))
	}
	switch n.kind {
	case kindBool, kindUint:
		e.writeUvarint(loadUint(p, n.size))
	case kindInt:
		e.writeUvarint(encodeZigzag(loadInt(p, n.size)))
	case kindFloat:
		if n.size == 4 {
			e.writeUvarint(packFloat(float64(load[float32](p))))
		} else {
			e.writeUvarint(packFloat(load[float64](p)))
		}
	case kindString:
		e.writeString(load[string](p))
	case kindBytes:
		if b := load[[]byte](p); e.writePresence(b != nil, 0) {
			e.writeString(unsafeString(b))
		}
	case kindByteArray:
		e.writeString(unsafe.String((*byte)(p), n.length))
	case kindTime:
		e.writeTime(load[time.Time](p))
	default:
		e.depth++
		if e.depth > maxDepth {
			fail(errTooDeep)
		}
		e.writeComposite(n, p)
		e.depth--
	}
}

func (e *encoder) writeComposite(n *node, p unsafe.Pointer) {
	switch n.kind {
	case kindPointer:
		if to := load[unsafe.Pointer](p); e.writePresence(to != nil, 0) {
			e.writeValue(n.elem, to)
		}
	case kindSlice:
		if s := load[sliceHeader](p); e.writePresence(s.data != nil, s.len) {
			e.writeElements(n.elem, s.data, s.len)
		}
	case kindArray:
		e.writeUvarint(uint64(n.length))
		e.writeElements(n.elem, p, n.length)
	case kindMap:
		if m := n.valueAt(p); e.writePresence(!m.IsNil(), m.Len()) {
			e.writeMap(n, m)
		}
	case kindAny:
		e.writeDynamic(load[any](p))
	case kindMarshaler:
		e.writeMarshaled(n, p)
	default:
		e.writeFields(n, p)
	}
}

func (e *encoder) writeElements(elem *node, array unsafe.Pointer, count int) {
	for i := range count {
		e.writeValue(elem, elem.elementPtr(array, i))
	}
}

func (e *encoder) writeMap(n *node, m reflect.Value) {
	key, keyPtr := n.key.newValue()
	elem, elemPtr := n.elem.newValue()
	for it := m.MapRange(); it.Next(); {
		key.SetIterKey(it)
		elem.SetIterValue(it)
		e.inKey = true
		e.writeValue(n.key, keyPtr)
		e.inKey = false
		e.writeValue(n.elem, elemPtr)
	}
}

func (e *encoder) writeFields(n *node, p unsafe.Pointer) {
	if e.named || len(n.fields) == 0 {
		e.writeUvarint(uint64(len(n.fields)))
	}
	for i := range n.fields {
		f := &n.fields[i]
		if e.named {
			e.writeString(f.name)
		}
		e.writeValue(f.node, unsafe.Add(p, f.offset))
	}
}

func (e *encoder) writeDynamic(v any) {
	id, ok := dynamicIDs[reflect.TypeOf(v)]
	if !ok && v != nil {
		failf("an interface has the unsupported dynamic type %T: "+
			"give the field a concrete type, or set Config.Codec with levee.CodecFunc", v)
	}
	if e.writePresence(ok, int(id)) {
		temp, ptr := dynamicNodes[id].newValue()
		temp.Set(reflect.ValueOf(v))
		e.writeValue(dynamicNodes[id], ptr)
	}
}

// writeMarshaled writes the exported fields after the marshaler's output, because
// the marshaler may omit some. It does not call the marshaler for a zero value,
// which many mishandle.
func (e *encoder) writeMarshaled(n *node, p unsafe.Pointer) {
	if !e.writePresence(!n.valueAt(p).IsZero(), 0) {
		return
	}
	result, err := n.roundTrip(p)
	if err != nil {
		fail(err)
	}
	if e.named {
		e.writeString(n.marshalerID())
	}
	if result.lostFields != nil {
		e.annotateLostFields(n.withOnlyFields(result.lostFields), p)
	}
	e.writeString(result.data)
	e.writeFields(n, p)
}

// annotateLostFields encodes n's fields by name, because the fingerprint does not
// cover their types.
func (e *encoder) annotateLostFields(n *node, p unsafe.Pointer) {
	inner := encoder{named: true, inKey: e.inKey, depth: e.depth}
	inner.writeValue(n, p)
	payload, err := inner.buildPayload(nil)
	if err != nil {
		fail(err)
	}
	e.writeAnnotation(annotationLostFields, payload)
}
