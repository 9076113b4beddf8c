package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// tableRegistrations maps a table's OID to the number of Config.Tables entries for that table.
//
// During a deploy, Config.Tables can differ between instances, and only an instance
// that has every table and cache may be the leader. Each instance therefore
// registers its entries as shared advisory locks, which are released when its
// connection closes. The nth entry for a table has the key (lockKeyBase + n - 1,
// OID).
type tableRegistrations map[uint32]int

const maxRegistrations = 256

// These constants replace the OID in a lock key. No table has these OIDs.
const (
	repairLock  = 0 // held while the slot or the publication is being changed
	runningLock = 1 // shared by the running instances
)

// registerTables sets this connection's registrations to those of targets. It
// returns the targets that the other running instances lack, whose changes the
// leader may have skipped.
func (c *catalog) registerTables(ctx context.Context, targets []*target) (skipped []*target, _ error) {
	required := tableRegistrations{runningLock: 1}
	for _, t := range targets {
		for _, r := range t.relationsToPublish() {
			required[r.OID] = min(required[r.OID]+1, maxRegistrations)
		}
	}
	statements := append(c.buildLockSQL("pg_advisory_lock_shared", required, c.registered), c.buildLockSQL("pg_advisory_unlock_shared", c.registered, required)...)
	if len(statements) == 0 {
		return nil, nil
	}
	existing, err := c.readRegistrations(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.exec(ctx, strings.Join(statements, ";")); err != nil {
		return nil, err
	}
	c.registered = required
	for _, t := range targets {
		oid := t.root().OID
		if existing[runningLock] > 0 && required[oid] > existing[oid] {
			skipped = append(skipped, t)
		}
	}
	// The leader detects a new table from its changes, but cannot detect a new cache for
	// a known table.
	if slices.ContainsFunc(skipped, func(t *target) bool { return existing[t.root().OID] > 0 }) {
		err = c.disconnectLeader(ctx)
	}
	return skipped, err
}

// buildLockSQL returns a call of function for each lock that is in included but not in excluded.
func (c *catalog) buildLockSQL(function string, included, excluded tableRegistrations) (statements []string) {
	for oid, count := range included {
		for n := excluded[oid]; n < count; n++ {
			statements = append(statements, fmt.Sprintf("SELECT %s(%d, %d)", function, c.lockKeyBase+int32(n), int32(oid)))
		}
	}
	return statements
}

// readRegistrations returns, for each table, the highest registration count of any
// running instance.
func (c *catalog) readRegistrations(ctx context.Context) (tableRegistrations, error) {
	type lock struct{ ClassID, OID uint32 }
	keyBase := uint32(c.lockKeyBase)
	locks, err := query(ctx, c, pgx.RowToStructByPos[lock], `
		SELECT DISTINCT classid, objid FROM pg_locks JOIN pg_database d ON d.oid = database
		WHERE locktype = 'advisory' AND datname = current_database() AND objsubid = 2
			AND classid BETWEEN $1 AND $2`, keyBase, keyBase+maxRegistrations-1)
	registrations := tableRegistrations{}
	for _, l := range locks {
		registrations[l.OID] = max(registrations[l.OID], int(l.ClassID-keyBase)+1)
	}
	return registrations, err
}
