// Package loader adapts a repository's read methods for levee.ReadThrough and
// levee.RefreshAhead.
//
// Prefer [Batch] or [Rows] where the repository can fetch many keys in one query:
// concurrent misses are then merged into one query, even those of single Gets.
package loader

import "context"

// A Loader fetches records from the database. It must be safe for concurrent use.
type Loader[K comparable, V any] interface {
	// Load returns the records that exist among keys. A key that it omits is
	// not found, and one that was not requested is ignored.
	Load(ctx context.Context, keys []K) (map[K]V, error)
	// MaxBatch is the maximum number of keys in one call to Load.
	MaxBatch() int
}

// maxBatch is below every common database's limit on the parameters of a statement.
const maxBatch = 500

// Func adapts a function that fetches one record. It reports a missing one with
// the cache's Config.NotFound. A nil pointer is cached and returned as it is,
// but with the TTL of a negative entry. A nil fn returns a nil Loader.
func Func[K comparable, V any](fn func(context.Context, K) (V, error)) Loader[K, V] {
	if fn == nil {
		return nil
	}
	return singleLoader[K, V](fn)
}

// Batch adapts a function that fetches up to 500 records by key. A nil fn returns
// a nil Loader.
func Batch[K comparable, V any](fn func(context.Context, []K) (map[K]V, error)) Loader[K, V] {
	if fn == nil {
		return nil
	}
	return batchLoader[K, V](fn)
}

// Rows adapts a function that fetches up to 500 records in any order, such as a
// query with WHERE id IN. keyOf returns a row's key, which is matched by its key string.
// A nil argument returns a nil Loader.
func Rows[K comparable, V any](fn func(context.Context, []K) ([]V, error), keyOf func(V) K) Loader[K, V] {
	if fn == nil || keyOf == nil {
		return nil
	}
	return Batch(func(ctx context.Context, keys []K) (map[K]V, error) {
		rows, err := fn(ctx, keys)
		if err != nil {
			return nil, err
		}
		records := make(map[K]V, len(rows))
		for _, row := range rows {
			records[keyOf(row)] = row
		}
		return records, nil
	})
}

type singleLoader[K comparable, V any] func(context.Context, K) (V, error)

func (singleLoader[K, V]) MaxBatch() int { return 1 }

// LoadOne avoids allocating a map for each record.
func (fn singleLoader[K, V]) LoadOne(ctx context.Context, key K) (V, error) { return fn(ctx, key) }

func (fn singleLoader[K, V]) Load(ctx context.Context, keys []K) (map[K]V, error) {
	records := make(map[K]V, len(keys))
	for _, key := range keys {
		record, err := fn(ctx, key)
		if err != nil {
			return nil, err
		}
		records[key] = record
	}
	return records, nil
}

type batchLoader[K comparable, V any] func(context.Context, []K) (map[K]V, error)

func (batchLoader[K, V]) MaxBatch() int { return maxBatch }

func (fn batchLoader[K, V]) Load(ctx context.Context, keys []K) (map[K]V, error) {
	return fn(ctx, keys)
}
