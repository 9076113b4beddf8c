package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"
)

var errTablesDiffer = errors.New("running instances have different Tables, and none has all of them: use a distinct Name for each service")

// A Follower keeps caches consistent with the database until it is closed. It
// reconnects automatically, and is safe for concurrent use.
type Follower struct {
	db     *database
	tables []Table
	log    *slog.Logger
	counters
	logLimiter logRateLimiter

	// unfollowed contains the tables that were not being streamed at the last inspection.
	unfollowed map[*Table]bool

	stop context.CancelFunc
	done chan struct{}
}

// Follow starts following cfg.Tables. It returns once no later commit can be missed.
// ctx bounds only this call, not the Follower's lifetime.
//
// It creates the slot and the publication if they are missing, or returns the SQL
// that an administrator must run. Creating them waits for the transactions in
// progress, and clears the caches. It rejects a server or a table that is unsafe to
// follow, with an error that names the setting.
func Follow(ctx context.Context, cfg Config) (*Follower, error) {
	f, err := start(ctx, cfg)
	if err != nil {
		return nil, fmt.Errorf("levee/postgres: %w", err)
	}
	return f, nil
}

func start(ctx context.Context, cfg Config) (*Follower, error) {
	db, err := newDatabase(cfg)
	err = errors.Join(err, checkTables(cfg.Tables))
	if err != nil {
		return nil, err
	}
	f := &Follower{
		db:         db,
		tables:     slices.Clone(cfg.Tables),
		log:        cmp.Or(cfg.Logger, slog.Default()).With("follower", cfg.Name),
		unfollowed: map[*Table]bool{},
		done:       make(chan struct{}),
	}
	c, err := db.connect(ctx)
	if hasCode(err, undefinedObject) {
		err = fmt.Errorf("PostgreSQL 14 or later is required: %w", err) // earlier versions lack idle_session_timeout
	}
	if err != nil {
		return nil, err
	}
	if err := f.prepare(ctx, c); err != nil {
		c.close()
		return nil, err
	}

	detach := func() {}
	if cfg.Observer != nil {
		detach = cfg.Observer.AttachFollower(cfg.Name, f.Stats)
	}
	// Do not derive from ctx, which may carry a transaction or a scope.
	background, stop := context.WithCancel(context.Background())
	f.stop = stop
	go func() {
		defer close(f.done)
		defer detach()
		f.run(background, c)
	}()
	return f, nil
}

// prepare validates the server and the tables, and then creates or repairs the slot
// and the publication.
func (f *Follower) prepare(ctx context.Context, c *catalog) error {
	if err := c.checkSettings(ctx); err != nil {
		return err
	}
	s, err := f.inspect(ctx, c)
	err = cmp.Or(err, errors.Join(s.tableErrors...))
	if err != nil {
		return err
	}
	if err := c.checkReplication(ctx); err != nil {
		if hasCode(err, insufficientPrivilege) && len(s.publication.missing) > 0 {
			return fmt.Errorf("%w\n%s;", err, c.buildAddSQL(s.publication))
		}
		return err
	}
	// repair already clears the caches of the tables that it adds.
	skipped := slices.DeleteFunc(s.skipped, func(t *target) bool { return slices.Contains(s.publication.missing, t) })
	if err := f.repairWithRetry(ctx, c, &s); err != nil {
		return err
	}
	f.lag.recordPoll(s.slot, time.Now())
	return f.clearAfterWriters(ctx, c, publication{}, skipped)
}

// repairWithRetry retries repair while another instance holds repairLock.
func (f *Follower) repairWithRetry(ctx context.Context, c *catalog, s *setupState) error {
	for {
		err := f.repair(ctx, c, s)
		if !errors.Is(err, errRepairInProgress) {
			return err
		}
		if err := sleep(ctx, 50*time.Millisecond); err != nil {
			return fmt.Errorf("%w: %w", errRepairInProgress, err)
		}
	}
}

// Close stops the follower, and waits until it has stopped or ctx is done. Call it
// before closing the caches. The slot is retained, so another instance or the next
// start resumes from the same position; [Remove] drops it. Close is idempotent.
func (f *Follower) Close(ctx context.Context) error {
	f.stop()
	select {
	case <-f.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// run calls pollSlot, and reconnects after each failure.
func (f *Follower) run(ctx context.Context, c *catalog) {
	var err error
	for {
		if err == nil {
			err = f.pollSlot(ctx, c)
			c.close()
		}
		f.logError(ctx, "levee: follower database access failed", err)
		if sleep(ctx, pollInterval) != nil {
			return
		}
		c, err = f.db.connect(ctx)
	}
}

// pollSlot polls the slot, and streams from it whenever it is inactive.
func (f *Follower) pollSlot(ctx context.Context, c *catalog) error {
	var (
		s                          setupState
		activeStream               *stream
		inspectedAt, cooldownUntil time.Time
	)
	defer func() { activeStream.close() }()
	for {
		slot, err := c.readSlot(ctx)
		if err != nil {
			return err
		}
		f.lag.recordPoll(slot, time.Now())
		if slot.ActivePID == 0 || time.Since(inspectedAt) >= inspectInterval {
			s, err = f.maintain(ctx, c)
			if err != nil {
				return err
			}
			slot, inspectedAt = s.slot, time.Now()
		}

		if activeStream != nil && (slot.ActivePID != activeStream.conn.PID() || !s.canLead() || !activeStream.matchesTargets(s.targets)) {
			activeStream.close()
			activeStream = nil
		}
		if activeStream == nil && slot.ActivePID == 0 && s.canLead() && time.Now().After(cooldownUntil) {
			activeStream, err = f.startStream(ctx, c, s.targets)
			otherInstanceIsLeader := hasCode(err, objectInUse) || errors.Is(err, errLeadershipYielded)
			if !otherInstanceIsLeader {
				f.logError(ctx, "levee: follower failed to start streaming", err)
			}
		}

		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		case <-activeStream.doneChannel():
			cause := activeStream.err
			activeStream.close()
			activeStream, inspectedAt = nil, time.Time{}
			if errors.Is(cause, errUnknownTable) {
				continue
			}
			f.logError(ctx, "levee: follower released leadership after a failure", cause)
			cooldownUntil = time.Now().Add(leaderCooldown)
			if errors.Is(cause, errPublicationGap) {
				if err := c.dropSlot(ctx); err != nil {
					return err
				}
			}
		}
	}
}

// maintain is the equivalent of prepare for a running follower. It continues with
// the tables that can still be followed.
func (f *Follower) maintain(ctx context.Context, c *catalog) (setupState, error) {
	s, err := f.inspect(ctx, c)
	if err != nil {
		return s, err
	}
	f.logError(ctx, "levee: a table is not followed", errors.Join(s.tableErrors...))
	if err := f.repair(ctx, c, &s); !errors.Is(err, errRepairInProgress) {
		f.logError(ctx, "levee: follower failed to repair the slot or publication", err)
	}

	if s.publication.requiredByOtherInstance && s.slot.ActivePID == 0 && f.Stats().Lag > leaderTimeout {
		f.logError(ctx, "levee: follower has no leader", errTablesDiffer)
	}

	// The publication's comment does not record a table that an administrator added
	// again, or that was skipped while this instance was disconnected.
	for _, t := range s.skipped {
		f.unfollowed[t.Table] = true
	}
	followed := s.followedTargets()
	restored := slices.DeleteFunc(slices.Clone(followed), func(t *target) bool { return !f.unfollowed[t.Table] })
	if len(restored) > 0 {
		if err := f.clearAfterWriters(ctx, c, publication{}, restored); err != nil {
			return s, err
		}
	}
	for i := range f.tables {
		f.unfollowed[&f.tables[i]] = true
	}
	for _, t := range followed {
		delete(f.unfollowed, t.Table)
	}
	f.unfollowedCount.Store(int64(len(f.unfollowed)))
	return s, nil
}
