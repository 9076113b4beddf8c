package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/levee-cache/levee"
)

var errUnknownTable = errors.New("the stream contains a table or partition that was added after it started")

// applyEvents invalidates the events in batches, whose size grows with the number of
// queued events.
//
// PostgreSQL streams a commit once it is flushed to disk, which is before it is
// visible to queries, and long before if it waits for a synchronous standby. An
// invalidation at that time would let a load cache the old row again. Such events
// and the confirmed position are deferred, while later commits are still applied.
func (s *stream) applyEvents(ctx context.Context) error {
	var deferred []event
	var delay time.Duration
	for {
		batch, err := s.collectBatch(ctx, deferred, delay)
		if err != nil {
			return err
		}
		var txSnapshot snapshot
		if slices.ContainsFunc(batch, func(e event) bool { return e.position == 0 }) {
			txSnapshot, err = s.catalog.readSnapshot(ctx)
			if err != nil {
				return err
			}
		}
		var ready []event
		var position uint64
		ready, deferred, position = partitionEvents(batch, txSnapshot)
		if err := s.invalidate(ctx, ready); err != nil {
			return err
		}
		s.applied.Store(max(position, s.applied.Load()))

		delay = min(2*delay+time.Millisecond, 20*time.Millisecond)
		if len(deferred) == 0 {
			delay = 0
		}
	}
}

// collectBatch appends the queued events to batch. It blocks until an event arrives
// or, if batch is not empty, for at most delay.
func (s *stream) collectBatch(ctx context.Context, batch []event, delay time.Duration) ([]event, error) {
	events := s.events
	if len(batch) >= batchSize {
		events = nil
	}
	var timeout <-chan time.Time
	if len(batch) > 0 {
		timeout = time.After(delay)
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-timeout:
	case e := <-events:
		batch = append(batch, e)
	}
	for len(batch) < batchSize && len(events) > 0 {
		batch = append(batch, <-events)
	}
	return batch, nil
}

// partitionEvents separates the changes that are visible to queries from the events
// that must be deferred. position can be confirmed once ready is applied.
func partitionEvents(batch []event, txSnapshot snapshot) (ready, deferred []event, position uint64) {
	for _, e := range batch {
		switch {
		case e.position == 0 && txSnapshot.isVisible(e.xid):
			ready = append(ready, e)
		case e.position != 0 && len(deferred) == 0:
			position = max(position, uint64(e.position))
		case e.position != 0 && deferred[len(deferred)-1].position != 0:
			deferred[len(deferred)-1] = e
		default:
			deferred = append(deferred, e)
		}
	}
	return ready, deferred, position
}

// A snapshot identifies the transactions that are visible to queries.
type snapshot struct {
	Next    uint32 // no transaction with this or a later ID has completed
	Running []uint32
}

func (c *catalog) readSnapshot(ctx context.Context) (snapshot, error) {
	// The stream contains only the low 32 bits of a transaction ID.
	return queryOne(ctx, c, pgx.RowToStructByPos[snapshot], `
		SELECT pg_snapshot_xmax(s)::xid, ARRAY(SELECT pg_snapshot_xip(s)::xid) FROM pg_current_snapshot() s`)
}

func (s snapshot) isVisible(xid uint32) bool {
	return int32(xid-s.Next) < 0 && !slices.Contains(s.Running, xid)
}

// invalidate returns nil only if all changes were applied to Redis.
func (s *stream) invalidate(ctx context.Context, changes []event) error {
	rows := map[*target][]row{}
	needsClear := map[*target]bool{}
	unknown := map[uint32]bool{}
	for _, e := range changes {
		switch {
		case e.target == nil:
			unknown[e.relation] = true
		case e.row == nil:
			needsClear[e.target] = true
		default:
			rows[e.target] = append(rows[e.target], e.row)
		}
	}
	for relation := range unknown {
		published, registered, err := s.catalog.readRelationStatus(ctx, relation)
		switch {
		case err != nil:
			return err
		case registered:
			return errUnknownTable
		case !published:
			// The relation may be a partition that has since been dropped or detached.
			for _, t := range s.targets {
				needsClear[t] = needsClear[t] || t.root().Partitioned
			}
		}
	}

	f := s.follower
	var toClear []*target
	for _, t := range s.targets {
		if len(rows[t]) > 0 {
			err := retryTransient(ctx, func() error {
				ctx, cancel := context.WithTimeout(ctx, funcTimeout)
				defer cancel()
				return t.invalidate(ctx, rows[t])
			})
			switch {
			case err == nil:
				f.rows.Add(uint64(len(rows[t])))
			case isCacheUnavailable(err) || ctx.Err() != nil:
				return err
			default:
				f.logError(ctx, "levee: follower row invalidation failed; clearing the cache", t.wrapError(err))
				needsClear[t] = true
			}
		}
		if needsClear[t] {
			toClear = append(toClear, t)
		}
	}
	return f.clearCaches(ctx, toClear)
}

// clearCaches clears each distinct cache of targets once.
func (f *Follower) clearCaches(ctx context.Context, targets []*target) error {
	cleared := map[clearer]bool{}
	for _, t := range targets {
		if cleared[t.cache] {
			continue
		}
		if err := retryTransient(ctx, func() error { return t.cache.ClearAll(ctx) }); err != nil {
			return err
		}
		cleared[t.cache] = true
		f.clears.Add(1)
	}
	return nil
}

// isCacheUnavailable reports whether err was caused by Redis or by this instance, not by the rows.
func isCacheUnavailable(err error) bool {
	return errors.Is(err, levee.ErrPending) || errors.Is(err, levee.ErrUnavailable) || errors.Is(err, levee.ErrClosed)
}

// retryTransient retries fn during a Redis outage, for up to leaderTimeout. The
// leader then releases the slot, since another instance may be able to reach Redis.
func retryTransient(ctx context.Context, fn func() error) error {
	var firstFailure time.Time
	for {
		err := callRecovering(fn)
		if !isCacheUnavailable(err) || errors.Is(err, levee.ErrClosed) {
			return err
		}
		if firstFailure.IsZero() {
			firstFailure = time.Now()
		}
		if time.Since(firstFailure) > leaderTimeout || sleep(ctx, 50*time.Millisecond) != nil {
			return err
		}
	}
}

// callRecovering runs user code, and converts a panic or runtime.Goexit to an error.
func callRecovering(fn func() error) error {
	result := make(chan error)
	go func() {
		err := errors.New("the function called runtime.Goexit")
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("panic: %v", cause)
			}
			result <- err
		}()
		err = fn()
	}()
	return <-result
}
