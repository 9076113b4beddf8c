package wait

// A Signal wakes one goroutine, immediately or at its next receive.
type Signal chan struct{}

// NewSignal returns a Signal that has not been sent.
func NewSignal() Signal { return make(Signal, 1) }

// Send never blocks. Sends that have not been received yet coalesce.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
