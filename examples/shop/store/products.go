package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// A Product is an item for sale. The store never changes its SKU or Category.
type Product struct {
	ID       int64  `json:"id"`
	SKU      string `json:"sku"`
	Category string `json:"category"`
	Cents    int64  `json:"cents"`
	Stock    int64  `json:"stock"`
}

// ProductsByID returns the products that exist among ids, which must not be empty.
func (s *Store) ProductsByID(ctx context.Context, ids []int64) ([]Product, error) {
	placeholders, args := make([]string, len(ids)), make([]any, len(ids))
	for i, id := range ids {
		placeholders[i], args[i] = "$"+strconv.Itoa(i+1), id
	}
	return s.queryProducts(ctx, "id IN ("+strings.Join(placeholders, ", ")+")", args...)
}

// ProductsByCategory returns the products of a category, cheapest first.
func (s *Store) ProductsByCategory(ctx context.Context, category string) ([]Product, error) {
	return s.queryProducts(ctx, "category = $1 ORDER BY cents, id", category)
}

func (s *Store) queryProducts(ctx context.Context, where string, args ...any) ([]Product, error) {
	rows, err := s.getQuerier(ctx).QueryContext(ctx, "SELECT id, sku, category, cents, stock FROM shop_products WHERE "+where, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	products := []Product{}
	for rows.Next() {
		var p Product
		if err := rows.Scan(&p.ID, &p.SKU, &p.Category, &p.Cents, &p.Stock); err != nil {
			return nil, err
		}
		products = append(products, p)
	}
	return products, rows.Err()
}

// ProductBySKU returns one product.
func (s *Store) ProductBySKU(ctx context.Context, sku string) (Product, error) {
	products, err := s.queryProducts(ctx, "sku = $1", sku)
	if len(products) == 0 {
		return Product{}, cmp.Or(err, sql.ErrNoRows)
	}
	return products[0], err
}

// AddProduct inserts p, and returns it with its id.
func (s *Store) AddProduct(ctx context.Context, p Product) (Product, error) {
	err := s.getQuerier(ctx).QueryRowContext(ctx, `INSERT INTO shop_products (sku, category, cents, stock) VALUES ($1, $2, $3, $4)
		ON CONFLICT (sku) DO NOTHING RETURNING id`, p.SKU, p.Category, p.Cents, p.Stock).Scan(&p.ID)
	if errors.Is(err, sql.ErrNoRows) {
		err = fmt.Errorf("%w: the SKU already exists", ErrConflict)
	}
	return p, err
}

// DecrementStock subtracts quantity from the stock of product id, and returns its unit price.
func (s *Store) DecrementStock(ctx context.Context, id, quantity int64) (cents int64, err error) {
	err = s.getQuerier(ctx).QueryRowContext(ctx, `UPDATE shop_products SET stock = stock - $1 WHERE id = $2 AND stock >= $1 RETURNING cents`,
		quantity, id).Scan(&cents)
	if errors.Is(err, sql.ErrNoRows) {
		err = fmt.Errorf("%w: product %d is not in stock", ErrConflict, id)
	}
	return cents, err
}
