// Package follow connects a database follower, such as contrib/postgres, to the
// observers in contrib/prometheus and contrib/otel, so that neither imports the
// other's dependencies.
package follow

import "time"

// Stats is a snapshot of one follower in this process.
type Stats struct {
	// Leading reports whether this process is the leader, which reads the changes.
	Leading bool
	// Position is the position in the database's log up to which every invalidation has
	// been applied to Redis. LagBytes is the size of the log after Position.
	Position, LagBytes uint64
	// Lag is the time since the log advanced past Position, accurate to one second. It
	// also grows while the database is unreachable. Every process reports the position
	// and the lag, whether or not it is the leader.
	Lag time.Duration
	// UnfollowedTables is the number of tables that cannot be followed because they were altered.
	UnfollowedTables int

	// Rows counts the rows that this process has invalidated, Clears the times that it
	// has cleared a whole cache, and Errors its failed attempts.
	Rows, Clears, Errors uint64
}

// An Observer exports the metrics of followers. It must be safe for concurrent use.
type Observer interface {
	// AttachFollower is called when a follower starts, and detach when it is closed.
	AttachFollower(name string, stats func() Stats) (detach func())
}
