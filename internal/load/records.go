package load

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/codec"
	"github.com/levee-cache/levee/loader"
)

// records is the part of a load that depends on the cache's types. [Records] is its only
// implementation. The rest of this package is untyped, so that it is not instantiated for
// each cache in a program. Its methods call user code, and can panic.
type records interface {
	checkKey(key any) error
	checkValue(value any) error
	// loadOne calls a loader.Func. ok is false for any other loader.
	loadOne(ctx context.Context, key any) (value any, ok bool, err error)
	// loadMany sets each item's value, or marks it absent. If the loader's result could
	// have a variant of an absent key, it also returns that result by key string.
	loadMany(ctx context.Context, items []*guard.Item) (byKeyString map[string]any, err error)
	formatKey(key any) string
	computeTTL(item *guard.Item) time.Duration
	computeTags(item *guard.Item) []string
	encode(value any) (string, error)
	decode(payload string) (any, error)
	isCopyable(value any) bool
	diff(a, b any) []string
	hasCustomCodec() bool
}

// Records holds a cache's typed functions. Read, TTLFor and Tags may be nil.
type Records[K comparable, V any] struct {
	Codec  *codec.Codec[V]
	Keys   *Keys[K]
	Read   loader.Loader[K, V]
	TTLFor func(K, V) time.Duration
	Tags   func(K, V) []string
}

func (r *Records[K, V]) checkKey(key any) error {
	if _, ok := key.(K); !ok {
		return newKeyTypeError(key, reflect.TypeFor[K]())
	}
	return nil
}

func newKeyTypeError(key any, expected reflect.Type) error {
	return fmt.Errorf("levee: a guard.Func changed a key to a %T; it must stay a %v", key, expected)
}

func (r *Records[K, V]) checkValue(value any) error {
	if _, ok := value.(V); !ok {
		return newValueTypeError(value, reflect.TypeFor[V]())
	}
	return nil
}

func newValueTypeError(value any, expected reflect.Type) error {
	if value == nil && expected.Kind() == reflect.Interface {
		return nil
	}
	return fmt.Errorf("levee: a guard.Func left an item with a %T; it must call next, or set Err, Absent or a Value of type %v", value, expected)
}

// A singleLoader is the implementation of loader.Func.
type singleLoader[K comparable, V any] interface {
	LoadOne(context.Context, K) (V, error)
}

func (r *Records[K, V]) loadOne(ctx context.Context, key any) (value any, ok bool, err error) {
	single, ok := r.Read.(singleLoader[K, V])
	if ok {
		value, err = single.LoadOne(ctx, key.(K))
	}
	return value, ok, err
}

func (r *Records[K, V]) loadMany(ctx context.Context, items []*guard.Item) (byKeyString map[string]any, err error) {
	keys := make([]K, len(items))
	for i, item := range items {
		keys[i] = item.Key.(K)
	}
	found, err := r.Read.Load(ctx, keys)
	if err != nil {
		return nil, err
	}
	complete := true
	for _, item := range items {
		// Not keys[i]: the loader may have sorted its argument.
		if record, ok := found[item.Key.(K)]; ok {
			setValue(item, record)
		} else {
			setAbsent(item)
			complete = false
		}
	}
	if complete || len(found) == 0 || r.Keys.IsExact() && !containsString(reflect.TypeFor[K]()) {
		return nil, nil
	}
	byKeyString = make(map[string]any, len(found))
	for key, record := range found {
		byKeyString[r.Keys.Format(key)] = record
	}
	return byKeyString, nil
}

func (r *Records[K, V]) formatKey(key any) string { return r.Keys.Format(key.(K)) }

func (r *Records[K, V]) computeTTL(item *guard.Item) time.Duration {
	if value, ok := item.Value.(V); ok && r.TTLFor != nil {
		return r.TTLFor(item.Key.(K), value)
	}
	return 0
}

func (r *Records[K, V]) computeTags(item *guard.Item) []string {
	return r.Tags(item.Key.(K), item.Value.(V))
}

func (r *Records[K, V]) encode(value any) (string, error) {
	v, _ := value.(V)
	return r.Codec.Encode(v)
}

func (r *Records[K, V]) decode(payload string) (any, error) { return r.Codec.Decode(payload) }

func (r *Records[K, V]) isCopyable(value any) bool {
	v, _ := value.(V)
	_, err := r.Codec.Copy(&v, "")
	return err == nil
}

func (r *Records[K, V]) diff(a, b any) []string {
	av, _ := a.(V)
	bv, _ := b.(V)
	return r.Codec.Diff(av, bv)
}

func (r *Records[K, V]) hasCustomCodec() bool { return r.Codec.IsCustom() }

// CopyResult returns a copy of result's value for one caller.
func (r *Records[K, V]) CopyResult(result *Result) (V, error) {
	value, _ := result.Value.(V)
	if result.Uncopyable || r.Codec.IsShallowCopyable() {
		return value, nil
	}
	return r.Codec.Copy(&value, result.Payload)
}
