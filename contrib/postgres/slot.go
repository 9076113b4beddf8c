package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// slotState describes the replication slot, which retains unread WAL. Only one
// connection can stream from a slot, which provides leader election.
type slotState struct {
	Exists    bool
	Lost      bool   // the server has removed WAL that the slot required
	Foreign   bool   // the name is in use by another database or plugin
	ActivePID uint32 // the backend that streams from the slot, or 0
	Confirmed uint64
	WALEnd    uint64
}

func (s slotState) isUsable() bool { return s.Exists && !s.Lost }

func (c *catalog) readSlot(ctx context.Context) (slotState, error) {
	slot, err := queryOne(ctx, c, pgx.RowToStructByPos[slotState], `
		SELECT slot_name IS NOT NULL, coalesce(wal_status = 'lost', false),
			slot_name IS NOT NULL AND (database, plugin) IS DISTINCT FROM (current_database(), 'pgoutput'),
			coalesce(active_pid, 0), coalesce(confirmed_flush_lsn - '0/0', 0)::bigint,
			(pg_current_wal_flush_lsn() - '0/0')::bigint
		FROM (SELECT) AS one_row LEFT JOIN pg_replication_slots ON slot_name = $1`, c.name)
	if slot.Foreign {
		return slot, fmt.Errorf("Config.Name: the slot %s belongs to another database or program: choose another name", c.name)
	}
	return slot, err
}

// createSlot creates a slot, and calls clearCaches to cover the changes that precede
// it. The slot is temporary until clearCaches succeeds, so a crash in between leaves
// no slot, and the next instance starts over.
func (c *catalog) createSlot(ctx context.Context, clearCaches func() error) error {
	temporarySlot := "new_" + c.name
	if err := c.exec(ctx, `SELECT pg_create_logical_replication_slot($1, 'pgoutput', true)`, temporarySlot); err != nil {
		return wrapSlotLimitError(err)
	}
	defer c.exec(ctx, `SELECT pg_drop_replication_slot($1)`, temporarySlot) //nolint:errcheck // closing the connection also drops the slot
	if err := clearCaches(); err != nil {
		return err
	}
	return wrapSlotLimitError(c.exec(ctx, `SELECT pg_copy_logical_replication_slot($1, $2, false)`, temporarySlot, c.name))
}

func wrapSlotLimitError(err error) error {
	if hasCode(err, slotsExhausted) {
		return fmt.Errorf("%w: increase max_replication_slots, since creating a slot temporarily requires two free slots", err)
	}
	return err
}

const fromOwnSlot = ` FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database()`

// disconnectLeader terminates the stream of the instance that holds the slot.
func (c *catalog) disconnectLeader(ctx context.Context) error {
	return c.exec(ctx, `SELECT pg_terminate_backend(active_pid, 5000)`+fromOwnSlot, c.name)
}

// dropSlot drops the slot if there is one.
func (c *catalog) dropSlot(ctx context.Context) error {
	if err := c.disconnectLeader(ctx); err != nil {
		return err
	}
	return c.exec(ctx, `SELECT pg_drop_replication_slot(slot_name)`+fromOwnSlot, c.name)
}
