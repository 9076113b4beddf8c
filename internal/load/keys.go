package load

import (
	"fmt"

	"github.com/levee-cache/levee/internal/codec"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/keyspace"
)

// Keys validates a cache's keys, and formats them as key strings.
type Keys[K comparable] struct {
	format     *codec.KeyFormat[K] // used if custom is nil
	custom     func(K) string
	clone      func(K) K       // nil if assignment copies a key
	validators []func(K) error // from guard.Validate
}

// NewKeys uses the default format if custom is nil. Each validator is a func(K) error.
func NewKeys[K comparable](custom func(K) string, validators []any) (keys *Keys[K], err error) {
	keys = &Keys[K]{custom: custom, clone: codec.NewKeyCloner[K]()}
	for _, validate := range validators {
		keys.validators = append(keys.validators, validate.(func(K) error))
	}
	if custom == nil {
		keys.format, err = codec.NewKeyFormat[K]()
	}
	return keys, err
}

// IsExact reports whether two keys are equal exactly when their key strings are.
func (k *Keys[K]) IsExact() bool { return k.custom == nil && k.format.IsExact() }

// Clone returns a copy of key that shares no memory with it, since the caller may reuse that.
func (k *Keys[K]) Clone(key K) K {
	if k.clone == nil {
		return key
	}
	return k.clone(key)
}

// FormatRedisKey validates key, and returns prefix followed by its key string.
func (k *Keys[K]) FormatRedisKey(prefix string, key K) (redisKey string, err error) {
	defer errs.Recover(&err)
	for _, validate := range k.validators {
		if err := validate(key); err != nil {
			return "", fmt.Errorf("%w: %w", errs.ErrInvalidKey, err)
		}
	}
	redisKey = k.appendTo(prefix, key)
	if size := len(redisKey) - len(prefix); size > keyspace.MaxKeySize {
		return "", fmt.Errorf("%w: it has %d bytes and the limit is %d; hash long keys in Config.Key", errs.ErrInvalidKey, size, keyspace.MaxKeySize)
	}
	return redisKey, nil
}

// Format returns the key string of key, without validation. It calls user code, and can panic.
func (k *Keys[K]) Format(key K) string { return k.appendTo("", key) }

func (k *Keys[K]) appendTo(prefix string, key K) string {
	if k.custom != nil {
		return prefix + k.custom(key)
	}
	var buffer [128]byte
	return string(k.format.Append(append(buffer[:0], prefix...), key))
}
