package store

import "context"

// An Order is a customer's purchase and its total price.
type Order struct {
	ID       int64  `json:"id"`
	Customer string `json:"customer"`
	Cents    int64  `json:"cents"`
}

// Order returns one order.
func (s *Store) Order(ctx context.Context, id int64) (o Order, err error) {
	err = s.getQuerier(ctx).QueryRowContext(ctx, `SELECT id, customer, cents FROM shop_orders WHERE id = $1`, id).Scan(&o.ID, &o.Customer, &o.Cents)
	return o, err
}

// AddOrder inserts o, and returns it with its id.
func (s *Store) AddOrder(ctx context.Context, o Order) (Order, error) {
	err := s.getQuerier(ctx).QueryRowContext(ctx, `INSERT INTO shop_orders (customer, cents) VALUES ($1, $2) RETURNING id`, o.Customer, o.Cents).Scan(&o.ID)
	return o, err
}
