package postgres

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// A publication is the server's list of tables to stream, compared with the tables
// that this instance follows.
type publication struct {
	exists bool
	// missing are this instance's tables that are not in the publication.
	missing []*target
	// uncleared are the published tables whose caches have not been cleared since they
	// were added. They are recorded in the publication's comment, which persists across
	// a crash.
	uncleared []*target
	// unusedTables are the names of the published tables that no instance follows, and
	// that the role has the privileges to add again.
	unusedTables []string
	// requiredByOtherInstance is true if another instance has a table, or a cache of a
	// table, that this instance lacks.
	requiredByOtherInstance bool

	publishedOIDs map[uint32]bool
	comment       string
}

// unclearedCommentPrefix is stored in the database and parsed, so it must not change.
const unclearedCommentPrefix = "levee has yet to clear the caches of:"

// A publishedTable is one table in a publication.
type publishedTable struct {
	OID      uint32
	Name     string
	Owned    bool // the role owns both the table and the publication
	Filtered bool
}

func (c *catalog) readPublication(ctx context.Context, targets []*target) (publication, error) {
	type publicationOptions struct {
		Exists, PublishesAllChanges bool
		Comment                     string
	}
	// Publishing via the partition root would omit the TRUNCATE of a single partition.
	options, err := queryOne(ctx, c, pgx.RowToStructByPos[publicationOptions], `
		SELECT true, pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot AND NOT puballtables,
			coalesce(obj_description(oid, 'pg_publication'), '')
		FROM pg_publication WHERE pubname = $1`, c.name)
	if err != nil {
		return publication{}, err
	}
	// PostgreSQL 14 lacks the filter columns, so they are read through JSON.
	tables, err := query(ctx, c, pgx.RowToStructByPos[publishedTable], `
		SELECT c.oid, format('%s.%I', relnamespace::regnamespace, relname),
			pg_has_role(relowner, 'USAGE') AND pg_has_role(pubowner, 'USAGE'),
			jsonb_strip_nulls(to_jsonb(r)) ?| '{prqual,prattrs}'
		FROM pg_publication p JOIN pg_publication_rel r ON prpubid = p.oid JOIN pg_class c ON c.oid = prrelid
		WHERE pubname = $1`, c.name)
	if err != nil {
		return publication{}, err
	}
	if options.Exists && !options.PublishesAllChanges || slices.ContainsFunc(tables, func(l publishedTable) bool { return l.Filtered }) {
		return publication{}, fmt.Errorf("the publication %s has options or filters that omit changes: run DROP PUBLICATION %[1]s", c.name)
	}

	registered, err := c.readRegistrations(ctx)
	if err != nil {
		return publication{}, err
	}
	p := publication{exists: options.Exists, comment: options.Comment, publishedOIDs: map[uint32]bool{}}
	for _, l := range tables {
		p.publishedOIDs[l.OID] = true
		if registered[l.OID] > c.registered[l.OID] {
			p.requiredByOtherInstance = true
		}
		if registered[l.OID] == 0 && l.Owned {
			p.unusedTables = append(p.unusedTables, "ONLY "+l.Name)
		}
	}
	for _, t := range targets {
		if slices.ContainsFunc(t.relationsToPublish(), func(r relation) bool { return !p.publishedOIDs[r.OID] }) {
			p.missing = append(p.missing, t)
		} else if p.parseUnclearedOIDs()[fmt.Sprint(t.root().OID)] {
			p.uncleared = append(p.uncleared, t)
		}
	}
	return p, nil
}

// parseUnclearedOIDs returns the OIDs in p.comment.
func (p publication) parseUnclearedOIDs() map[string]bool {
	oids := map[string]bool{}
	if list, ok := strings.CutPrefix(p.comment, unclearedCommentPrefix); ok {
		for oid := range strings.FieldsSeq(list) {
			oids[oid] = true
		}
	}
	return oids
}

// buildMarkUnclearedSQL returns the statement that adds targets to p's comment.
func (c *catalog) buildMarkUnclearedSQL(p publication, targets []*target) string {
	oids := p.parseUnclearedOIDs()
	for _, t := range targets {
		oids[fmt.Sprint(t.root().OID)] = true
	}
	return c.buildCommentSQL(oids)
}

// buildMarkClearedSQL returns the statement that removes targets from p's comment.
func (c *catalog) buildMarkClearedSQL(p publication, targets []*target) string {
	oids := p.parseUnclearedOIDs()
	for _, t := range targets {
		delete(oids, fmt.Sprint(t.root().OID))
	}
	return c.buildCommentSQL(oids)
}

// buildCommentSQL returns the statement that stores oids in the publication's comment.
// It deletes non-numeric keys from oids, because they are interpolated into SQL.
func (c *catalog) buildCommentSQL(oids map[string]bool) string {
	maps.DeleteFunc(oids, func(oid string, _ bool) bool { return strings.Trim(oid, "0123456789") != "" })
	if len(oids) == 0 {
		return "COMMENT ON PUBLICATION " + c.name + " IS NULL"
	}
	return fmt.Sprintf("COMMENT ON PUBLICATION %s IS '%s %s'", c.name, unclearedCommentPrefix, strings.Join(slices.Sorted(maps.Keys(oids)), " "))
}

// buildAddSQL returns the statement that publishes the missing tables.
func (c *catalog) buildAddSQL(p publication) string {
	var names []string
	for _, t := range p.missing {
		for _, r := range t.relationsToPublish() {
			if !p.publishedOIDs[r.OID] {
				names = append(names, "ONLY "+r.Name)
			}
		}
	}
	slices.Sort(names)
	list := strings.Join(slices.Compact(names), ", ")
	if p.exists {
		return "ALTER PUBLICATION " + c.name + " ADD TABLE " + list
	}
	return "CREATE PUBLICATION " + c.name + " FOR TABLE " + list
}

// publish adds the missing tables and marks them as uncleared, in one transaction.
func (c *catalog) publish(ctx context.Context, p publication) error {
	add := c.buildAddSQL(p)
	err := c.exec(ctx, add+";"+c.buildMarkUnclearedSQL(p, p.missing))
	if hasCode(err, insufficientPrivilege) {
		return newAdminRequiredError(err, add)
	}
	return err
}

// readRelationStatus reports whether a relation that is unknown to this instance is
// still published, and whether a running instance has registered it.
func (c *catalog) readRelationStatus(ctx context.Context, oid uint32) (published, registered bool, _ error) {
	tables, err := query(ctx, c, pgx.RowTo[uint32], `
		WITH RECURSIVE ancestors(oid) AS (
			SELECT $1::oid UNION SELECT inhparent FROM pg_inherits JOIN ancestors ON inhrelid = ancestors.oid
		)
		SELECT prrelid FROM ancestors JOIN pg_publication_rel ON prrelid = ancestors.oid
			JOIN pg_publication p ON p.oid = prpubid
		WHERE pubname = $2`, oid, c.name)
	if err != nil {
		return false, false, err
	}
	registrations, err := c.readRegistrations(ctx)
	return len(tables) > 0, slices.ContainsFunc(tables, func(table uint32) bool { return registrations[table] > 0 }), err
}
