package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// A catalog is a non-replication connection to the database. It is not safe for concurrent use.
type catalog struct {
	*database
	conn       *pgx.Conn
	version    int
	registered tableRegistrations // held by this connection
}

func (db *database) connect(ctx context.Context) (*catalog, error) {
	conn, err := pgx.ConnectConfig(ctx, db.config)
	if err != nil {
		return nil, err
	}
	c := &catalog{database: db, conn: conn}
	c.version, err = queryOne(ctx, c, pgx.RowTo[int], `SELECT current_setting('server_version_num')::int`)
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *catalog) close() { disconnect(c.conn.PgConn()) }

func query[T any](ctx context.Context, c *catalog, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	rows, _ := c.conn.Query(ctx, sql, args...) // CollectRows returns the error
	return pgx.CollectRows(rows, scan)
}

// queryOne returns the zero T if there is no row.
func queryOne[T any](ctx context.Context, c *catalog, scan pgx.RowToFunc[T], sql string, args ...any) (first T, _ error) {
	rows, err := query(ctx, c, scan, sql, args...)
	if len(rows) > 0 {
		first = rows[0]
	}
	return first, err
}

// exec has no timeout, because its statements can wait for other transactions.
func (c *catalog) exec(ctx context.Context, sql string, args ...any) error {
	_, err := c.conn.Exec(ctx, sql, args...)
	return err
}

// checkSettings rejects a server that cannot be followed, or whose disk a slot could fill.
func (c *catalog) checkSettings(ctx context.Context) error {
	type settings struct {
		Standby                     bool
		WALLevel, Senders, KeepSize string
	}
	s, err := queryOne(ctx, c, pgx.RowToStructByPos[settings], `
		SELECT pg_is_in_recovery(), current_setting('wal_level'),
			current_setting('max_wal_senders'), current_setting('max_slot_wal_keep_size')`)
	if err != nil {
		return err
	}
	var errs []error
	require := func(ok bool, message string) {
		if !ok {
			errs = append(errs, errors.New(message))
		}
	}
	require(!s.Standby, "Config.URL must point to the primary, not to a standby")
	require(s.WALLevel == "logical", "wal_level is "+s.WALLevel+": run ALTER SYSTEM SET wal_level = logical, and restart the server")
	require(s.Senders != "0", "max_wal_senders is 0: increase it, and restart the server")
	require(s.KeepSize != "-1", "max_slot_wal_keep_size is -1, so an inactive slot would fill the disk: run ALTER SYSTEM SET max_slot_wal_keep_size = '10GB', or another size that fits the disk, and SELECT pg_reload_conf()")
	return errors.Join(errs...)
}

// checkStandbyNames rejects a server that would treat the follower as a synchronous
// standby. That would deadlock: a commit waits for the follower, which waits for the
// commit to become visible.
func (c *catalog) checkStandbyNames(ctx context.Context) error {
	matches, err := queryOne(ctx, c, pgx.RowTo[bool], `SELECT current_setting('synchronous_standby_names') ~* $1`, `\*|\m`+c.name+`\M`)
	if matches {
		return fmt.Errorf("synchronous_standby_names matches %s, so commits would wait for the follower: list the actual standbys by name", c.name)
	}
	return err
}

// checkReplication tests the role's replication privilege by connecting, because
// managed services grant it in vendor-specific ways.
func (c *catalog) checkReplication(ctx context.Context) error {
	conn, err := c.connectForReplication(ctx)
	switch {
	case err == nil:
		disconnect(conn)
	case hasCode(err, tooManyConnections):
		return nil // many instances may be connecting concurrently
	case hasCode(err, insufficientPrivilege):
		return newAdminRequiredError(err, "ALTER ROLE "+pgx.Identifier{c.config.User}.Sanitize()+" REPLICATION")
	}
	return err
}

func newAdminRequiredError(cause error, sql string) error {
	return fmt.Errorf("%w: have an administrator run:\n%s;", cause, sql)
}
