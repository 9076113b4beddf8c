package levee

import (
	"cmp"
	"context"

	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/store"
)

// Tx keeps caches consistent with a database write or transaction that the caller runs
// itself. fn must commit before it returns, and Tx returns its error. Nested calls join
// the outermost.
//
// With the context that fn receives, on any cache:
//   - Invalidate and InvalidateTags mark their targets immediately, and finish when fn
//     returns. If they are called before the commit, a crash after it cannot leave a stale
//     value. Clear clears immediately, and again when fn returns.
//   - Reads behave as under [Bypass], so they see the transaction's own changes and cache
//     nothing that might be rolled back. A read that has no loader behaves as under [Cached].
//   - Save, Create and Destroy write the database, and invalidate.
//   - Set, and Save and Destroy with WriteBehind, return an error.
func Tx(ctx context.Context, fn func(context.Context) error) error {
	ctx, end := Begin(ctx)
	defer end(errs.ErrGoexit) //nolint:errcheck // it has an effect only after runtime.Goexit
	return end(errs.CallRecovering(func() error { return fn(ctx) }))
}

// Begin is [Tx] for code that cannot be put in a closure. Call end after the commit or the
// rollback, with the error if the transaction failed. It returns that error, or
// [ErrPending] for a cache with StrictWrites. Only its first call has an effect, so it can
// also be deferred. Until then, the transaction's keys are not cached.
func Begin(ctx context.Context) (_ context.Context, end func(error) error) {
	ref := optionsFromContext(ctx).acquireTx()
	if ref == nil {
		ref = store.BeginTx(store.InTx)
		ctx = withOptions(ctx, func(o *contextOptions) { o.tx = ref.Tx() })
	}
	return ctx, func(err error) error { return cmp.Or(err, ref.Release(ctx, err)) }
}

// Bypass returns a context with which reads call the loader directly, in the caller's
// goroutine and with the caller's context. They share and store nothing, and pass through
// no guard except guard.Validate.
func Bypass(ctx context.Context) context.Context {
	return withOptions(ctx, func(o *contextOptions) { o.bypass = true })
}

// Cached returns a context with which a read inside [Tx] uses the cache, for keys that the
// Tx has not invalidated. Its misses store nothing. Once the Tx has invalidated a tag of a
// cache, or cleared it, all of that cache's keys count as invalidated.
func Cached(ctx context.Context) context.Context {
	return withOptions(ctx, func(o *contextOptions) { o.cached = true })
}

// contextOptions holds the effects of Tx, Bypass and Cached under one context key, so that
// a hit searches the context once. It is immutable, and its methods accept nil.
type contextOptions struct {
	tx             *store.Tx // may have ended, if the context outlived it
	bypass, cached bool
}

type contextOptionsKey struct{}

func optionsFromContext(ctx context.Context) *contextOptions {
	options, _ := ctx.Value(contextOptionsKey{}).(*contextOptions)
	return options
}

func withOptions(ctx context.Context, modify func(*contextOptions)) context.Context {
	var options contextOptions
	if parent := optionsFromContext(ctx); parent != nil {
		options = *parent
	}
	modify(&options)
	return context.WithValue(ctx, contextOptionsKey{}, &options)
}

func (o *contextOptions) isInTx() bool { return o != nil && o.tx.IsOpen() }

// isDirect reports whether reads call the loader themselves, and store nothing.
func (o *contextOptions) isDirect() bool { return o != nil && (o.bypass || o.tx.IsOpen()) }

// acquireTx returns a reference to the context's Tx, or nil if none is open.
func (o *contextOptions) acquireTx() *store.TxRef {
	if o == nil {
		return nil
	}
	return o.tx.Acquire()
}
