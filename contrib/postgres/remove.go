package postgres

import (
	"context"
	"fmt"
)

// Remove drops the slot and the publication that [Follow] created, so that the
// server retains no WAL for them. It uses only cfg.URL and cfg.Name, and does
// nothing if they do not exist. It fails while a follower with that name is running,
// because the follower would recreate them.
func Remove(ctx context.Context, cfg Config) error {
	if err := remove(ctx, cfg); err != nil {
		return fmt.Errorf("levee/postgres: %w", err)
	}
	return nil
}

func remove(ctx context.Context, cfg Config) error {
	db, err := newDatabase(cfg)
	if err != nil {
		return err
	}
	c, err := db.connect(ctx)
	if err != nil {
		return err
	}
	defer c.close()

	// lock_timeout gives the server time to release the lock of a follower that was just closed.
	err = c.exec(ctx, fmt.Sprintf("SET LOCAL lock_timeout = '1s'; SELECT pg_advisory_lock(%d, %d)", c.lockKeyBase, runningLock))
	if hasCode(err, lockNotAvailable) {
		return fmt.Errorf("a follower named %s is running: close every instance first", cfg.Name)
	}
	if err != nil {
		return err
	}
	if err := c.dropSlot(ctx); err != nil {
		return err
	}
	drop := "DROP PUBLICATION IF EXISTS " + c.name
	err = c.exec(ctx, drop)
	if hasCode(err, insufficientPrivilege) {
		return newAdminRequiredError(err, drop)
	}
	return err
}
