package codec

import (
	"math"
	"slices"
	"unsafe"
)

// readConverted reads the kind that precedes each value in a named payload. If it
// differs from n.kind, readConverted also reads the value and returns true. Only
// lossless conversions are allowed: between signed and unsigned integers, and from T
// to *T.
func (d *decoder) readConverted(n *node, p unsafe.Pointer) bool {
	u := d.readUvarint()
	if u >= uint64(kindCount) {
		fail(errCorrupt)
	}
	switch stored := kind(u); {
	case stored == n.kind:
		return false
	case stored == kindInt && n.kind == kindUint:
		i := decodeZigzag(d.readUvarint())
		if i < 0 {
			d.failTypeMismatch(n, "number")
		}
		d.setUint(n, p, uint64(i))
	case stored == kindUint && n.kind == kindInt:
		u := d.readUvarint()
		if u > math.MaxInt64 {
			d.failTypeMismatch(n, "number")
		}
		d.setInt(n, p, int64(u))
	case n.kind == kindPointer:
		d.offset-- // unread the one-byte kind, which describes the pointee
		d.incrementDepth()
		d.readPointee(n, p)
		d.depth--
	default:
		d.failTypeMismatch(n, stored.String())
	}
	return true
}

func (d *decoder) readNamedFields(n *node, p unsafe.Pointer) {
	owner, outerFieldName := d.owner, d.fieldName
	seen := make([]bool, len(n.fields))
	for range d.readUvarint() {
		name := d.readString()
		i := slices.IndexFunc(n.fields, func(f field) bool { return f.name == name })
		if i < 0 {
			failf("the stored field %.100q would be dropped: %s does not store it in this application version", name, n.typ)
		}
		if seen[i] {
			fail(errCorrupt)
		}
		seen[i], d.owner, d.fieldName = true, n, name
		d.readValue(n.fields[i].node, n.resetField(p, &n.fields[i]))
	}
	d.owner, d.fieldName = owner, outerFieldName
}

// failTypeMismatch fails because the stored value cannot be decoded into n.
func (d *decoder) failTypeMismatch(n *node, stored string) {
	if d.owner == nil {
		failf("cannot decode the stored %s into %s", stored, n.typ)
	}
	failf("%s.%s: cannot decode the stored %s into %s", d.owner.typ, d.fieldName, stored, n.typ)
}
