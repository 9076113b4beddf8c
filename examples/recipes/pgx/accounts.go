// Package pgx is the recipe for pgx, and for sqlc, which generates the same row
// types. They need no codec: pgtype's values are cached exactly.
package pgx

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/loader"
)

// An Account is a row of the table accounts.
type Account struct {
	ID       int64
	Token    pgtype.UUID
	Nickname pgtype.Text
	Balance  pgtype.Numeric
	Roles    []string
	Settings map[string]any // jsonb
	Created  pgtype.Timestamptz
}

// NewAccounts loads concurrent misses in one query, and caches the row that a
// Save returns, including the database's defaults.
func NewAccounts(pool *pgxpool.Pool, rdb redis.UniversalClient) (*levee.Cache[int64, Account], error) {
	loadByIDs := func(ctx context.Context, ids []int64) ([]Account, error) {
		rows, _ := getQuerier(ctx, pool).Query(ctx, `SELECT * FROM accounts WHERE id = ANY($1)`, ids) // CollectRows returns the error
		return pgx.CollectRows(rows, pgx.RowToStructByName[Account])
	}
	upsert := func(ctx context.Context, id int64, a Account) (Account, error) {
		rows, _ := getQuerier(ctx, pool).Query(ctx, `
			INSERT INTO accounts (id, nickname, roles, settings) VALUES ($1, $2, $3, $4)
			ON CONFLICT (id) DO UPDATE SET nickname = $2, roles = $3, settings = $4
			RETURNING *`, id, a.Nickname, a.Roles, a.Settings)
		return pgx.CollectOneRow(rows, pgx.RowToStructByName[Account])
	}
	return levee.New(levee.Config[int64, Account]{
		Name:     "account",
		Redis:    rdb,
		TTL:      30 * time.Minute,
		NotFound: pgx.ErrNoRows,
		Read:     levee.ReadThrough(loader.Rows(loadByIDs, func(a Account) int64 { return a.ID })),
		Write:    levee.WriteThrough(upsert, nil),
	})
}

// A querier is the pool, or a transaction.
type querier interface {
	Begin(context.Context) (pgx.Tx, error)
	Query(context.Context, string, ...any) (pgx.Rows, error)
}

type txKey struct{}

// getQuerier returns the context's transaction, or else the pool. A loader under InTx thus
// sees the transaction's rows, and needs no second connection.
func getQuerier(ctx context.Context, pool *pgxpool.Pool) querier {
	if tx, ok := ctx.Value(txKey{}).(pgx.Tx); ok {
		return tx
	}
	return pool
}

// InTx calls fn in a transaction, where it should Invalidate what its own SQL changes.
// levee.Tx wraps the database transaction, so that it ends after the commit.
func InTx(ctx context.Context, pool *pgxpool.Pool, fn func(context.Context, pgx.Tx) error) error {
	return levee.Tx(ctx, func(ctx context.Context) error {
		return pgx.BeginFunc(ctx, getQuerier(ctx, pool), func(tx pgx.Tx) error { return fn(context.WithValue(ctx, txKey{}, tx), tx) })
	})
}
