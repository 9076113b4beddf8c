package levee

import "context"

// CacheAside writes the database and then invalidates the key, so the next read
// loads the record as the database stored it. It is the safe default. del
// may be nil if Destroy is not used.
func CacheAside[K comparable, V any](save func(context.Context, K, V) error, del func(context.Context, K) error) WriteStrategy[K, V] {
	return cacheAside[K, V]{save, del}
}

type cacheAside[K comparable, V any] struct {
	save func(context.Context, K, V) error
	deleter[K]
}

func (s cacheAside[K, V]) Write(ctx context.Context, change Change[K, V]) (saved V, cache bool, err error) {
	if change.Deleted {
		return saved, false, s.delete(ctx, change.Key)
	}
	return change.Value, false, s.save(ctx, change.Key, change.Value)
}

func (s cacheAside[K, V]) validate() error {
	if s.save == nil {
		return errNoSave
	}
	return nil
}
