package wait

import (
	"math/rand/v2"
	"time"
)

// A Backoff computes retry delays that double from Min up to Max. It is not safe for
// concurrent use.
type Backoff struct {
	Min, Max time.Duration

	failures int
}

// Next counts a failure and returns the delay before the retry. It subtracts up to a
// quarter at random, so that processes that failed together do not retry together.
func (b *Backoff) Next() time.Duration {
	delay := b.After(b.failures)
	b.failures++
	return delay - rand.N(delay/4+1)
}

// After returns the delay, without jitter, that follows retryCount earlier retries.
func (b Backoff) After(retryCount int) time.Duration {
	if b.Min > b.Max>>retryCount {
		return b.Max
	}
	return b.Min << retryCount
}

// Failures returns the number of calls to Next since the last Reset.
func (b *Backoff) Failures() int { return b.failures }

// Reset restarts the delays at Min.
func (b *Backoff) Reset() { b.failures = 0 }
