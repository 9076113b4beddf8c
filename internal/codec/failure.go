package codec

import (
	"errors"
	"fmt"
)

// An abortPanic is the panic value that aborts encoding or decoding, which avoids an
// error check at each step of the hot path. It is always recovered within the
// package.
type abortPanic struct{ err error }

func fail(err error) { panic(abortPanic{err}) }

func failf(format string, args ...any) { fail(fmt.Errorf(format, args...)) }

// recoverError is deferred around user code, and converts a panic to *err.
func recoverError(err *error) {
	if r := recover(); r != nil {
		*err = panicToError(r)
	}
}

func panicToError(r any) error {
	if f, ok := r.(abortPanic); ok {
		return f.err
	}
	return fmt.Errorf("codec panicked: %v", r)
}

// Redact replaces the message of an error from a custom codec, which may contain the
// value. The result still matches err under errors.Is.
func (c *Codec[V]) Redact(err error) error {
	if err == nil || c.custom == nil || errors.Is(err, ErrTooLarge) {
		return err
	}
	return redactedError{err}
}

type redactedError struct{ cause error }

func (redactedError) Error() string   { return "Config.Codec returned an error" }
func (r redactedError) Unwrap() error { return r.cause }
