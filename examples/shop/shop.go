package main

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/examples/shop/store"
)

// productTag is on every list that shows the product.
func productTag(id int64) string { return "product:" + strconv.FormatInt(id, 10) }

// runInTx runs fn in a database transaction. The keys that fn invalidates get a write
// marker before the commit and are deleted after it, so a crash in between leaves no
// stale entry.
func (s *shop) runInTx(ctx context.Context, fn func(context.Context) error) error {
	return levee.Tx(ctx, func(ctx context.Context) error { return s.store.InTx(ctx, fn) })
}

func (s *shop) addProduct(ctx context.Context, p store.Product) (store.Product, error) {
	err := s.runInTx(ctx, func(ctx context.Context) (err error) {
		if p, err = s.store.AddProduct(ctx, p); err != nil {
			return err
		}
		// A new row is invalidated too. That deletes any negative entry for its id or SKU, and
		// adds the id to the Bloom filter.
		return errors.Join(s.products.Invalidate(ctx, p.ID), s.categories.Invalidate(ctx, p.Category))
	})
	return p, err
}

func (s *shop) placeOrder(ctx context.Context, customer string, items store.Cart) (store.Order, error) {
	order := store.Order{Customer: customer}
	err := s.runInTx(ctx, func(ctx context.Context) (err error) {
		ids := slices.Sorted(maps.Keys(items)) // so that two orders lock their rows in the same order
		var tags []string
		for _, id := range ids {
			cents, err := s.store.DecrementStock(ctx, id, items[id])
			if err != nil {
				return err
			}
			order.Cents += cents * items[id]
			tags = append(tags, productTag(id))
		}
		if order, err = s.store.AddOrder(ctx, order); err != nil {
			return err
		}
		return errors.Join(s.products.Invalidate(ctx, ids...), s.categories.InvalidateTags(ctx, tags...), s.orders.Invalidate(ctx, order.ID))
	})
	return order, err
}

// writeCarts flushes queued carts to the database, one batch per transaction. A table
// with a version column should also skip changes whose Version is not newer.
func (s *shop) writeCarts(ctx context.Context, changes []levee.Change[string, store.Cart]) error {
	return s.store.InTx(ctx, func(ctx context.Context) (err error) {
		for _, change := range changes {
			if change.Deleted {
				err = s.store.DeleteCart(ctx, change.Key)
			} else {
				err = s.store.SaveCart(ctx, change.Key, change.Value)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
