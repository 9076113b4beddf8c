package postgres

import (
	"bytes"
	"slices"

	"github.com/jackc/pglogrepl"
)

// An event is one element of the stream: a change or a position.
type event struct {
	// position, if not zero, can be confirmed once all earlier events are applied.
	position pglogrepl.LSN

	xid      uint32
	relation uint32
	target   *target // nil if the relation is unknown to this instance
	row      row     // nil if any row may have changed
}

// A decoder converts pgoutput messages to events, and keeps only the key columns.
type decoder struct {
	sources map[uint32][]source // by relation
	xid     uint32              // of the transaction being read, or 0
	events  []event
}

// A source is one relation of a target.
type source struct {
	target *target
	// columnIndexes are the indexes of the key columns in a tuple. It is nil if, at this
	// position in the stream, a key column is missing from the relation or from its
	// replica identity.
	columnIndexes []int
}

func newDecoder(targets []*target) *decoder {
	d := &decoder{sources: map[uint32][]source{}}
	for _, t := range targets {
		for _, r := range t.relations {
			d.sources[r.OID] = append(d.sources[r.OID], source{target: t})
		}
	}
	return d
}

// decode returns the events of one message. The result is valid until the next call.
func (d *decoder) decode(data []byte) ([]event, error) {
	d.events = d.events[:0]
	switch data[0] {
	case pglogrepl.PrimaryKeepaliveMessageByteID:
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		if err != nil {
			return nil, err
		}
		// Keepalives advance the slot while only unpublished tables change.
		if d.xid == 0 && keepalive.ServerWALEnd != 0 {
			d.events = append(d.events, event{position: keepalive.ServerWALEnd})
		}
	case pglogrepl.XLogDataByteID:
		xlogData, err := pglogrepl.ParseXLogData(data[1:])
		if err != nil {
			return nil, err
		}
		message, err := pglogrepl.Parse(xlogData.WALData)
		if err != nil {
			return nil, err
		}
		d.handleMessage(message)
	}
	return d.events, nil
}

func (d *decoder) handleMessage(message pglogrepl.Message) {
	switch m := message.(type) {
	case *pglogrepl.BeginMessage:
		d.xid = m.Xid
	case *pglogrepl.CommitMessage:
		d.xid = 0
		d.events = append(d.events, event{position: m.TransactionEndLSN})
	case *pglogrepl.RelationMessage:
		for i := range d.sources[m.RelationID] {
			d.sources[m.RelationID][i].resolveColumnIndexes(m.Columns)
		}
	case *pglogrepl.InsertMessage:
		d.appendChange(m.RelationID, nil, m.Tuple)
	case *pglogrepl.UpdateMessage:
		d.appendChange(m.RelationID, m.OldTuple, m.NewTuple)
	case *pglogrepl.DeleteMessage:
		d.appendChange(m.RelationID, nil, m.OldTuple)
	case *pglogrepl.TruncateMessage:
		for _, relation := range m.RelationIDs {
			d.appendChange(relation, nil, nil)
		}
	}
}

// appendChange appends the event for tuple, and one for replaced if its key differs.
func (d *decoder) appendChange(relation uint32, replaced, tuple *pglogrepl.TupleData) {
	e := event{xid: d.xid, relation: relation}
	sources, known := d.sources[relation]
	if !known {
		d.events = append(d.events, e)
	}
	for _, source := range sources {
		old := source.extractKey(replaced, nil)
		e.target, e.row = source.target, source.extractKey(tuple, old)
		d.events = append(d.events, e)
		if replaced != nil && !slices.EqualFunc(old, e.row, equalColumnValues) {
			e.row = old
			d.events = append(d.events, e)
		}
	}
}

func equalColumnValues(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) }

func (s *source) resolveColumnIndexes(columns []*pglogrepl.RelationMessageColumn) {
	const inIdentity = 1
	s.columnIndexes = nil
	for _, keyColumn := range s.target.key {
		index := slices.IndexFunc(columns, func(c *pglogrepl.RelationMessageColumn) bool {
			return c.Name == keyColumn.Name && c.Flags&inIdentity != 0
		})
		if index < 0 {
			s.columnIndexes = nil
			return
		}
		s.columnIndexes = append(s.columnIndexes, index)
	}
}

// extractKey returns the key columns, or nil if tuple lacks them. A TOASTed value
// that an update did not modify is sent only with the old row.
func (s *source) extractKey(tuple *pglogrepl.TupleData, old row) row {
	if tuple == nil || s.columnIndexes == nil {
		return nil
	}
	key := make(row, len(s.columnIndexes))
	for i, index := range s.columnIndexes {
		switch column := tuple.Columns[index]; {
		case column.DataType != pglogrepl.TupleDataTypeToast:
			key[i] = column.Data
		case old != nil:
			key[i] = old[i]
		default:
			return nil
		}
	}
	return key
}
