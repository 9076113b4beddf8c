package bloom

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/levee-cache/levee/internal/errs"
)

// A request is a call to Wait or Rebuild.
type request struct {
	ctx       context.Context
	isRebuild bool
	done      chan error

	// These are owned by the builder.
	olderBuildIDs []string // that began before a rebuild request
	buildStarted  bool     // for this request, by this process
}

// Wait returns once the filter is rejecting keys.
func (f *Filter) Wait(ctx context.Context) error {
	err := f.submitRequest(request{ctx: ctx})
	if cause := cmp.Or(f.lastStatus.Load().err, *f.lastBuildErr.Load()); err != nil && cause != nil {
		return fmt.Errorf("%w; %w", err, cause)
	}
	return err
}

// Rebuild returns once a build that began after the call is live.
func (f *Filter) Rebuild(ctx context.Context) error {
	return f.submitRequest(request{ctx: ctx, isRebuild: true})
}

// submitRequest sends r to the builder, and waits for its result.
func (f *Filter) submitRequest(r request) error {
	r.done = make(chan error, 1)
	for requests := f.requests; ; {
		select {
		case requests <- &r:
			requests = nil // disables this case
		case err := <-r.done:
			return err
		case <-r.ctx.Done():
			return r.ctx.Err()
		case <-f.cfg.LifecycleCtx.Done():
			return errs.ErrClosed
		}
	}
}

// tryComplete reports whether r is complete or canceled. s must have been read after r was
// submitted.
func (r *request) tryComplete(s *status) bool {
	if r.isRebuild && r.olderBuildIDs == nil {
		r.olderBuildIDs = []string{s.live.buildID, s.staging.buildID}
	}
	switch {
	case r.isRebuild && s.err != nil:
		r.done <- s.err
	case s.isReady() && !slices.Contains(r.olderBuildIDs, s.live.buildID):
		r.done <- nil
	default:
		return r.ctx.Err() != nil
	}
	return true
}
