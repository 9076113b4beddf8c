// Package levee caches a repository in Redis, and protects the database behind it.
//
//	users, err := levee.New(levee.Config[int64, User]{
//		Name:     "user",
//		Redis:    rdb,
//		TTL:      30 * time.Minute,
//		NotFound: sql.ErrNoRows,
//		Read:     levee.ReadThrough(loader.Func(repo.UserByID)),
//		Write:    levee.CacheAside(repo.SaveUser, repo.DeleteUser),
//	})
//	u, err := users.Get(ctx, 42)
//
// # Guarantees
//
// Once a write or invalidation has returned, no later read in any process gets
// an older value. Concurrent misses of one key cause one load, across all
// processes. Every value that a read returns is a copy that the caller may modify.
// A Redis failure costs one timeout: reads then go to the database, under a
// concurrency limit, until Redis recovers. docs/guarantees.md lists the exceptions.
//
// # Strategies
//
// A cache reads by [ReadThrough] or [RefreshAhead], over an adapter from package
// loader, or its callers pass a loader to [Cache.GetOrLoad]. It writes by
// [CacheAside], [WriteThrough] or [WriteBehind], or its callers write the
// database themselves inside [Tx] and call [Cache.Invalidate].
//
// [NewIndex] finds records by a secondary key, and a [Scope] isolates tenants.
//
// # Guards
//
// Package guard protects the database from floods of nonexistent keys, the expiry
// of a hot key, and mass expiry. The common guards are on by default.
//
// # Testing
//
// Package leveetest gives unit tests an in-process Redis whose clock they control.
package levee
