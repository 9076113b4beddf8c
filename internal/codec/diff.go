package codec

import (
	"cmp"
	"math"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"time"
)

// Diff returns at most maxPaths paths, each with at most maxPathSegments segments.
const maxPaths, maxPathSegments = 16, 32

// rootPath is the path reported for a difference in the root value itself.
const rootPath = "(value)"

// Diff returns the paths of the stored fields in which a and b differ, such as
// "Items[].Price", or nil if there are none. Paths contain no values and no map
// keys. Times are compared as instants, and NaN equals NaN.
func (c *Codec[V]) Diff(a, b V) []string {
	if c.custom != nil {
		// Compare after a round trip, to ignore the fields that the custom codec drops.
		storedA, errA := c.custom.copy(a)
		storedB, errB := c.custom.copy(b)
		if errA != nil || errB != nil {
			return []string{rootPath}
		}
		a, b = storedA, storedB
	}
	var d differ
	d.compare(c.root, reflect.ValueOf(&a).Elem(), reflect.ValueOf(&b).Elem())
	slices.Sort(d.diffPaths)
	return d.diffPaths
}

// A differ compares two addressable values of the same type.
type differ struct {
	exact     bool // also compare time zones and big.Float precisions
	path      []string
	diffPaths []string

	depth, referenceCount int
	visited               map[[2]referent]bool
}

func (d *differ) recordDifference() {
	path := strings.Join(d.path[:min(len(d.path), maxPathSegments)], "")
	path = cmp.Or(strings.TrimPrefix(path, "."), rootPath)
	if !slices.Contains(d.diffPaths, path) {
		d.diffPaths = append(d.diffPaths, path)
	}
}

// equal compares a and b without recording differences.
func (d *differ) equal(n *node, a, b reflect.Value) bool {
	inner := differ{exact: d.exact, depth: d.depth}
	inner.compare(n, a, b)
	return inner.diffPaths == nil
}

func (d *differ) compareChild(name string, n *node, a, b reflect.Value) {
	d.path = append(d.path, name)
	d.compare(n, a, b)
	d.path = d.path[:len(d.path)-1]
}

// compare uses n, which may be nil, to identify the fields that are not stored.
func (d *differ) compare(n *node, a, b reflect.Value) {
	if len(d.diffPaths) == maxPaths {
		return
	}
	d.depth++
	if d.depth > maxDepth || !d.compareByKind(n, a, b) {
		d.recordDifference()
	}
	d.depth--
}

// compareByKind returns false if a and b differ at the current path. It records
// differences in their fields and elements itself.
func (d *differ) compareByKind(n *node, a, b reflect.Value) bool {
	if n != nil && n.kind == kindMarshaler && n.marshaler.fromOption && !a.IsZero() && !b.IsZero() {
		storedA, errA := n.roundTrip(a.Addr().UnsafePointer())
		storedB, errB := n.roundTrip(b.Addr().UnsafePointer())
		return errA == nil && errB == nil && d.compareByKind(nil, storedA.decoded, storedB.decoded)
	}
	switch a.Kind() {
	case reflect.Float32, reflect.Float64:
		return equalFloats(a.Float(), b.Float())
	case reflect.Complex64, reflect.Complex128:
		return equalFloats(real(a.Complex()), real(b.Complex())) && equalFloats(imag(a.Complex()), imag(b.Complex()))
	case reflect.Func:
		return a.IsNil() == b.IsNil()
	case reflect.Struct:
		return d.compareStructs(n, a, b)
	case reflect.Array:
		d.compareElements(n, a, b)
		return true
	case reflect.Pointer, reflect.Slice, reflect.Map, reflect.Interface:
		if a.IsNil() || b.IsNil() {
			return a.IsNil() == b.IsNil()
		}
		return d.compareReferents(n, a, b)
	default:
		return a.Equal(b)
	}
}

func equalFloats(a, b float64) bool {
	return math.Float64bits(a) == math.Float64bits(b) || math.IsNaN(a) && math.IsNaN(b)
}

func (d *differ) compareStructs(n *node, a, b reflect.Value) bool {
	if isTime(a.Type()) {
		x, y := load[time.Time](a.Addr().UnsafePointer()), load[time.Time](b.Addr().UnsafePointer())
		return x.Equal(y) && (!d.exact || packOffset(x) == packOffset(y) && getZone(x) == getZone(y))
	}
	// These types have several in-memory representations of one number.
	switch x := a.Addr().Interface().(type) {
	case *big.Int:
		return x.Cmp(b.Addr().Interface().(*big.Int)) == 0
	case *big.Rat:
		return x.Cmp(b.Addr().Interface().(*big.Rat)) == 0
	case *big.Float:
		y := b.Addr().Interface().(*big.Float)
		return x.Cmp(y) == 0 && (!d.exact || x.Prec() == y.Prec())
	}
	for i := range a.NumField() {
		f := a.Type().Field(i)
		if isDataField(a.Type(), f) && !n.isSkipped(f.Name) {
			d.compareChild("."+f.Name, n.fieldNode(f.Name), makeSettable(a.Field(i)), makeSettable(b.Field(i)))
		}
	}
	return true
}

// isDataField is false for fields that do not contribute to the logical value of owner.
func isDataField(owner reflect.Type, f reflect.StructField) bool {
	if f.Name == "state" || f.Name == "sizeCache" {
		if _, protobuf := reflect.PointerTo(owner).MethodByName("ProtoReflect"); protobuf {
			return false
		}
	}
	return !isPadding(f) && !isTaggedToSkip(f) && !isLock(f.Type)
}

func (d *differ) compareElements(n *node, a, b reflect.Value) {
	for i := range a.Len() {
		d.compareChild("[]", n.elemNode(), a.Index(i), b.Index(i))
	}
}

// compareReferents compares the values that the non-nil a and b refer to.
func (d *differ) compareReferents(n *node, a, b reflect.Value) bool {
	switch {
	case a.Kind() == reflect.Interface:
		if a.Elem().Type() != b.Elem().Type() {
			return false
		}
		d.compare(nil, copyAddressable(a.Elem()), copyAddressable(b.Elem()))
	case d.isVisited(newReferent(a), newReferent(b)):
	case a.Kind() == reflect.Pointer:
		d.compare(n.elemNode(), a.Elem(), b.Elem())
	case a.Len() != b.Len():
		return false
	case a.Kind() == reflect.Map:
		return d.compareMaps(n, a, b)
	case a.Type().Elem().Kind() == reflect.Uint8:
		return slices.Equal(a.Bytes(), b.Bytes())
	default:
		d.compareElements(n, a, b)
	}
	return true
}

// isVisited reports whether a and b are identical or were already compared, which
// terminates cycles. d.visited is allocated only after 64 references, so that small
// values avoid the map.
func (d *differ) isVisited(a, b referent) bool {
	pair := [2]referent{a, b}
	if a == b || d.visited[pair] {
		return true
	}
	d.referenceCount++
	if d.referenceCount == 64 {
		d.visited = map[[2]referent]bool{}
	}
	if d.visited != nil {
		d.visited[pair] = true
	}
	return false
}

func (d *differ) compareMaps(n *node, a, b reflect.Value) bool {
	for key, elem := range a.Seq2() {
		if other := b.MapIndex(key); other.IsValid() {
			d.compareChild("[]", n.elemNode(), copyAddressable(elem), copyAddressable(other))
		} else if !d.containsEntry(n, b, copyAddressable(key), copyAddressable(elem)) {
			return false
		}
	}
	return true
}

// containsEntry scans m for an entry whose key == cannot match, such as a NaN, a
// time or a pointer.
func (d *differ) containsEntry(n *node, m, key, elem reflect.Value) bool {
	for k, e := range m.Seq2() {
		if d.equal(nil, key, copyAddressable(k)) && d.equal(n.elemNode(), elem, copyAddressable(e)) {
			return true
		}
	}
	return false
}
