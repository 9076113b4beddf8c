package codec

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func benchmarkCodec[V any](b *testing.B, v V) {
	c, payload := mustDefault[V](b), mustEncode(b, v)
	run := func(name string, call func() error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			var err error
			for b.Loop() {
				err = call()
			}
			require.NoError(b, err)
			b.ReportMetric(float64(len(payload)), "payload-bytes")
		})
	}
	run("Encode", func() error { _, err := c.Encode(v); return err })
	run("Decode", func() error { _, err := c.Decode(payload); return err })
	run("Copy", func() error { _, err := c.Copy(&v, payload); return err })
}

func BenchmarkRow(b *testing.B)        { benchmarkCodec(b, sampleRow()) }
func BenchmarkRowPointer(b *testing.B) { benchmarkCodec(b, new(sampleRow())) }
func BenchmarkString(b *testing.B)     { benchmarkCodec(b, strings.Repeat("x", 290)) }
func BenchmarkBytes(b *testing.B)      { benchmarkCodec(b, make([]byte, 290)) }

func BenchmarkDocument(b *testing.B) {
	benchmarkCodec(b, map[string]any{"id": 7.0, "name": "seven", "tags": []any{"a", "b"}, "owner": map[string]any{"admin": true}})
}
