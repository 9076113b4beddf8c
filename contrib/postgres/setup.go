package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

var errRepairInProgress = errors.New("another instance is changing the slot or the publication")

// A setupState is the database's state for the tables that can be followed.
type setupState struct {
	targets     []*target
	tableErrors []error   // one for each table that cannot be followed
	skipped     []*target // targets that no other running instance had registered
	publication publication
	slot        slotState
}

func (f *Follower) inspect(ctx context.Context, c *catalog) (s setupState, err error) {
	if err := c.checkStandbyNames(ctx); err != nil {
		return s, err
	}
	s.targets, s.tableErrors, err = c.describeTables(ctx, f.tables)
	if err != nil {
		return s, err
	}
	s.skipped, err = c.registerTables(ctx, s.targets)
	if err != nil {
		return s, err
	}
	err = s.read(ctx, c)
	return s, err
}

func (s *setupState) read(ctx context.Context, c *catalog) (err error) {
	s.publication, err = c.readPublication(ctx, s.targets)
	if err != nil {
		return err
	}
	s.slot, err = c.readSlot(ctx)
	return err
}

func (s *setupState) needsRepair() bool {
	p := s.publication
	return len(p.missing)+len(p.uncleared)+len(p.unusedTables) > 0 || p.exists && !s.slot.isUsable()
}

// canLead is false for an instance that would skip changes that another instance requires.
func (s *setupState) canLead() bool {
	return s.publication.exists && s.slot.isUsable() && !s.publication.requiredByOtherInstance
}

// followedTargets returns the targets that are published together with all their child tables.
func (s *setupState) followedTargets() []*target {
	return slices.DeleteFunc(slices.Clone(s.targets), func(t *target) bool { return slices.Contains(s.publication.missing, t) })
}

// repair reconciles the slot and the publication with the tables, and updates s.
func (f *Follower) repair(ctx context.Context, c *catalog, s *setupState) error {
	if !s.needsRepair() {
		return nil
	}
	locked, err := queryOne(ctx, c, pgx.RowTo[bool], `SELECT pg_try_advisory_lock($1, $2)`, c.lockKeyBase, repairLock)
	if err != nil {
		return err
	}
	if !locked {
		return errRepairInProgress
	}
	defer c.exec(ctx, `SELECT pg_advisory_unlock($1, $2)`, c.lockKeyBase, repairLock) //nolint:errcheck // closing the connection also releases the lock

	// Run every step, so that a table that the role cannot publish does not block the
	// slot for other tables.
	var errs []error
	for _, step := range []func(context.Context, *catalog, *setupState) error{repairPublication, f.repairSlot, f.clearAddedTables} {
		if err := s.read(ctx, c); err != nil {
			return errors.Join(append(errs, err)...)
		}
		errs = append(errs, step(ctx, c, s))
	}
	return errors.Join(append(errs, s.read(ctx, c))...)
}

func repairPublication(ctx context.Context, c *catalog, s *setupState) error {
	p := s.publication
	if !p.exists {
		// A slot cannot be decoded across a period in which its publication did not exist.
		if err := c.dropSlot(ctx); err != nil {
			return err
		}
	}
	if len(p.unusedTables) > 0 {
		if err := c.exec(ctx, "ALTER PUBLICATION "+c.name+" DROP TABLE "+strings.Join(p.unusedTables, ", ")); err != nil {
			return err
		}
	}
	if len(p.missing) > 0 {
		return c.publish(ctx, p)
	}
	return nil
}

func (f *Follower) repairSlot(ctx context.Context, c *catalog, s *setupState) error {
	if !s.publication.exists || s.slot.isUsable() {
		return nil
	}
	if s.publication.requiredByOtherInstance {
		return errRepairInProgress // the instance that has every table must clear the caches
	}
	// After a failover, this may be a different server with different settings.
	if err := c.checkSettings(ctx); err != nil {
		return err
	}
	if err := c.dropSlot(ctx); err != nil {
		return err
	}
	f.log.Warn("levee: recreating the replication slot; caches will be cleared", "lost", s.slot.Lost)
	return c.createSlot(ctx, func() error { return f.clearAfterWriters(ctx, c, s.publication, s.targets) })
}

func (f *Follower) clearAddedTables(ctx context.Context, c *catalog, s *setupState) error {
	if len(s.publication.uncleared) == 0 || !s.slot.isUsable() {
		return nil
	}
	return f.clearAfterWriters(ctx, c, s.publication, s.publication.uncleared)
}

// clearAfterWriters clears the caches of newly streamed tables, after their
// in-progress writers finish.
func (f *Follower) clearAfterWriters(ctx context.Context, c *catalog, p publication, targets []*target) error {
	if err := c.waitForWriters(ctx, targets); err != nil {
		return err
	}
	if err := f.clearCaches(ctx, targets); err != nil {
		return fmt.Errorf("clear the caches: %w", err)
	}
	if len(p.uncleared) == 0 {
		return nil
	}
	return c.exec(ctx, c.buildMarkClearedSQL(p, targets))
}

// waitForWriters waits for the transactions that are writing to targets, since the
// stream may lack their earlier writes. It acquires no lock, so it blocks no other
// transaction.
func (c *catalog) waitForWriters(ctx context.Context, targets []*target) error {
	var oids []uint32
	for _, t := range targets {
		for _, r := range t.relations {
			oids = append(oids, r.OID)
		}
	}
	var writers []string // initially nil, which matches every transaction
	for {
		var err error
		writers, err = query(ctx, c, pgx.RowTo[string], `
			SELECT virtualtransaction FROM pg_locks JOIN pg_database d ON d.oid = database
			WHERE datname = current_database() AND relation = ANY ($1) AND granted
				AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
				AND ($2::text[] IS NULL OR virtualtransaction = ANY ($2))`, oids, writers)
		if err != nil || len(writers) == 0 {
			return err
		}
		if err := sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}
