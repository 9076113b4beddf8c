package load

import (
	"errors"

	"github.com/levee-cache/levee/internal/errs"
)

// NotFound describes how a cache's repository reports a missing record. Both fields may be nil.
type NotFound struct {
	Err error
	Is  func(error) bool
}

// A notFoundError is the error that a cache returns for a missing record.
type notFoundError struct{ causes []error }

func (e *notFoundError) Error() string {
	if len(e.causes) == 1 {
		return e.causes[0].Error()
	}
	return e.causes[0].Error() + ": " + e.causes[1].Error()
}

func (e *notFoundError) Unwrap() []error { return e.causes }

// NewError returns the error that the cache's callers get for a missing record.
func (n NotFound) NewError() error {
	switch {
	case n.Err == nil:
		return &notFoundError{[]error{errs.ErrNotFound}}
	case errors.Is(n.Err, errs.ErrNotFound):
		return &notFoundError{[]error{n.Err}}
	}
	return &notFoundError{[]error{errs.ErrNotFound, n.Err}}
}

// Classify determines whether a loader's error means a missing record or a failure.
func (n NotFound) Classify(err error) (absent bool, failure error) {
	switch {
	case err == nil:
		return false, nil
	case n.Err != nil && errors.Is(err, n.Err), n.Is != nil && n.Is(err):
		return true, nil
	case !errors.Is(err, errs.ErrNotFound):
		return false, err
	}
	// A not-found error from another cache is a failure, because this cache's record may exist.
	if _, fromCache := errors.AsType[*notFoundError](err); fromCache && (n.Err != nil || n.Is != nil) {
		return false, nestedNotFoundError{err}
	}
	return true, nil
}

// A nestedNotFoundError matches every error that its cause does, except ErrNotFound.
type nestedNotFoundError struct{ cause error }

func (e nestedNotFoundError) Error() string { return e.cause.Error() }

func (e nestedNotFoundError) Is(target error) bool {
	return target != errs.ErrNotFound && errors.Is(e.cause, target)
}

func (e nestedNotFoundError) As(target any) bool { return errors.As(e.cause, target) }
