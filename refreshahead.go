package levee

import (
	"fmt"

	"github.com/levee-cache/levee/loader"
)

// RefreshAhead is [ReadThrough] that reloads a value before it expires. Once the
// fraction after of its TTL has elapsed, such as 0.75, the next read returns the value
// and starts a refresh in one process. Readers of hot keys never wait, and keys that are
// not read expire.
func RefreshAhead[K comparable, V any](l loader.Loader[K, V], after float64) ReadStrategy[K, V] {
	return refreshAhead[K, V]{readThrough[K, V]{l}, after}
}

type refreshAhead[K comparable, V any] struct {
	readThrough[K, V]
	after float64
}

func (s refreshAhead[K, V]) RefreshAfter() float64 { return s.after }

func (s refreshAhead[K, V]) validate() error {
	if !(s.after > 0 && s.after < 1) {
		return fmt.Errorf("RefreshAhead's after must be a fraction of the TTL between 0 and 1, such as 0.75, got %v", s.after)
	}
	return s.readThrough.validate()
}
