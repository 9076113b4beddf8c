// Package tempdb gives an example a real SQL database that needs only Go.
package tempdb

import (
	"database/sql"
	"errors"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite" // the "sqlite" driver, without cgo
)

// Open returns an empty SQLite database, and the function that closes and deletes it.
func Open() (db *sql.DB, remove func() error, err error) {
	dir, err := os.MkdirTemp("", "levee-example-")
	if err != nil {
		return nil, nil, err
	}
	// Readers run concurrently with a writer, and writers wait for each other.
	const options = "?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=foreign_keys(1)&_txlock=immediate"
	if db, err = sql.Open("sqlite", filepath.Join(dir, "example.db")+options); err != nil {
		return nil, nil, errors.Join(err, os.RemoveAll(dir))
	}
	return db, func() error { return errors.Join(db.Close(), os.RemoveAll(dir)) }, nil
}
