package main

import (
	"context"
	"fmt"
	"os"
	"slices"
)

// A scope owns servers and clients until its cleanups run, like a testing.T. Code on a
// scope's goroutine aborts with must, mustValue or Fatalf.
type scope struct {
	ctx      context.Context
	cleanups []func()
}

type failure struct{ err error }

// runInScope runs fn and then its cleanups. It returns the error that fn aborted with.
func runInScope(ctx context.Context, fn func(*scope)) (err error) {
	s := &scope{ctx: ctx}
	defer func() {
		switch r := recover().(type) {
		case nil:
		case failure:
			err = r.err
		default:
			panic(r)
		}
	}()
	defer func() {
		for _, cleanup := range slices.Backward(s.cleanups) {
			cleanup()
		}
	}()
	fn(s)
	return nil
}

func must(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func mustValue[T any](value T, err error) T {
	must(err)
	return value
}

func (s *scope) Helper()                           {}
func (s *scope) Cleanup(fn func())                 { s.cleanups = append(s.cleanups, fn) }
func (s *scope) Fatalf(format string, args ...any) { must(fmt.Errorf(format, args...)) }
func (s *scope) Skipf(format string, args ...any)  { s.Fatalf(format, args...) }
func (s *scope) Logf(format string, args ...any)   { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (s *scope) TempDir() string {
	dir := mustValue(os.MkdirTemp("", "levee-bench-"))
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
