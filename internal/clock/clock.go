// Package clock provides monotonic time and a total order of events within one process.
package clock

import (
	"math"
	"sync/atomic"
	"time"
)

// MaxDuration represents an unlimited duration.
const MaxDuration = time.Duration(math.MaxInt64)

// origin is the Unix epoch with a monotonic clock reading attached.
var origin = func() time.Time {
	now := time.Now()
	return now.Add(-time.Duration(now.UnixNano()))
}()

// Now returns monotonic time. It starts at Unix time, so it approximates a server's
// clock until that has been read, and it ignores later clock steps.
func Now() time.Duration { return time.Since(origin) }

// Skew is the offset of a server's clock from [Now].
type Skew time.Duration

// SkewOf returns the skew of a server whose current time is unixMilli.
func SkewOf(unixMilli int64) Skew {
	return Skew(time.Duration(unixMilli)*time.Millisecond - Now())
}

// Now returns the server's time in Unix milliseconds.
func (s Skew) Now() int64 { return s.At(Now()) }

// At converts t, a value of [Now], to the server's time in Unix milliseconds.
func (s Skew) At(t time.Duration) int64 { return (t + time.Duration(s)).Milliseconds() }

// Millis rounds d up to whole milliseconds, so that Redis never receives a positive
// duration as zero.
func Millis(d time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return (d - 1).Milliseconds() + 1
}

// A Sequence is a logical clock value. Unlike two values of [Now], two sequence numbers
// are never equal. Zero precedes all others.
type Sequence uint64

var lastSequence atomic.Uint64

// NextSequence returns a sequence number greater than every earlier one.
func NextSequence() Sequence { return Sequence(lastSequence.Add(1)) }

// A Timestamp is taken just before a request is sent to Redis or the database. The
// response reflects every write that had returned by then.
type Timestamp struct {
	Sequence Sequence
	Time     time.Duration // a value of Now
}

// NewTimestamp returns the current Timestamp.
func NewTimestamp() Timestamp { return Timestamp{NextSequence(), Now()} }
