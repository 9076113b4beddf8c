package postgres

import (
	"context"
	"strconv"
	"time"
)

// MaxTakeoverDelay sums the timers that can elapse between a leader's last heartbeat
// and the start of another instance's stream. It queries the server for the
// effective wal_sender_timeout.
func MaxTakeoverDelay(ctx context.Context, cfg Config) (time.Duration, error) {
	db, err := newDatabase(cfg)
	if err != nil {
		return 0, err
	}
	conn, err := db.connectForReplication(ctx)
	if err != nil {
		return 0, err
	}
	defer disconnect(conn)
	results, err := conn.Exec(ctx, `SELECT setting FROM pg_settings WHERE name = 'wal_sender_timeout'`).ReadAll()
	if err != nil {
		return 0, err
	}
	millis, err := strconv.Atoi(string(results[0].Rows[0][0]))
	return time.Duration(millis)*time.Millisecond + leaderCooldown + pollInterval, err
}
