package store

import (
	"context"
	"encoding/json"
)

// A Cart maps product ids to quantities.
type Cart map[int64]int64

// Cart returns a customer's cart.
func (s *Store) Cart(ctx context.Context, customer string) (cart Cart, err error) {
	var items []byte
	if err = s.getQuerier(ctx).QueryRowContext(ctx, `SELECT items FROM shop_carts WHERE customer = $1`, customer).Scan(&items); err == nil {
		err = json.Unmarshal(items, &cart)
	}
	return cart, err
}

// SaveCart creates or replaces a customer's cart.
func (s *Store) SaveCart(ctx context.Context, customer string, cart Cart) error {
	items, err := json.Marshal(cart)
	if err == nil {
		_, err = s.getQuerier(ctx).ExecContext(ctx, `INSERT INTO shop_carts (customer, items) VALUES ($1, $2)
			ON CONFLICT (customer) DO UPDATE SET items = excluded.items`, customer, string(items))
	}
	return err
}

// DeleteCart removes a customer's cart, if there is one.
func (s *Store) DeleteCart(ctx context.Context, customer string) error {
	_, err := s.getQuerier(ctx).ExecContext(ctx, `DELETE FROM shop_carts WHERE customer = $1`, customer)
	return err
}
