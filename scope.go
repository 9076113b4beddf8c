package levee

import (
	"context"
	"fmt"
	"strings"

	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/keyspace"
)

// A Scope isolates tenants. It is part of each entry's identity, on every tier: two scopes
// share no entry, load, batch or tag, and [Cache.Clear] and [Cache.InvalidateTags] affect
// only the caller's.
type Scope struct {
	// Of returns the caller's scope, which may be any string. A read or write with an empty
	// scope gets ErrInvalidKey.
	Of func(context.Context) string
	// With adds a scope to a load's context, which has none of its callers' values. Misses
	// in one scope still share a batch.
	With func(context.Context, string) context.Context
}

var errNoScope = fmt.Errorf("%w: Config.Scope.Of found no scope in the context", ErrInvalidKey)

// resolveScope returns the caller's scope, or "" without Config.Scope. It clones the
// string, which may point into a buffer that the caller reuses.
func (c *Cache[K, V]) resolveScope(ctx context.Context) (string, error) {
	if c.cfg.Scope.Of == nil {
		return "", nil
	}
	scope, err := c.callScopeFunc(ctx)
	return strings.Clone(scope), err
}

func (c *Cache[K, V]) callScopeFunc(ctx context.Context) (_ string, err error) {
	defer errs.Recover(&err)
	switch scope := c.cfg.Scope.Of(ctx); {
	case scope == "":
		return "", errNoScope
	case len(scope) > keyspace.MaxKeySize:
		return "", fmt.Errorf("%w: the scope has %d bytes and the limit is %d; hash it", ErrInvalidKey, len(scope), keyspace.MaxKeySize)
	default:
		return scope, nil
	}
}
