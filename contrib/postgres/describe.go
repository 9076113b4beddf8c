package postgres

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

//go:embed describe.sql
var describeSQL string

// A relation is a table, or a partition or child of one.
type relation struct {
	OID         uint32
	Name        string // qualified and quoted
	Partitioned bool
	IsPartition bool
	Logged      bool // an ordinary table, whose changes are in the WAL
	PrimaryKey  []string
	Identity    []string // the replica identity: the columns whose old values are streamed
	Columns     []column // set only for the root table
}

// A target is a Table resolved against the current database schema.
type target struct {
	*Table
	relations  []relation // the root table is first
	key        []column
	invalidate invalidator
}

func (t *target) root() relation { return t.relations[0] }

// relationsToPublish returns the relations that the publication must list.
// Partitions, including future ones, are published implicitly.
func (t *target) relationsToPublish() []relation {
	if t.root().Partitioned {
		return t.relations[:1]
	}
	return t.relations
}

// describeTables returns the tables that can be followed, and an error for each of the others.
func (c *catalog) describeTables(ctx context.Context, tables []Table) (targets []*target, tableErrors []error, _ error) {
	for i := range tables {
		table := &tables[i]
		relations, err := query(ctx, c, pgx.RowToStructByPos[relation], describeSQL, table.name)
		if err != nil {
			return nil, nil, table.wrapError(err)
		}
		t, err := newTarget(table, relations, c.version)
		if err != nil {
			tableErrors = append(tableErrors, table.wrapError(err))
			continue
		}
		targets = append(targets, t)
	}
	return targets, tableErrors, nil
}

func newTarget(table *Table, relations []relation, serverVersion int) (_ *target, err error) {
	if len(relations) == 0 {
		return nil, errors.New("no such table: use SQL syntax, with a schema and quotes if required")
	}
	t := &target{Table: table, relations: relations}
	for _, r := range relations {
		if err := t.checkPublishable(r, serverVersion); err != nil {
			return nil, err
		}
	}
	t.key, err = resolveKeyColumns(t.root(), table.columns)
	if err != nil {
		return nil, err
	}
	for _, r := range relations {
		for _, column := range t.key {
			if !r.Partitioned && !slices.Contains(r.Identity, column.Name) {
				return nil, fmt.Errorf("the stream would lack the old value of column %q: run ALTER TABLE %s REPLICA IDENTITY FULL, or use a unique index that includes the column", column.Name, r.Name)
			}
		}
	}
	t.invalidate, err = table.bind(t.key)
	return t, err
}

// checkPublishable rejects a relation that cannot be streamed, or whose updates and
// deletes would fail once it is published.
func (t *target) checkPublishable(r relation, serverVersion int) error {
	switch {
	case !r.Logged:
		return fmt.Errorf("%s is a view, or a foreign, temporary or unlogged table: follow ordinary tables", r.Name)
	case r.Partitioned && len(t.root().PrimaryKey) == 0:
		return fmt.Errorf("a new partition of %s would have no REPLICA IDENTITY, so its updates would fail: add a primary key to the table", r.Name)
	case !r.Partitioned && len(r.Identity) == 0:
		return fmt.Errorf("the table has no REPLICA IDENTITY, so its updates would fail: add a primary key that is not deferrable, or run ALTER TABLE %s REPLICA IDENTITY FULL", r.Name)
	}
	for _, column := range t.root().Columns {
		if serverVersion >= 18_00_00 && column.Generated && slices.Contains(r.Identity, column.Name) {
			return fmt.Errorf("the REPLICA IDENTITY of %s has the generated column %q, so its updates would fail: use an index without it", r.Name, column.Name)
		}
	}
	return nil
}

func resolveKeyColumns(table relation, names []string) (key []column, _ error) {
	if len(names) == 0 {
		names = table.PrimaryKey
	}
	if len(names) == 0 {
		return nil, errors.New("the table has no primary key: specify the key columns")
	}
	available := listColumnNames(table.Columns)
	for _, name := range names {
		index := slices.Index(available, name)
		if index < 0 {
			index = slices.Index(available, unquote(name))
		}
		switch {
		case index < 0:
			return nil, fmt.Errorf("the table has no column %q: must be one of %q", name, available)
		case table.Columns[index].Generated:
			return nil, fmt.Errorf("the stream lacks the generated column %q: compute it from other columns with Func", name)
		}
		key = append(key, table.Columns[index])
	}
	return key, nil
}

// unquote normalizes an identifier by SQL's quoting and case rules.
func unquote(name string) string {
	if len(name) > 2 && name[0] == '"' && name[len(name)-1] == '"' {
		return strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
	}
	return strings.ToLower(name)
}
