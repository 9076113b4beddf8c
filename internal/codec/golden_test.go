package codec

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// everyKind has a field of each kind. Its field names are hashed into the golden fingerprint.
type everyKind struct {
	B bool
	I int64
	U uint16
	F float64
	S string
	Y []byte
	Z [2]byte
	T time.Time
	P *int8
	L []string
	A [1]uint32
	M map[string]int32
	E struct{}
	D any
	X decimal
}

func sampleEveryKind() everyKind {
	return everyKind{
		true, -300, 7, 1.5, "s", []byte("y"), [2]byte{1, 2}, time.Unix(1e9, 5).In(time.FixedZone("", 3600)),
		new(int8(1)), []string{"l"}, [1]uint32{9}, map[string]int32{"k": 2}, struct{}{}, "d", newDecimal(15, -1),
	}
}

func assertGolden[V any](t *testing.T, c *Codec[V], v V, fingerprint, compact, named string) {
	t.Helper()
	assert.Equal(t, fingerprint, fmt.Sprintf("%016x", c.Fingerprint()))
	payload, err := c.Encode(v)
	require.NoError(t, err)
	assert.Equal(t, compact, hex.EncodeToString([]byte(payload)))
	payload, err = c.EncodeNamed(nil, v)
	require.NoError(t, err)
	assert.Equal(t, named, hex.EncodeToString([]byte(payload)))
	for method, actual := range roundTrips(t, c, v) {
		assert.Equal(t, v, actual, method)
	}
}

// Deployed application versions share these bytes. To change them, add a format.
func TestGoldenPayloads(t *testing.T) {
	assertGolden(t, mustDefault[everyKind](t), sampleEveryKind(), "f2a9cc1685532e55",
		"0201d70407bff003017301017902010280a8d6b9070582e101010202016c010902016b040002016401053135652d3100",
		"030c0f01420001014901d70401550207014603bff0030153040173015905010179015a0602010201540780a8d6b9070582e101015008010102014c090204016c01410a010209014d0b0204016b010401450c0001440d0204016401580e0117636f6465632e646563696d616c2061732062696e617279053135652d3100")
	assertGolden(t, mustDefault[string](t), "hi", "0d7bb21422c1a7fd", "016869", "0304026869")
	assertGolden(t, newPassthroughCodec("v1"), []byte("hi"), "2eedaa648c53c87d", "016869", "04227631226869")
}

func TestGoldenAnnotations(t *testing.T) {
	type annotated struct {
		Times []time.Time
		Lossy lossy
	}
	instant := time.Unix(0, 0)
	v := annotated{[]time.Time{instant.In(mustLoadLocation(t, "Asia/Tokyo")), instant.In(time.FixedZone("X", 60)), instant.In(time.FixedZone("", 60))}, lossy{"n", []int{1}}}
	data, annotations := Split(mustEncode(t, v))
	assert.Equal(t, "\x01"+"\x01\x00\x0aAsia/Tokyo"+"\x06\x01\x01X"+"\x0a\x00\x00"+"\x0f\x02\x0e\x03\x0c\x01\x06secret\x09\x02\x01\x02", annotations)
	assert.Equal(t, "\x06\x26"+annotations+data, mustEncode(t, v))
}

func TestGoldenIdentity(t *testing.T) {
	assert.Equal(t, "02fc20d1bff05a33", fmt.Sprintf("%016x", DefaultKeyIdentity[dailyKey, *row]()))
	assert.Equal(t, "8b4b0d3ba70e74d7", fmt.Sprintf("%016x", CustomKeyIdentity[dailyKey, *row]()))
}

func TestGoldenInterfaceTypes(t *testing.T) {
	var names string
	for _, n := range dynamicNodes {
		names += n.typ.String() + ";"
	}
	assert.Equal(t, "bool;string;float64;[]interface {};map[string]interface {};int;int8;int16;int32;int64;uint;uint8;uint16;"+
		"uint32;uint64;float32;time.Time;time.Duration;json.Number;"+fmt.Sprintf("%T;", json.RawMessage{})+
		"[16]uint8;[]uint8;[]string;[]bool;[]int;[]int32;"+
		"[]int64;[]float32;[]float64;[]map[string]interface {};map[interface {}]interface {};map[string]string;"+
		"map[string][]string;map[string]bool;map[string]int;map[string]int64;map[string]float64;url.Values;", names)
}
