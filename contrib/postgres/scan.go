package postgres

import (
	"database/sql"
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unsafe"

	"github.com/jackc/pgx/v5/pgtype"
)

// A column describes one column of a followed table.
type column struct {
	Name      string
	Type      uint32 // for a domain, its base type
	TypeName  string
	Generated bool
}

// A scanner converts rows to values of type R. It is not safe for concurrent use.
type scanner[R any] struct {
	fields []field // one for each column
}

// A field is the part of an R that one column is scanned into.
type field struct {
	name   string
	typ    reflect.Type
	offset uintptr

	column column
	plan   pgtype.ScanPlan
}

// sampleValues has a value for each common key type. Scanning it rejects an
// incompatible Go type before any row has changed.
var sampleValues = map[uint32]string{
	pgtype.Int2OID: "1", pgtype.Int4OID: "1", pgtype.Int8OID: "1", pgtype.NumericOID: "1",
	pgtype.TextOID: "1", pgtype.VarcharOID: "1", pgtype.BPCharOID: "1", pgtype.BoolOID: "t",
	pgtype.UUIDOID: "00000000-0000-0000-0000-000000000001", pgtype.DateOID: "2000-01-01",
	pgtype.TimestampOID: "2000-01-01 00:00:00", pgtype.TimestamptzOID: "2000-01-01 00:00:00+00",
}

func newScanner[R any](columns []column) (*scanner[R], error) {
	typ := reflect.TypeFor[R]()
	fields := listFields(typ, len(columns))
	if len(fields) != len(columns) {
		return nil, fmt.Errorf("%v has %d values, but the columns are %v: specify one column for each value", typ, len(fields), listColumnNames(columns))
	}
	fields = orderByColumns(fields, columns)
	types := pgtype.NewMap()
	for i := range fields {
		f := &fields[i]
		f.column = columns[i]
		f.plan = types.PlanScan(f.column.Type, pgtype.TextFormatCode, reflect.New(f.typ).Interface())
		sample, known := sampleValues[f.column.Type]
		if known && !implementsScanner(f.typ) {
			if err := f.scan([]byte(sample), unsafe.Pointer(new(R))); err != nil {
				return nil, fmt.Errorf("%w: specify other columns, or convert it with Func", err)
			}
		}
	}
	return &scanner[R]{fields}, nil
}

func implementsScanner(typ reflect.Type) bool {
	pointer := reflect.PointerTo(typ)
	return pointer.Implements(reflect.TypeFor[sql.Scanner]()) || pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func listFields(typ reflect.Type, columns int) (fields []field) {
	switch {
	case typ.Kind() == reflect.Struct && (columns > 1 || !implementsScanner(typ)):
		for f := range typ.Fields() {
			fields = append(fields, field{name: f.Name, typ: f.Type, offset: f.Offset})
		}
	case typ.Kind() == reflect.Array && columns > 1:
		for i := range typ.Len() {
			fields = append(fields, field{typ: typ.Elem(), offset: uintptr(i) * typ.Elem().Size()})
		}
	default:
		fields = []field{{typ: typ}}
	}
	return fields
}

// orderByColumns assigns each column the field with a matching name, or else the
// next unassigned field.
func orderByColumns(fields []field, columns []column) []field {
	normalizeName := func(name string) string {
		return strings.TrimSuffix(strings.ToLower(strings.ReplaceAll(name, "_", "")), "id")
	}
	ordered := make([]field, len(columns))
	for i, column := range columns {
		index := slices.IndexFunc(fields, func(f field) bool { return f.name != "" && normalizeName(f.name) == normalizeName(column.Name) })
		if index >= 0 {
			ordered[i] = fields[index]
			fields = slices.Delete(fields, index, index+1)
		}
	}
	for i := range ordered {
		if ordered[i].typ == nil {
			ordered[i], fields = fields[0], fields[1:]
		}
	}
	return ordered
}

func (s *scanner[R]) scan(rows []row) ([]R, error) {
	values := make([]R, len(rows))
	for i, row := range rows {
		for j, text := range row {
			if err := s.fields[j].scan(text, unsafe.Pointer(&values[i])); err != nil {
				return nil, err
			}
		}
	}
	return values, nil
}

// scan sets the field by its address, because keys often have unexported fields.
func (f *field) scan(text []byte, value unsafe.Pointer) error {
	if text == nil {
		return nil
	}
	target := reflect.NewAt(f.typ, unsafe.Add(value, f.offset)).Interface()
	err := f.plan.Scan(text, target)
	if unmarshaler, ok := target.(encoding.TextUnmarshaler); ok && err != nil {
		err = unmarshaler.UnmarshalText(text)
	}
	if err != nil {
		// err is not wrapped, because it would put the column value in the log.
		return fmt.Errorf("cannot scan column %q (%s) into %v", f.column.Name, f.column.TypeName, f.typ)
	}
	return nil
}

func listColumnNames(columns []column) (names []string) {
	for _, column := range columns {
		names = append(names, column.Name)
	}
	return names
}
