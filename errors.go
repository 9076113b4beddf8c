package levee

import (
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/load"
	"github.com/levee-cache/levee/internal/writebehind"
)

// Test for these with [errors.Is]: they are wrapped together with their cause.
var (
	// ErrNotFound means that the record does not exist. The error also matches
	// Config.NotFound, so code written against the repository keeps working.
	ErrNotFound = errNotFound
	// ErrInvalidKey means that guard.Validate rejected the key, that it is
	// longer than 16 KiB, or that the caller has no scope. Nothing was read or written for it.
	ErrInvalidKey = errInvalidKey
	// ErrNotCached means that a cache with no Config.Read has no entry for the key.
	ErrNotCached = errNotCached
	// ErrClosed means that [Cache.Close] has been called.
	ErrClosed = errClosed
	// ErrOverloaded means that a limiter or a circuit breaker rejected the call, to protect
	// the database. Shed the request, or retry later.
	ErrOverloaded = errOverloaded
	// ErrUnavailable means that the call needed Redis and could not reach it.
	ErrUnavailable = errUnavailable
	// ErrPending means that work has not reached its destination yet. For an
	// invalidation there is nothing to do: this process bypasses the old value
	// and retries, but other processes can serve it until a retry succeeds.
	ErrPending = errPending
)

// These keep internal packages out of the documentation.
var (
	errNotFound    = errs.ErrNotFound
	errInvalidKey  = errs.ErrInvalidKey
	errNotCached   = load.ErrNotCached
	errClosed      = errs.ErrClosed
	errOverloaded  = errs.ErrOverloaded
	errUnavailable = errs.ErrUnavailable
	errPending     = errs.ErrPending
	errRejected    = writebehind.ErrRejected
)
