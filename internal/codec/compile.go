package codec

import (
	"fmt"
	"net/url"
	"reflect"
)

var userinfoType = reflect.TypeFor[url.Userinfo]()

// A compiler builds the nodes for one type. It encodes each type by the first of
// these mechanisms that supports it:
//
//  1. the codec that an Option assigns to it;
//  2. its exported fields, in preference to marshaling methods, which are often
//     written for another purpose, such as JSON with some fields omitted;
//  3. its marshaling methods;
//  4. all its fields, including unexported ones.
//
// The order determines fingerprints, so it must not change.
type compiler struct {
	options *optionSet
	nodes   map[nodeID]*node
	order   []nodeRequest // the requests in nodes, in insertion order
}

// A nodeRequest identifies a type at one position within the root type.
type nodeRequest struct {
	typ             reflect.Type
	skips           []skipPath // the skip paths that apply at this position
	allowUnexported bool       // mechanism 4 of compiler is allowed
}

type nodeID struct {
	typ             reflect.Type
	skips           string
	allowUnexported bool
}

func (r nodeRequest) id() nodeID { return nodeID{r.typ, fmt.Sprint(r.skips), r.allowUnexported} }

func (r nodeRequest) forElem() nodeRequest {
	return nodeRequest{r.typ.Elem(), r.skips, r.allowUnexported}
}

func (r nodeRequest) forField(f reflect.StructField, skips []skipPath) nodeRequest {
	return nodeRequest{f.Type, trimPathPrefix(skips, f.Name), r.allowUnexported}
}

func compile(t reflect.Type, options ...Option) (*node, error) {
	set, err := newOptionSet(options)
	if err != nil {
		return nil, err
	}
	c := compiler{options: set, nodes: map[nodeID]*node{}}
	root, unsupported := c.compileNode(nodeRequest{typ: t, skips: set.skips, allowUnexported: true})
	if unsupported != nil {
		return nil, unsupported.toError(t)
	}
	for i := 0; i < len(c.order); i++ { //nolint:intrange // c.order grows during the loop
		c.collectMarshalerFields(c.order[i])
	}
	return root, set.checkUsed(t)
}

func (c *compiler) compileNode(r nodeRequest) (*node, *unsupportedTypeError) {
	if n, ok := c.nodes[r.id()]; ok {
		return n, nil
	}
	if r.allowUnexported {
		if n, unsupported := c.compileNode(nodeRequest{typ: r.typ, skips: r.skips}); unsupported == nil {
			return n, nil
		}
	}
	n := newNode(r.typ)
	c.nodes[r.id()] = n
	c.order = append(c.order, r)
	if m := c.options.codecFor(r.typ); m != nil {
		n.kind, n.marshaler, n.shallowCopyable = kindMarshaler, m, isImmutable(r.typ)
		return n, nil
	}
	unsupported := c.tryCompileByKind(n, r)
	if unsupported == nil {
		return n, nil
	}
	m := findMarshaler(r.typ)
	if m == nil {
		c.truncateNodes(len(c.order) - 1)
		return nil, unsupported
	}
	*n = *newNode(r.typ)
	n.kind, n.marshaler = kindMarshaler, m
	if r.typ.Kind() == reflect.Struct {
		c.compileFields(n, r)
	}
	n.shallowCopyable = isImmutable(r.typ) && n.skipped == nil
	return n, nil
}

// tryCompileByKind discards the nodes of a failed attempt, since they may point to n.
func (c *compiler) tryCompileByKind(n *node, r nodeRequest) *unsupportedTypeError {
	nodeCount := len(c.order)
	unsupported := c.compileByKind(n, r)
	if unsupported != nil {
		c.truncateNodes(nodeCount)
	}
	return unsupported
}

func (c *compiler) truncateNodes(count int) {
	for _, r := range c.order[count:] {
		delete(c.nodes, r.id())
	}
	c.order = c.order[:count]
}

// compileByKind initializes n from the kind of its type. A node that is reached
// again before it is complete is part of a recursive type, so its initial
// shallowCopyable value of false is correct.
func (c *compiler) compileByKind(n *node, r nodeRequest) (unsupported *unsupportedTypeError) {
	setScalar := func(k kind) { n.kind, n.shallowCopyable, n.pointerFree = k, true, true }
	switch n.typ.Kind() {
	case reflect.Bool:
		setScalar(kindBool)
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		setScalar(kindInt)
	case reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64, reflect.Uintptr:
		setScalar(kindUint)
	case reflect.Float32, reflect.Float64:
		setScalar(kindFloat)
	case reflect.String:
		n.kind, n.shallowCopyable = kindString, true
	case reflect.Pointer:
		n.kind = kindPointer
		n.elem, unsupported = c.compileNode(r.forElem())
	case reflect.Slice, reflect.Array:
		return c.compileList(n, r)
	case reflect.Map:
		return c.compileMap(n, r)
	case reflect.Struct:
		return c.compileStruct(n, r)
	case reflect.Interface:
		n.kind = kindAny
		if n.typ.NumMethod() > 0 {
			return newUnsupportedTypeError(n.typ, "has the interface type %s", n.typ)
		}
	default:
		return newUnsupportedTypeError(n.typ, "has type %s", n.typ)
	}
	return unsupported
}

func (c *compiler) compileList(n *node, r nodeRequest) (unsupported *unsupportedTypeError) {
	n.elem, unsupported = c.compileNode(r.forElem())
	if unsupported != nil {
		return unsupported.prependPath("[]")
	}
	isBytes := n.elem.kind == kindUint && n.elem.size == 1
	if n.typ.Kind() == reflect.Slice {
		n.kind = kindSlice
		if isBytes {
			n.kind = kindBytes
		}
		return nil
	}
	n.kind, n.length = kindArray, n.typ.Len()
	if isBytes {
		n.kind = kindByteArray
	}
	n.shallowCopyable, n.pointerFree = n.elem.shallowCopyable, n.elem.pointerFree
	n.minSize += uint64(n.length) * n.elem.minSize
	return nil
}

func (c *compiler) compileMap(n *node, r nodeRequest) (unsupported *unsupportedTypeError) {
	n.kind = kindMap
	n.key, unsupported = c.compileNode(nodeRequest{n.typ.Key(), nil, r.allowUnexported})
	if unsupported != nil {
		return unsupported.prependPath("[key]")
	}
	if !n.key.shallowCopyable && n.key.kind != kindAny {
		return newUnsupportedTypeError(n.typ, "has keys of type %s, which do not compare equal to their copies", n.key.typ)
	}
	n.elem, unsupported = c.compileNode(r.forElem())
	if unsupported != nil {
		return unsupported.prependPath("[]")
	}
	return nil
}

func (c *compiler) compileStruct(n *node, r nodeRequest) *unsupportedTypeError {
	if isTime(n.typ) {
		n.kind, n.shallowCopyable = kindTime, true
		return nil
	}
	n.kind = kindStruct
	if unsupported := c.compileFields(n, r); unsupported != nil {
		return unsupported
	}
	shallowCopyable, pointerFree, minSize := n.skipped == nil, n.skipped == nil, uint64(0)
	for _, f := range n.fields {
		shallowCopyable = shallowCopyable && f.node.shallowCopyable
		pointerFree = pointerFree && f.node.pointerFree
		minSize += f.node.minSize
	}
	n.shallowCopyable, n.minSize = shallowCopyable, max(minSize, 1)
	n.pointerFree = pointerFree && len(n.fields) == n.typ.NumField() // a blank field may contain pointers
	return nil
}

// compileFields partitions the fields of a struct into n.fields and n.skipped. An
// embedded struct is one field, so no field is shadowed. If n has a marshaler,
// unsupported fields are not an error: the marshaler encodes them.
func (c *compiler) compileFields(n *node, r nodeRequest) *unsupportedTypeError {
	skips := c.options.skipPathsFor(n.typ, r.skips)
	for f := range n.typ.Fields() {
		stored := field{name: f.Name, offset: f.Offset, typ: f.Type}
		if c.options.matchSkipPath(skips, f.Name) || isTaggedToSkip(f) || isPadding(f) {
			if !isPadding(f) {
				n.skipped = append(n.skipped, stored)
			}
			continue
		}
		var unsupported *unsupportedTypeError
		stored.node, unsupported = c.compileField(n.typ, f, r.forField(f, skips))
		if unsupported == nil {
			n.fields = append(n.fields, stored)
		} else if n.kind != kindMarshaler {
			return unsupported
		}
	}
	return nil
}

func (c *compiler) compileField(owner reflect.Type, f reflect.StructField, r nodeRequest) (*node, *unsupportedTypeError) {
	// Encoding Userinfo's fields preserves a url.URL exactly, unlike its text form.
	switch {
	case f.IsExported(), embedsStruct(f), owner == userinfoType:
	case !r.allowUnexported, hasProcessLocalState(f.PkgPath):
		return nil, newUnsupportedTypeError(owner, "has type %s", owner)
	case f.Type.Kind() == reflect.Uintptr:
		return nil, newUnsupportedTypeError(f.Type, "is an unexported uintptr").wrapInField(owner, f)
	}
	n, unsupported := c.compileNode(r)
	if unsupported != nil {
		return nil, unsupported.wrapInField(owner, f)
	}
	return n, nil
}

func embedsStruct(f reflect.StructField) bool {
	return f.Anonymous && indirect(f.Type).Kind() == reflect.Struct
}

// collectMarshalerFields lists the fields of r.typ that only its marshaling methods
// encode, so that roundTrip can detect the ones that those methods lose.
func (c *compiler) collectMarshalerFields(r nodeRequest) {
	n := c.nodes[r.id()]
	if n.kind != kindMarshaler || n.marshaler.fromOption || hasLosslessMarshaler(n.typ) {
		return
	}
	r.allowUnexported = true
	if n.typ.Kind() != reflect.Struct {
		valueNode := newNode(n.typ)
		if c.tryCompileByKind(valueNode, r) != nil {
			valueNode = nil
		}
		n.marshalerFields = []field{{typ: n.typ, node: valueNode}}
		return
	}
	skips := c.options.skipPathsFor(n.typ, r.skips)
	for f := range n.typ.Fields() {
		if isDataField(n.typ, f) && !n.isSkipped(f.Name) && n.fieldNode(f.Name) == nil {
			child, _ := c.compileField(n.typ, f, r.forField(f, skips))
			n.marshalerFields = append(n.marshalerFields, field{name: f.Name, offset: f.Offset, typ: f.Type, node: child})
		}
	}
}
