// Package postgres invalidates levee caches when any client changes rows in
// PostgreSQL. It reads the database's logical replication stream, and needs no
// additional server.
//
//	follower, err := postgres.Follow(ctx, postgres.Config{
//		URL:    databaseURL,
//		Name:   "shop",
//		Tables: []postgres.Table{postgres.Rows("users", users)},
//	})
//
// Every instance of a service makes the same call. One is the leader, and another
// takes over if it fails. docs/following.md lists the required server settings and
// the limits.
package postgres
