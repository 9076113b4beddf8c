package levee

import "context"

// WriteThrough writes the database and then caches the record that save
// returns, so the next read is a hit. That record must be what the loader would
// now return, with the database's defaults and triggers applied. When writes to a
// key overlap, none of them is cached. del may be nil if Destroy is not used.
func WriteThrough[K comparable, V any](save func(context.Context, K, V) (V, error), del func(context.Context, K) error) WriteStrategy[K, V] {
	return writeThrough[K, V]{save, del}
}

type writeThrough[K comparable, V any] struct {
	save func(context.Context, K, V) (V, error)
	deleter[K]
}

func (s writeThrough[K, V]) Write(ctx context.Context, change Change[K, V]) (saved V, cache bool, err error) {
	if change.Deleted {
		return saved, false, s.delete(ctx, change.Key)
	}
	saved, err = s.save(ctx, change.Key, change.Value)
	return saved, true, err
}

func (s writeThrough[K, V]) validate() error {
	if s.save == nil {
		return errNoSave
	}
	return nil
}
