//go:build !linux

package testenv

import "time"

// preciseTimer uses the runtime's timers, which are precise enough with kqueue.
type alarm struct{}

func (*alarm) sleep(d time.Duration) error {
	time.Sleep(d)
	return nil
}

func (*alarm) close() {}
