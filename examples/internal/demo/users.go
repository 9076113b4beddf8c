package demo

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
)

// A User is a row of [Users].
type User struct {
	Name     string
	Revision int // set by the database
}

// Users is a fake repository. It prints each call, so that an example shows which of
// its steps query the database.
type Users struct {
	mu   sync.Mutex
	rows map[int64]User
}

// NewUsers returns a table of users 1, 2 and 3.
func NewUsers() *Users {
	return &Users{rows: map[int64]User{1: {"Ada", 1}, 2: {"Brian", 1}, 3: {"Chen", 1}}}
}

// ByID returns one user, or sql.ErrNoRows.
func (u *Users) ByID(ctx context.Context, id int64) (User, error) {
	users, err := u.ByIDs(ctx, []int64{id})
	if err == nil && len(users) == 0 {
		err = sql.ErrNoRows
	}
	return users[id], err
}

// ByIDs returns the users that exist among ids.
func (u *Users) ByIDs(_ context.Context, ids []int64) (map[int64]User, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	fmt.Println("    database: SELECT", ids)
	users := map[int64]User{}
	for _, id := range ids {
		if user, ok := u.rows[id]; ok {
			users[id] = user
		}
	}
	return users, nil
}

// Upsert stores a user, and returns the row as it was stored.
func (u *Users) Upsert(_ context.Context, id int64, user User) (User, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	fmt.Println("    database: UPSERT", id, user.Name)
	user.Revision = u.rows[id].Revision + 1
	u.rows[id] = user
	return user, nil
}

// Save is Upsert without the row.
func (u *Users) Save(ctx context.Context, id int64, user User) error {
	_, err := u.Upsert(ctx, id, user)
	return err
}

// Delete removes a user.
func (u *Users) Delete(_ context.Context, id int64) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	fmt.Println("    database: DELETE", id)
	delete(u.rows, id)
	return nil
}
