package levee

import "github.com/levee-cache/levee/loader"

// ReadThrough loads a key when a read misses it, and caches the result. Concurrent
// misses of a key, in any number of processes, share one load.
func ReadThrough[K comparable, V any](l loader.Loader[K, V]) ReadStrategy[K, V] {
	return readThrough[K, V]{l}
}

type readThrough[K comparable, V any] struct {
	loader.Loader[K, V]
}

func (readThrough[K, V]) RefreshAfter() float64 { return 0 }

func (s readThrough[K, V]) validate() error {
	if s.Loader == nil {
		return errNoLoader
	}
	return nil
}
