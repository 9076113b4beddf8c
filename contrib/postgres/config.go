package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"maps"
	"regexp"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/levee-cache/levee/contrib/follow"
)

// Config describes a [Follower]. URL, Name and Tables are required.
type Config struct {
	// URL is a pgx connection string for the primary. It must not connect through a
	// pooler such as PgBouncer, and its role needs the REPLICATION attribute.
	URL string
	// Name consists of up to 50 lower-case letters, digits and "_". The slot and the
	// publication are both named "levee_<Name>". Followers with the same Name share one
	// slot, so they must use the same Redis.
	Name string
	// Tables specifies which caches each table's changes invalidate. A table or a cache
	// can appear more than once.
	Tables []Table
	// Logger receives a line for each state change. Default slog.Default().
	Logger *slog.Logger
	// Observer exports the metrics. contrib/prometheus and contrib/otel implement it.
	Observer follow.Observer
}

const (
	// pollInterval is the interval at which each instance reads the slot's state.
	pollInterval = 500 * time.Millisecond
	// leaderCooldown is the delay before a failed leader tries to acquire the slot again.
	leaderCooldown = 2 * pollInterval
	// inspectInterval is the interval at which each instance checks for altered tables.
	inspectInterval = 2 * time.Second
	// leaderTimeout is how long the leader keeps the slot while it is unresponsive or
	// cannot reach Redis.
	leaderTimeout = 3 * time.Second
	// queryTimeout bounds connecting, and each query that does not wait for a lock.
	queryTimeout = 10 * time.Second
	// funcTimeout bounds one call of a table's function.
	funcTimeout = 10 * time.Second
)

var validName = regexp.MustCompile(`^[a-z0-9_]{1,50}$`)

// A database identifies the server, slot and publication of one follower.
type database struct {
	config *pgx.ConnConfig
	// name is the slot name, publication name and application_name. It needs no quoting.
	name string
	// lockKeyBase is the lowest value of the first key of the follower's advisory locks.
	lockKeyBase int32
}

func newDatabase(cfg Config) (*database, error) {
	if !validName.MatchString(cfg.Name) {
		return nil, fmt.Errorf(`Config.Name: must be 1 to 50 lower-case letters, digits and "_", got %q`, cfg.Name)
	}
	if cfg.URL == "" {
		return nil, errors.New("Config.URL: must not be empty: set it to the primary's connection string")
	}
	// pgxpool.ParseConfig accepts pool options, so a service can pass its existing URL.
	pool, err := pgxpool.ParseConfig(cfg.URL)
	if err != nil {
		return nil, fmt.Errorf("Config.URL: %w", err)
	}
	name := "levee_" + cfg.Name
	config := pool.ConnConfig
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheStatement
	config.StatementCacheCapacity = 32
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, queryTimeout)
	maps.Copy(config.RuntimeParams, map[string]string{
		"application_name": name, "client_min_messages": "warning",
		// Keys are streamed as text, whose format depends on these settings.
		"client_encoding": "UTF8", "DateStyle": "ISO", "TimeZone": "UTC", "bytea_output": "hex", "extra_float_digits": "3",
		// Creating a slot waits for running transactions, with no upper bound.
		"statement_timeout": "0", "lock_timeout": "0", "idle_session_timeout": "0",
		// Keepalives make the server release the locks of an unreachable host.
		"tcp_keepalives_idle": "5", "tcp_keepalives_interval": "2", "tcp_keepalives_count": "3",
		// Replanning the catalog queries would cost more than running them.
		"plan_cache_mode": "force_generic_plan", "jit": "off",
	})
	lockKeyBase := int32(crc32.ChecksumIEEE([]byte(name))>>1) / maxRegistrations * maxRegistrations
	return &database{config: config, name: name, lockKeyBase: lockKeyBase}, nil
}

func (db *database) connectForReplication(ctx context.Context) (*pgconn.PgConn, error) {
	config := db.config.Config.Copy()
	config.RuntimeParams["replication"] = "database"
	config.RuntimeParams["wal_sender_timeout"] = fmt.Sprint(leaderTimeout.Milliseconds())
	return pgconn.ConnectConfig(ctx, config)
}

// disconnect closes conn, and waits at most one second for an unresponsive server.
func disconnect(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // the socket is closed either way
}

// PostgreSQL's error codes.
const (
	insufficientPrivilege  = "42501"
	undefinedObject        = "42704"
	tooManyConnections     = "53300"
	slotsExhausted         = "53400"
	notInPrerequisiteState = "55000"
	objectInUse            = "55006"
	lockNotAvailable       = "55P03"
)

func hasCode(err error, code string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && pgErr.Code == code
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
