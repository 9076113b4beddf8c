package errs

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestGoReportsReturnPanicAndGoexit(t *testing.T) {
	assert.NoError(t, <-Go(func() error { return nil }))
	assert.ErrorIs(t, <-Go(func() error { return ErrNotFound }), ErrNotFound)
	assert.ErrorContains(t, <-Go(func() error { panic("test panic") }), "panicked: test panic")
	assert.ErrorIs(t, <-Go(func() error {
		runtime.Goexit()
		return nil
	}), ErrGoexit)
}
