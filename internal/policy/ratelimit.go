package policy

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/levee-cache/levee/internal/errs"
)

// maxRateWait smooths a short burst, and keeps a flood from building a queue.
const maxRateWait = 250 * time.Millisecond

// A RateLimit limits the number of calls to a database per second.
type RateLimit struct {
	limiter  *rate.Limiter
	limitErr error
}

// NewRateLimit returns a limit of perSecond calls, in bursts of up to burst.
func NewRateLimit(perSecond float64, burst int) *RateLimit {
	limitErr := fmt.Errorf("%w: more than %v loads a second (guard.RateLimit)", errs.ErrOverloaded, perSecond)
	return &RateLimit{rate.NewLimiter(rate.Limit(perSecond), burst), limitErr}
}

// Wait blocks until a call may run, or rejects it immediately if that takes over maxRateWait.
func (r *RateLimit) Wait(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, maxRateWait)
	defer cancel()
	if r.limiter.Wait(ctx) != nil {
		return r.limitErr
	}
	return nil
}
