package levee

import (
	"context"
	"errors"
	"fmt"

	"github.com/levee-cache/levee/loader"
)

// A ReadStrategy is how a cache loads: [ReadThrough], [RefreshAhead] or your own.
type ReadStrategy[K comparable, V any] interface {
	loader.Loader[K, V]
	// RefreshAfter is the fraction of the TTL after which a read starts a refresh in
	// the background, or 0 for none.
	RefreshAfter() float64
}

// A WriteStrategy is how a cache writes: [CacheAside], [WriteThrough],
// [WriteBehind] or your own. The cache keeps reads consistent with each call.
type WriteStrategy[K comparable, V any] interface {
	// Write applies one change, and returns the record as it was saved. If cache is
	// true that record is cached. Otherwise the next read loads it.
	Write(ctx context.Context, change Change[K, V]) (saved V, cache bool, err error)
}

// A Change is one Save or Destroy.
type Change[K comparable, V any] struct {
	Key     K
	Value   V // zero if Deleted
	Deleted bool
	// Version is set by WriteBehind. A later change to a key has a higher one.
	Version int64
}

// unwrapLoader returns the loader inside one of this package's strategies, or else read itself.
func unwrapLoader[K comparable, V any](read ReadStrategy[K, V]) loader.Loader[K, V] {
	switch read := read.(type) {
	case readThrough[K, V]:
		return read.Loader
	case refreshAhead[K, V]:
		return read.Loader
	}
	return read
}

func validateReadStrategy[K comparable, V any](read ReadStrategy[K, V]) error {
	if err := validateComponent(read); read == nil || err != nil {
		return err
	}
	if n := read.MaxBatch(); n < 1 {
		return fmt.Errorf("the loader's MaxBatch must be at least 1, got %d", n)
	}
	if after := read.RefreshAfter(); !(after >= 0 && after < 1) {
		return fmt.Errorf("RefreshAfter must be at least 0 and below 1, got %v", after)
	}
	return nil
}

var (
	errNoLoader = errors.New("the loader must not be nil: wrap a repository method in loader.Func, loader.Batch or loader.Rows")
	errNoSave   = errors.New("the strategy's save function must not be nil")
	errNoDelete = errors.New("levee: Config.Write has no del function: pass one to use Destroy")
)

// deleter implements Destroy for the synchronous write strategies.
type deleter[K comparable] func(context.Context, K) error

func (del deleter[K]) canDelete() bool { return del != nil }

func (del deleter[K]) delete(ctx context.Context, key K) error {
	if del == nil {
		return errNoDelete
	}
	return del(ctx, key)
}
