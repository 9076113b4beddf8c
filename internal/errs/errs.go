// Package errs holds the errors that every layer shares. The root package
// exports and documents them.
package errs

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// Sentinel errors.
var (
	ErrNotFound    = errors.New("levee: not found")
	ErrInvalidKey  = errors.New("levee: invalid key")
	ErrClosed      = errors.New("levee: cache is closed")
	ErrOverloaded  = errors.New("levee: overloaded")
	ErrUnavailable = errors.New("levee: Redis is unavailable")
	ErrPending     = errors.New("levee: work is pending")
)

// ErrGoexit is the result of user code that called runtime.Goexit.
var ErrGoexit = errors.New("levee: callback called runtime.Goexit")

// Recover is deferred to convert a panic to *err. The panic's value is not
// wrapped: a panic is a failure even if it carries a not-found error.
func Recover(err *error) {
	if value := recover(); value != nil {
		*err = fmt.Errorf("levee: callback panicked: %v\n%s", value, debug.Stack())
	}
}

// CallRecovering calls user code and returns its error, or its panic as an error.
func CallRecovering(fn func() error) (err error) {
	defer Recover(&err)
	return fn()
}

// First returns the first error that is not nil.
func First(list []error) error {
	for _, err := range list {
		if err != nil {
			return err
		}
	}
	return nil
}
