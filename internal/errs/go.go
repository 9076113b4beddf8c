package errs

// Go runs user code in a new goroutine, so that the caller need not wait
// if it hangs. The channel receives its error, its panic or [ErrGoexit].
func Go(fn func() error) <-chan error {
	done := make(chan error, 1)
	go func() {
		err := ErrGoexit
		defer func() { done <- err }()
		err = CallRecovering(fn)
	}()
	return done
}
