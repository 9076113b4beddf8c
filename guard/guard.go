// Package guard protects the database behind a cache.
//
// Pass guards in levee.Config.Guards, in any order. A miss passes through them in
// this order, and a hit passes through only Validate:
//
//	Validate → Bloom → Singleflight → Lock → Func → Breaker → RateLimit → Concurrency → loader
//
// Null, Jitter, LogicalExpiry and StaleIfError decide how long the result is kept.
// DoubleDelete and Audit repair values that a write left stale.
//
// Singleflight, Lock, Null, Jitter, Concurrency and DoubleDelete are on by default.
// A guard replaces an earlier one of its kind, except that Validate and Func
// accumulate. levee.New reports an invalid argument.
//
// Guards are not tied to one cache. Give several caches the same Concurrency,
// RateLimit or Breaker value, and it protects their common database as a whole.
package guard

import (
	"fmt"

	"github.com/levee-cache/levee/internal/policy"
)

// Off is the argument that turns off [Lock], [Null], [Jitter], [Concurrency] or [DoubleDelete].
const Off = -1

// A Guard is created by one of this package's functions. Use [Func] for your own.
type Guard interface {
	isGuard()
}

// A setter is a guard that modifies a cache's policy.
type setter func(*policy.Policy) error

func (setter) isGuard() {}

// Set implements [policy.Setter].
func (s setter) Set(p *policy.Policy) error { return s(p) }

// newInvalidGuard returns a guard that fails levee.New.
func newInvalidGuard(format string, args ...any) Guard {
	err := fmt.Errorf(format, args...)
	return setter(func(*policy.Policy) error { return err })
}

// newSetter returns a guard that cannot fail.
func newSetter(apply func(*policy.Policy)) Guard {
	return setter(func(p *policy.Policy) error {
		apply(p)
		return nil
	})
}
