// Package testenv provides test servers and fault injection: miniredis, Redis (standalone,
// Sentinel or Cluster), PostgreSQL, and a proxy that injects network faults.
//
// Redis servers run the binary named by LEVEE_REDIS_SERVER, or else redis-server from PATH.
// Without one a test is skipped, or fails if CI=true. Servers listen on loopback, and are
// stopped when their test ends or the test binary exits.
//
// Importing it into a test binary disables the output of go-redis's logger and of
// slog.Default(), unless LEVEE_TEST_LOGS is set.
package testenv
