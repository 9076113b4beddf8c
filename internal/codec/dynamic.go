package codec

import (
	"encoding/json"
	"net/url"
	"reflect"
	"sync"
	"time"
)

// dynamicNodes are the supported dynamic types of an interface. Payloads store an
// index into this list, so it is append-only.
var dynamicNodes, dynamicIDs = compileAll(
	false, "", float64(0), []any(nil), map[string]any(nil),
	int(0), int8(0), int16(0), int32(0), int64(0),
	uint(0), uint8(0), uint16(0), uint32(0), uint64(0), float32(0),
	time.Time{}, time.Duration(0), json.Number(""), json.RawMessage(nil), [16]byte{},
	[]byte(nil), []string(nil), []bool(nil), []int(nil), []int32(nil), []int64(nil), []float32(nil), []float64(nil),
	[]map[string]any(nil), map[any]any(nil), map[string]string(nil), map[string][]string(nil),
	map[string]bool(nil), map[string]int(nil), map[string]int64(nil), map[string]float64(nil),
	url.Values(nil), // an oauth2.Token may hold its raw response as one
)

func compileAll(samples ...any) (nodes []*node, ids map[reflect.Type]uint64) {
	ids = make(map[reflect.Type]uint64, len(samples))
	for i, sample := range samples {
		n, err := compile(reflect.TypeOf(sample))
		if err != nil {
			panic(err)
		}
		nodes, ids[n.typ] = append(nodes, n), uint64(i)
	}
	return nodes, ids
}

// copyOnlyNodes maps a reflect.Type that is not in dynamicNodes to its *node. Such a
// type has no ID for a payload, but can be copied within a process.
var copyOnlyNodes sync.Map

func getCopyNode(t reflect.Type) (*node, error) {
	if id, ok := dynamicIDs[t]; ok {
		return dynamicNodes[id], nil
	}
	if n, ok := copyOnlyNodes.Load(t); ok {
		return n.(*node), nil
	}
	n, err := compile(t)
	if err == nil {
		copyOnlyNodes.Store(t, n)
	}
	return n, err
}
