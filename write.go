package levee

// Every write is a store.Tx: the one in its context, or else a private one. It joins the
// cache's store and each index's, and releasing it finishes them all concurrently.

import (
	"cmp"
	"context"
	"errors"

	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/store"
)

var errNoWrite = errors.New("levee: Config.Write is nil: set it to use Save and Destroy, or write the database yourself inside levee.Tx")

// Save writes a record through Config.Write, and returns it as saved. Once Save has
// returned, no read gets an older value. The error is the database's: a Redis failure
// does not fail the write, unless StrictWrites is set.
//
// For a record whose key the database generates, use [Cache.Create].
func (c *Cache[K, V]) Save(ctx context.Context, key K, value V) (V, error) {
	return c.applyChange(ctx, Change[K, V]{Key: key, Value: value})
}

// Destroy deletes a record from the database, through Config.Write, and otherwise behaves
// like [Cache.Save]. To delete only the cached copy, use [Cache.Invalidate].
func (c *Cache[K, V]) Destroy(ctx context.Context, key K) error {
	_, err := c.applyChange(ctx, Change[K, V]{Key: key, Deleted: true})
	return err
}

func (c *Cache[K, V]) applyChange(ctx context.Context, change Change[K, V]) (saved V, err error) {
	k, err := c.resolveKeyIfOpen(ctx, change.Key)
	strategy, hasDeleter := c.cfg.Write.(interface{ canDelete() bool })
	switch {
	case err != nil:
		return saved, err
	case c.cfg.Write == nil:
		return saved, errNoWrite
	case c.queue != nil:
		return c.queue.enqueueChange(ctx, k.redisKey, change)
	case change.Deleted && hasDeleter && !strategy.canDelete():
		return saved, errNoDelete
	}
	err = runWrite(ctx, store.Direct, func(tx *store.TxRef) (err error) {
		saved, err = c.writeDatabase(ctx, tx, k, change)
		return err
	})
	return saved, err
}

// runWrite calls write in the Tx of ctx, or if there is none, in a new Tx of privateKind.
// It returns write's error, or else any [ErrPending] from ending the Tx.
func runWrite(ctx context.Context, privateKind store.WriteKind, write func(*store.TxRef) error) error {
	tx := optionsFromContext(ctx).acquireTx()
	if tx == nil {
		tx = store.BeginTx(privateKind)
	}
	defer tx.Release(ctx, errs.ErrGoexit) //nolint:errcheck // it has an effect only after runtime.Goexit
	err := write(tx)
	return cmp.Or(err, tx.Release(ctx, err))
}

// writeDatabase marks the affected keys, calls Config.Write, and prepares the cache update.
func (c *Cache[K, V]) writeDatabase(ctx context.Context, tx *store.TxRef, k entryKey[K], change Change[K, V]) (saved V, err error) {
	markIndexes := func(record *V) {
		if !change.Deleted { // a deletion invalidates no negative entry
			c.forEachIndexWrite(tx, k.scope, record, func(w *store.Write, keys []string) { w.Mark(ctx, keys...) })
		}
	}
	markIndexes(&change.Value)
	write, mayCache := tx.Join(c.store), tx.Kind() != store.InTx
	var outcome store.Outcome
	if heads := write.Mark(ctx, k.redisKey); mayCache {
		outcome.MarkerHead, outcome.TagVersion = heads[0], c.store.ReadTagVersion(ctx)
	}
	// Close waits only for the writes that had joined their store by then.
	if err := c.checkOpen(ctx); err != nil {
		return saved, err
	}
	var isExact bool // saved is exactly the database's record
	if err := errs.CallRecovering(func() (err error) {
		saved, isExact, err = c.cfg.Write.Write(ctx, change)
		return err
	}); err != nil {
		return saved, err
	}
	if !isExact {
		markIndexes(nil) // the database may have changed the secondary keys
		return saved, nil
	}
	markIndexes(&saved)
	// The database may have treated a zero key as a request to generate one.
	if mayCache && !change.Deleted && change.Key != *new(K) {
		outcome.Value, _ = c.loader.EncodeWrite(ctx, k.scope, change.Key, saved) // on error, the key is invalidated
		write.SetOutcome(k.redisKey, outcome)
	}
	return saved, nil
}

// Create inserts a record whose key the database generates, and invalidates any negative
// entry for it, in the cache's indexes and Bloom filter too. insert writes the database
// itself, with any Config.Write or none, and returns the key and the record. The next read
// loads the record. The error is as for [Cache.Save].
func (c *Cache[K, V]) Create(ctx context.Context, insert func(context.Context) (K, V, error)) (record V, err error) {
	if insert == nil {
		return record, errors.New("levee: Create's insert must not be nil")
	}
	defer c.store.Begin(store.Direct).Abort(ctx) // it has no keys, but makes Close wait
	if err := c.checkOpen(ctx); err != nil {
		return record, err
	}
	scope, err := c.resolveScope(ctx)
	if err != nil {
		return record, err
	}
	err = runWrite(ctx, store.Direct, func(tx *store.TxRef) error {
		k := entryKey[K]{scope: scope}
		err := errs.CallRecovering(func() (err error) {
			k.key, record, err = insert(ctx)
			return err
		})
		// A failed insert may have committed, so its key is invalidated too if it is known.
		var keys []string
		if err == nil || k.key != *new(K) {
			if keyErr := c.formatRedisKey(&k); keyErr == nil {
				keys = append(keys, k.redisKey)
			} else {
				err = errors.Join(err, keyErr)
			}
		}
		c.invalidateWithIndexes(ctx, tx, scope, keys)
		return err
	})
	return record, err
}
