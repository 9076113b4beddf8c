package ent

import (
	"context"
	"testing"
	"time"

	"entgo.io/ent/dialect"
	entsql "entgo.io/ent/dialect/sql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/examples/internal/tempdb"
	"github.com/levee-cache/levee/examples/recipes/ent/ent"
	"github.com/levee-cache/levee/examples/recipes/ent/ent/user"
	"github.com/levee-cache/levee/leveetest"
)

// setUp returns the cache over a pool of one connection, on which a loader that
// ignored the transaction would block until the context's deadline.
func setUp(t *testing.T) (context.Context, *Users) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	db, remove, err := tempdb.Open()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, remove()) })
	client := ent.NewClient(ent.Driver(entsql.OpenDB(dialect.SQLite, db)))
	require.NoError(t, client.Schema.Create(ctx))
	db.SetMaxOpenConns(1)
	users, err := NewUsers(client, leveetest.NewRedis(t).Client())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, users.Close(context.Background())) })
	return ctx, users
}

func TestHitPreservesEdgesAndSensitiveFields(t *testing.T) {
	ctx, users := setUp(t)
	_, err := users.Register(ctx, "ada", "secret")
	require.NoError(t, err)
	getCached := func() *ent.User {
		_, err := users.Get(ctx, 1)
		require.NoError(t, err)
		ada, ok, err := users.Peek(ctx, 1)
		require.NoError(t, err)
		require.True(t, ok)
		return ada
	}

	pets, err := getCached().Edges.PetsOrErr()
	require.NoError(t, err, "an empty edge must still count as loaded")
	assert.Empty(t, pets)

	require.NoError(t, users.AddPet(ctx, "ada", "Rex"))
	ada := getCached()
	assert.Equal(t, "secret", ada.PasswordHash)
	require.Len(t, ada.Edges.Pets, 1)
	assert.Equal(t, "Rex", ada.Edges.Pets[0].Name)
	_, err = ada.Edges.Pets[0].Edges.OwnerOrErr()
	assert.True(t, ent.IsNotLoaded(err), "actual error: %v", err)
	assert.Equal(t, 1, users.client.User.Query().Where(user.ID(ada.ID)).QueryPets().CountX(ctx))
}

func TestRegisterDeletesNegativeEntries(t *testing.T) {
	ctx, users := setUp(t)
	assertNotFound := func() {
		t.Helper()
		_, err := users.Get(ctx, 1)
		assert.ErrorIs(t, err, levee.ErrNotFound)
		_, err = users.ByName.Get(ctx, "ada")
		assert.ErrorIs(t, err, levee.ErrNotFound)
	}
	assertNotFound()
	assert.ErrorIs(t, users.AddPet(ctx, "ada", "Rex"), levee.ErrNotFound)

	// An externally inserted row shows that the negative entries are cached.
	externalRow := users.client.User.Create().SetName("ada").SetPasswordHash("").SaveX(ctx)
	assertNotFound()
	users.client.User.DeleteOne(externalRow).ExecX(ctx)

	ada, err := users.Register(ctx, "ada", "secret")
	require.NoError(t, err)
	found, err := users.ByName.Get(ctx, "ada")
	require.NoError(t, err)
	assert.Equal(t, ada.ID, found.ID)
}

func TestReadsSeeTheirTransaction(t *testing.T) {
	ctx, users := setUp(t)
	for _, commit := range []bool{false, true} {
		_, err := users.ByName.Get(ctx, "ada")
		require.ErrorIs(t, err, levee.ErrNotFound)

		txCtx, tx, err := users.Begin(ctx)
		require.NoError(t, err)
		ada, err := users.Register(txCtx, "ada", "secret")
		require.NoError(t, err)
		_, err = users.Get(txCtx, ada.ID)
		require.NoError(t, err)
		_, err = users.ByName.Get(levee.Cached(txCtx), "ada")
		require.NoError(t, err)
		if commit {
			require.NoError(t, tx.Commit())
		} else {
			require.NoError(t, tx.Rollback())
		}

		info, err := users.Inspect(ctx, ada.ID)
		require.NoError(t, err)
		assert.NotEqual(t, "fresh", info.State, "reads in the transaction must not be cached")
	}
	_, err := users.ByName.Get(ctx, "ada")
	assert.NoError(t, err)
}
