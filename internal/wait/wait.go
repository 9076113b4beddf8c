// Package wait has the primitives with which goroutines sleep, poll, retry and wake
// each other.
package wait

import (
	"context"
	"time"
)

// Sleep waits for d, or returns ctx.Err() if ctx is done first.
func Sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return ctx.Err()
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// Until polls condition until it is true, or returns ctx.Err() if ctx is done first.
func Until(ctx context.Context, condition func() bool) error {
	for delay := 20 * time.Microsecond; !condition(); delay = min(2*delay, time.Millisecond) {
		if err := Sleep(ctx, delay); err != nil {
			return err
		}
	}
	return nil
}
