package loader_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/levee-cache/levee/loader"
)

var errColumn = errors.New("the database failed")

// echoDB is a database whose queries return their arguments, one per row. The query
// "fail query" fails immediately, and "fail rows" fails after its last row.
type echoDB struct{ driver.Conn }

func (db echoDB) Connect(context.Context) (driver.Conn, error) { return db, nil }
func (echoDB) Driver() driver.Driver                           { return nil }
func (echoDB) Close() error                                    { return nil }

func (echoDB) QueryContext(_ context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	switch query {
	case "fail query":
		return nil, errColumn
	case "fail rows":
		return &echoRows{args, errColumn}, nil
	}
	return &echoRows{args, io.EOF}, nil
}

type echoRows struct {
	remaining []driver.NamedValue
	finalErr  error
}

func (*echoRows) Columns() []string { return []string{"id"} }
func (*echoRows) Close() error      { return nil }

func (r *echoRows) Next(row []driver.Value) error {
	if len(r.remaining) == 0 {
		return r.finalErr
	}
	row[0], r.remaining = r.remaining[0].Value, r.remaining[1:]
	return nil
}

func TestColumn(t *testing.T) {
	for name, tc := range map[string]struct {
		query         string
		rows          []any
		expected      []int64
		expectedError string
	}{
		"all rows":         {rows: []any{1, 2}, expected: []int64{1, 2}},
		"no rows":          {},
		"the caller stops": {query: "fail rows", rows: []any{1, 2, 3, 4}, expected: []int64{1, 2, 3}},
		"the query fails":  {query: "fail query", expectedError: errColumn.Error()},
		"the rows fail":    {query: "fail rows", rows: []any{1}, expected: []int64{1}, expectedError: errColumn.Error()},
		"a wrong type":     {rows: []any{1, "two", 3}, expected: []int64{1}, expectedError: "Scan error"},
	} {
		t.Run(name, func(t *testing.T) {
			db := sql.OpenDB(echoDB{})
			defer db.Close()
			var actual []int64
			var lastErr error
			for key, err := range loader.Column[int64](db, tc.query, tc.rows...)(t.Context()) {
				if lastErr = err; err == nil {
					actual = append(actual, key)
				}
				if len(actual) == 3 {
					break
				}
			}
			assert.Equal(t, tc.expected, actual)
			if tc.expectedError == "" {
				assert.NoError(t, lastErr)
			} else {
				assert.ErrorContains(t, lastErr, tc.expectedError)
			}
			assert.Zero(t, db.Stats().InUse)
		})
	}
}
