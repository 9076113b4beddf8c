package main

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee-cache/levee/examples/internal/tempdb"
)

const (
	productCount    = 10_000
	connectionCount = 8
)

type product struct {
	ID          int64
	Name        string
	UpdateCount int64 // the number of external updates
}

// A database is a table of products 1 to 10,000.
type database struct {
	pool        *sql.DB
	remove      func() error
	updateCount atomic.Int64 // of product 1

	mu            sync.Mutex
	queryDuration time.Duration
	queryStarts   []time.Time
}

func openDatabase(ctx context.Context) (*database, error) {
	pool, remove, err := tempdb.Open()
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(connectionCount)
	pool.SetMaxIdleConns(connectionCount)
	_, err = pool.ExecContext(ctx, `
		CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT NOT NULL, update_count INTEGER NOT NULL);
		WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < ?)
		INSERT INTO products SELECT id, 'product ' || id, 0 FROM ids`, productCount)
	if err != nil {
		return nil, errors.Join(err, remove())
	}
	return &database{pool: pool, remove: remove}, nil
}

// reset sets how long a query holds its connection, and returns the start times of the
// queries since the last reset.
func (db *database) reset(queryDuration time.Duration) (queryStarts []time.Time) {
	db.mu.Lock()
	defer db.mu.Unlock()
	queryStarts, db.queryStarts, db.queryDuration = db.queryStarts, nil, queryDuration
	return queryStarts
}

func (db *database) getProduct(ctx context.Context, id int64) (p product, err error) {
	db.mu.Lock()
	db.queryStarts = append(db.queryStarts, time.Now())
	queryDuration := db.queryDuration
	db.mu.Unlock()

	conn, err := db.pool.Conn(ctx)
	if err != nil {
		return p, err
	}
	defer conn.Close()
	time.Sleep(queryDuration)
	err = conn.QueryRowContext(ctx, `SELECT id, name, update_count FROM products WHERE id = ?`, id).Scan(&p.ID, &p.Name, &p.UpdateCount)
	return p, err
}

// updateExternally changes product 1 without invalidating any cache.
func (db *database) updateExternally(ctx context.Context) error {
	if _, err := db.pool.ExecContext(ctx, `UPDATE products SET update_count = update_count + 1 WHERE id = 1`); err != nil {
		return err
	}
	db.updateCount.Add(1)
	return nil
}
