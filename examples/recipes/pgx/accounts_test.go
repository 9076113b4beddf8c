package pgx

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/leveetest"
)

func TestAccounts(t *testing.T) {
	// With one connection, a loader that ignored the transaction would wait for the deadline.
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	pool, err := pgxpool.New(ctx, testenv.StartPostgres(t, "fsync=off").URL+"&pool_max_conns=1")
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	_, err = pool.Exec(ctx, `
		CREATE TABLE accounts (
			id bigint PRIMARY KEY, token uuid DEFAULT gen_random_uuid(), nickname text, balance numeric DEFAULT 0,
			roles text[], settings jsonb, created timestamptz DEFAULT now());
		INSERT INTO accounts (id, balance, roles, settings)
			VALUES (1, 123456789012345678901234567890.05, '{}', '{"theme": {"dark": true, "sizes": [1, 2.5, null]}}')`)
	require.NoError(t, err)
	r := leveetest.NewRedis(t)
	openCache := func() *levee.Cache[int64, Account] {
		accounts, err := NewAccounts(pool, r.Client())
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, accounts.Close(context.Background())) })
		return accounts
	}
	writer, reader := openCache(), openCache()
	get := func(ctx context.Context, cache *levee.Cache[int64, Account], id int64) Account {
		account, err := cache.Get(ctx, id)
		require.NoError(t, err)
		return account
	}
	transfer := func(ctx context.Context, from, to int64, amount string) error {
		return InTx(ctx, pool, func(ctx context.Context, tx pgx.Tx) error {
			const add = `UPDATE accounts SET balance = balance + $2::numeric * $3 WHERE id = $1 RETURNING id`
			if err := tx.QueryRow(ctx, add, from, amount, -1).Scan(nil); err != nil {
				return err
			}
			if err := tx.QueryRow(ctx, add, to, amount, 1).Scan(nil); err != nil {
				return err
			}
			return writer.Invalidate(ctx, from, to)
		})
	}

	get(ctx, writer, 1)
	_, err = writer.Get(ctx, 2)
	require.ErrorIs(t, err, pgx.ErrNoRows)
	_, err = writer.Save(ctx, 2, Account{Nickname: pgtype.Text{String: "ada", Valid: true}, Roles: []string{"admin"}})
	require.NoError(t, err)
	for _, id := range []int64{1, 2} {
		assert.Equal(t, get(levee.Bypass(ctx), writer, id), get(ctx, reader, id), "a hit equals the row")
	}
	assert.Zero(t, reader.Stats().Loads)

	require.NoError(t, transfer(ctx, 1, 2, "0.05"))
	require.ErrorIs(t, transfer(ctx, 2, 3, "0.05"), pgx.ErrNoRows)
	for id, expected := range map[int64]string{1: "123456789012345678901234567890.00", 2: "0.05"} {
		balance, err := get(ctx, reader, id).Balance.Value()
		require.NoError(t, err)
		assert.Equal(t, expected, balance)
	}

	errRollback := errors.New("rollback")
	require.ErrorIs(t, InTx(ctx, pool, func(ctx context.Context, _ pgx.Tx) error {
		_, err := writer.Save(ctx, 3, Account{Roles: []string{"new"}})
		require.NoError(t, err)
		require.NoError(t, transfer(ctx, 2, 3, "0.05"))
		assert.EqualValues(t, 5, get(ctx, writer, 3).Balance.Int.Int64(), "a read sees its transaction's rows")
		return errRollback
	}), errRollback)
	_, err = reader.Get(ctx, 3)
	assert.ErrorIs(t, err, pgx.ErrNoRows)
	assert.EqualValues(t, 5, get(ctx, reader, 2).Balance.Int.Int64())
}
