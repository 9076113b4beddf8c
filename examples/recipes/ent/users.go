// Package ent is the recipe for ent. Entities are cached as they are, with their
// sensitive fields and the edges that the loader loads.
package ent

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/examples/recipes/ent/ent"
	"github.com/levee-cache/levee/examples/recipes/ent/ent/user"
	"github.com/levee-cache/levee/loader"
)

// Users is a cache of users with their pets. A cached entity has no connection, so
// u.QueryPets(), client.User.QueryPets(u) and u.Update() do not work on one. Query
// by its id, as in client.User.Query().Where(user.ID(u.ID)).QueryPets().
type Users struct {
	*levee.Cache[int, *ent.User]
	ByName *levee.Index[string, int, *ent.User]
	client *ent.Client
}

// NewUsers returns the cache. It reports a missing user with levee.ErrNotFound.
func NewUsers(client *ent.Client, rdb redis.UniversalClient) (_ *Users, err error) {
	u := &Users{client: client}
	loadByIDs := func(ctx context.Context, ids []int) ([]*ent.User, error) {
		return u.getClient(ctx).User.Query().Where(user.IDIn(ids...)).WithPets().All(ctx)
	}
	loadByName := func(ctx context.Context, name string) (int, *ent.User, error) {
		return withID(u.getClient(ctx).User.Query().Where(user.Name(name)).WithPets().Only(ctx))
	}
	u.Cache, err = levee.New(levee.Config[int, *ent.User]{
		Name:       "user",
		Redis:      rdb,
		TTL:        30 * time.Minute,
		IsNotFound: ent.IsNotFound,
		Codec:      levee.DefaultCodec[*ent.User](levee.SkipField("*.config")), // an entity's connection
		Read:       levee.ReadThrough(loader.Rows(loadByIDs, func(row *ent.User) int { return row.ID })),
	})
	if err != nil {
		return nil, err
	}
	u.ByName, err = levee.NewIndex(u.Cache, levee.IndexConfig[string, int, *ent.User]{
		Name: "name",
		Of:   func(row *ent.User) string { return row.Name },
		Load: loadByName,
	})
	if err != nil {
		return nil, errors.Join(err, u.Close(context.Background()))
	}
	return u, nil
}

func withID(row *ent.User, err error) (int, *ent.User, error) {
	if err != nil {
		return 0, nil, err
	}
	return row.ID, row, nil
}

// getClient returns the client of the context's transaction, or else u.client. Under
// levee.Begin a loader gets its caller's context, so it sees the transaction's rows
// and needs no second connection.
func (u *Users) getClient(ctx context.Context) *ent.Client {
	if tx := ent.TxFromContext(ctx); tx != nil {
		return tx.Client()
	}
	return u.client
}

var errRolledBack = errors.New("rolled back")

// Begin starts a transaction that the returned context holds. Its commit or
// rollback finishes the invalidations made under that context.
func (u *Users) Begin(ctx context.Context) (context.Context, *ent.Tx, error) {
	tx, err := u.client.Tx(ctx)
	if err != nil {
		return ctx, nil, err
	}
	ctx, end := levee.Begin(ctx)
	tx.OnCommit(func(next ent.Committer) ent.Committer {
		return ent.CommitFunc(func(ctx context.Context, tx *ent.Tx) error { return end(next.Commit(ctx, tx)) })
	})
	tx.OnRollback(func(next ent.Rollbacker) ent.Rollbacker {
		return ent.RollbackFunc(func(ctx context.Context, tx *ent.Tx) error {
			defer func() { _ = end(errRolledBack) }()
			return next.Rollback(ctx, tx)
		})
	})
	return ent.NewTxContext(ctx, tx), tx, nil
}

// Register inserts a user, whose id and name may have negative entries.
func (u *Users) Register(ctx context.Context, name, passwordHash string) (*ent.User, error) {
	return u.Create(ctx, func(ctx context.Context) (int, *ent.User, error) {
		return withID(u.getClient(ctx).User.Create().SetName(name).SetPasswordHash(passwordHash).Save(ctx))
	})
}

// AddPet adds a pet to the user named ownerName, in a new transaction.
func (u *Users) AddPet(ctx context.Context, ownerName, petName string) error {
	ctx, tx, err := u.Begin(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // does nothing after Commit

	// Only the id is needed, so a cached user is sufficient.
	owner, err := u.ByName.Get(levee.Cached(ctx), ownerName)
	if err != nil {
		return err
	}
	if err := tx.Pet.Create().SetName(petName).SetOwnerID(owner.ID).Exec(ctx); err != nil {
		return err
	}
	if err := u.Invalidate(ctx, owner.ID); err != nil {
		return err
	}
	return tx.Commit()
}
