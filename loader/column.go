package loader

import (
	"context"
	"database/sql"
	"iter"
)

// Column streams the results of a query that selects one column, in the form that
// guard.BloomConfig.Keys takes:
//
//	Keys: loader.Column[int64](db, "SELECT id FROM users")
//
// For Cache.Warm, call the result with a context. Each iteration runs the query,
// and holds one of db's connections until it ends. An error is yielded last.
func Column[K comparable](db *sql.DB, query string, args ...any) func(context.Context) iter.Seq2[K, error] {
	return func(ctx context.Context) iter.Seq2[K, error] {
		return func(yield func(K, error) bool) {
			if err := scanColumn(ctx, db, query, args, yield); err != nil {
				yield(*new(K), err)
			}
		}
	}
}

func scanColumn[K comparable](ctx context.Context, db *sql.DB, query string, args []any, yield func(K, error) bool) error {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var key K
		if err := rows.Scan(&key); err != nil {
			return err
		}
		if !yield(key, nil) {
			return nil
		}
	}
	return rows.Err()
}
