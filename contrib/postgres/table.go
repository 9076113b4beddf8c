package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/levee-cache/levee"
)

// A Table associates one table with one cache. Create it with [Rows] or [Func].
type Table struct {
	name    string
	columns []string
	cache   clearer
	// check validates the arguments.
	check func() error
	// bind returns the table's invalidator, once the types of its columns are known.
	bind func([]column) (invalidator, error)
}

type clearer interface {
	ClearAll(context.Context) error
}

// A row contains the text values of the followed columns. NULL is nil.
type row [][]byte

type invalidator func(context.Context, []row) error

// Rows invalidates the key of each row that is inserted, updated or deleted. If the
// key changes, both the old and the new key are invalidated. TRUNCATE clears the
// cache.
//
// table uses SQL syntax, such as `users` or `billing."Invoice"`. columns form the
// key, and default to the primary key. For a child table, specify the column that
// references the parent's key.
//
// A single column is scanned into K as pgx would scan it. If K is a struct, each
// field receives the column with a matching name, ignoring case, "_" and a trailing
// "id", and other fields receive the remaining columns in order. NULL is scanned as
// the zero value.
func Rows[K comparable, V any](table string, c *levee.Cache[K, V], columns ...string) Table {
	t := Func(table, c, func(ctx context.Context, keys ...K) error {
		err := c.Invalidate(ctx, keys...)
		if errors.Is(err, levee.ErrInvalidKey) && !isCacheUnavailable(err) {
			return nil // a key that the cache rejects has no entry
		}
		return err
	}, columns...)
	if c != nil {
		t.check = func() error {
			if errors.Is(c.Invalidate(context.Background()), levee.ErrInvalidKey) {
				return errors.New("the cache has a Scope: use Func, and set each row's scope on the context")
			}
			return nil
		}
	}
	return t
}

// Func is like [Rows] with a custom invalidate function, for tags, scopes and
// computed keys. The columns are scanned into R, and invalidate receives the old and
// new values of a batch of rows, after their commits are visible. It may receive a
// row more than once. TRUNCATE clears c in every scope.
//
// invalidate must return the cache's errors and honor its context, which has a 10 s
// timeout. It is retried after [levee.ErrPending]. After any other error or a panic,
// c is cleared.
func Func[R any, K comparable, V any](table string, c *levee.Cache[K, V], invalidate func(ctx context.Context, rows ...R) error, columns ...string) Table {
	check := func() error {
		if c == nil || invalidate == nil {
			return errors.New("the cache and the invalidate function must not be nil")
		}
		return nil
	}
	bind := func(columns []column) (invalidator, error) {
		scanner, err := newScanner[R](columns)
		if err != nil {
			return nil, err
		}
		return func(ctx context.Context, rows []row) error {
			values, err := scanner.scan(rows)
			if err != nil {
				return err
			}
			return invalidate(ctx, values...)
		}, nil
	}
	return Table{name: table, columns: slices.Clone(columns), cache: c, check: check, bind: bind}
}

func checkTables(tables []Table) error {
	if len(tables) == 0 {
		return errors.New("Config.Tables: must not be empty: create entries with Rows or Func")
	}
	var errs []error
	for i, table := range tables {
		if table.check == nil {
			return fmt.Errorf("Config.Tables[%d]: must not be the zero Table: create it with Rows or Func", i)
		}
		errs = append(errs, table.wrapError(table.check()))
	}
	return errors.Join(errs...)
}

// wrapError prefixes a non-nil err with the table's name.
func (t *Table) wrapError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("Config.Tables: %s: %w", t.name, err)
}
