package codec

import (
	"fmt"
	"io"
	"reflect"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// A kind identifies how a type is encoded. Named payloads store these values.
type kind uint8

const (
	kindBool kind = iota
	kindInt
	kindUint
	kindFloat
	kindString
	kindBytes
	kindByteArray
	kindTime
	kindPointer
	kindSlice
	kindArray
	kindMap
	kindStruct
	kindAny
	kindMarshaler
	kindCount
)

// kindNames are hashed into fingerprints, so they must not change.
var kindNames = [kindCount]string{
	"bool", "int", "uint", "float", "string", "bytes", "byte array", "time",
	"pointer", "slice", "array", "map", "struct", "any", "self-marshaling type",
}

func (k kind) String() string { return kindNames[k] }

// A node is the compiled description of one type. The nodes of a recursive type form
// a cycle. A node is immutable after compile returns.
type node struct {
	typ  reflect.Type
	kind kind
	size uintptr

	shallowCopyable bool   // assignment is a complete copy
	pointerFree     bool   // can be allocated and copied as raw bytes
	minSize         uint64 // minimum encoded size in a compact payload, in bytes

	key, elem *node
	length    int     // of an array
	fields    []field // stored
	skipped   []field // excluded by a tag or an option; they have no nodes

	marshaler       *marshaler // of kindMarshaler
	marshalerFields []field    // encoded only by the marshaler; those with a node can be stored in an annotation
}

func newNode(t reflect.Type) *node { return &node{typ: t, size: t.Size(), minSize: 1} }

type field struct {
	name   string
	offset uintptr
	typ    reflect.Type
	node   *node
}

// computeFingerprint hashes everything that determines the meaning of a compact
// payload. Struct names are covered by the identity hash instead.
func computeFingerprint(root *node) uint64 {
	h := xxhash.New()
	root.writeDescription(h, map[*node]int{})
	return h.Sum64()
}

func (n *node) writeDescription(w io.Writer, seen map[*node]int) {
	write := func(args ...any) { _, _ = fmt.Fprintln(w, args...) }
	if id, ok := seen[n]; ok {
		write("same as", id)
		return
	}
	write(n.kind, n.length, len(n.fields))
	switch n.kind {
	case kindBool, kindInt, kindUint, kindFloat, kindString:
		write(n.typ.Kind(), n.typ.Name()) // distinguishes time.Duration from int64
	case kindMarshaler:
		write(n.marshalerID())
		if n.typ.Kind() == reflect.Struct { // a change of fields probably changes the marshaled bytes
			for f := range n.typ.Fields() {
				write(f.Name, f.Type)
			}
		}
	default:
	}
	if n.elem != nil || n.fields != nil {
		seen[n] = len(seen)
	}
	for _, child := range []*node{n.key, n.elem} {
		if child != nil {
			child.writeDescription(w, seen)
		}
	}
	for _, f := range n.fields {
		write(f.name)
		f.node.writeDescription(w, seen)
	}
}

// The following methods accept a nil node, which represents a type that was not compiled.

func (n *node) isSkipped(name string) bool {
	return n != nil && slices.ContainsFunc(n.skipped, func(f field) bool { return f.name == name })
}

func (n *node) fieldNode(name string) *node {
	if n == nil {
		return nil
	}
	for _, fields := range [][]field{n.fields, n.marshalerFields} {
		if i := slices.IndexFunc(fields, func(f field) bool { return f.name == name }); i >= 0 {
			return fields[i].node
		}
	}
	return nil
}

func (n *node) elemNode() *node {
	if n == nil {
		return nil
	}
	return n.elem
}
