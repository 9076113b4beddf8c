package policy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/levee-cache/levee/internal/errs"
)

var errBreakerOpen = fmt.Errorf("%w: the loader keeps failing (guard.Breaker)", errs.ErrOverloaded)

// A Breaker stops calls to a database that keeps failing.
type Breaker struct {
	// Logger is that of the latest cache to use the breaker.
	Logger  atomic.Pointer[slog.Logger]
	circuit *gobreaker.TwoStepCircuitBreaker[struct{}]
}

// NewBreaker returns a breaker that opens for openFor after maxFailures consecutive failures.
func NewBreaker(maxFailures int, openFor time.Duration) *Breaker {
	b := &Breaker{}
	b.circuit = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     openFor,
		ReadyToTrip: func(counts gobreaker.Counts) bool { return int(counts.ConsecutiveFailures) >= maxFailures },
		IsExcluded: func(err error) bool {
			return errors.Is(err, context.Canceled) || errors.Is(err, errs.ErrOverloaded)
		},
		OnStateChange: func(_ string, from, to gobreaker.State) {
			if from == gobreaker.StateClosed {
				b.Logger.Load().Warn("levee: the loader's breaker is open")
			} else if to == gobreaker.StateClosed {
				b.Logger.Load().Info("levee: the loader's breaker is closed again")
			}
		},
	})
	return b
}

// IsOpen reports whether b, which may be nil, is rejecting calls.
func (b *Breaker) IsOpen() bool { return b != nil && b.circuit.State() != gobreaker.StateClosed }

// Allow admits a call, and returns the function that reports its result. If ctx is done
// first, ctx.Err() is reported: a half-open trial that never returned would keep b open.
func (b *Breaker) Allow(ctx context.Context, call *Call) (report func(error), err error) {
	reportResult, err := b.circuit.Allow()
	if errors.Is(err, gobreaker.ErrTooManyRequests) && call.Parent.admittedBy(b) {
		return func(error) {}, nil // nested in the half-open trial, which could otherwise never succeed
	}
	if err != nil {
		return nil, errBreakerOpen
	}
	call.breaker.Store(b)
	stopAfterFunc := context.AfterFunc(ctx, func() { reportResult(ctx.Err()) })
	return func(err error) {
		if stopAfterFunc() {
			reportResult(err)
		}
	}, nil
}
