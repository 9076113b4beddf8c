package codec

import (
	"fmt"
	"reflect"

	"github.com/cespare/xxhash/v2"
)

// DefaultKeyIdentity returns a nonzero hash of the names of K and V, and of the path
// and kind of each part of K's default key string. It is stable across application
// versions in which those are unchanged.
func DefaultKeyIdentity[K comparable, V any]() uint64 {
	var layout string
	if keys, err := NewKeyFormat[K](); err == nil {
		for _, p := range keys.parts {
			layout += fmt.Sprintln(p.path, p.kind)
		}
	}
	return hashIdentity[K, V](layout)
}

// CustomKeyIdentity returns a nonzero hash of the names of K and V only, because
// Config.Key defines the layout of the key string.
func CustomKeyIdentity[K comparable, V any]() uint64 { return hashIdentity[K, V]("") }

func hashIdentity[K comparable, V any](keyLayout string) uint64 {
	return max(xxhash.Sum64String(fmt.Sprintln(reflect.TypeFor[V](), reflect.TypeFor[K]())+keyLayout), 1)
}
