package codec

import (
	"errors"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

var timeType = reflect.TypeFor[time.Time]()

var errTimeKey = errors.New("a map has a time key with a named zone or a monotonic reading, which would not compare equal after decoding: use UTC().Round(0)")

// isTime reports whether t is time.Time or a type defined from it.
func isTime(t reflect.Type) bool { return t.Kind() == reflect.Struct && t.ConvertibleTo(timeType) }

// A time's UTC offset is stored as offsetUTC, or zigzag-encoded in the bits above
// offsetLocal or offsetOther.
const (
	offsetUTC = iota
	offsetLocal
	offsetOther
	offsetBits = 2
)

// A zone identifies a location other than UTC and Local. The zero value represents
// an unnamed offset.
type zone struct {
	name  string
	fixed bool
}

func getZone(t time.Time) zone {
	name := t.Location().String()
	if name == "" {
		return zone{}
	}
	// The name alone does not distinguish time.FixedZone("CET", 3600) from the CET
	// location, which has daylight saving time.
	abbreviation, _ := t.Zone()
	start, end := t.ZoneBounds()
	return zone{name: name, fixed: abbreviation == name && start.IsZero() && end.IsZero()}
}

func (e *encoder) writeTime(t time.Time) {
	offset := packOffset(t)
	if e.inKey && withOffset(t.Round(0), offset, zone{}) != t { // maps compare with ==, not Equal
		fail(errTimeKey)
	}
	if offset&offsetOther != 0 {
		e.setZone(getZone(t))
	}
	e.writeUvarint(encodeZigzag(t.Unix()))
	e.writeUvarint(uint64(t.Nanosecond()))
	e.writeUvarint(offset)
}

func (e *encoder) setZone(z zone) {
	switch {
	case z == e.zone:
	case z.fixed:
		e.writeAnnotation(annotationFixedZone, z.name)
	default:
		e.writeAnnotation(annotationZone, z.name)
	}
	e.zone = z
}

func (d *decoder) readTime() time.Time {
	if kind, name, ok := d.readAnnotation(); ok {
		if kind == annotationLostFields {
			fail(errCorrupt)
		}
		d.zone = zone{name: name, fixed: kind == annotationFixedZone}
	}
	sec, nsec, offset := d.readUvarint(), d.readUvarint(), d.readUvarint()
	return withOffset(time.Unix(decodeZigzag(sec), int64(nsec)), offset, d.zone)
}

func packOffset(t time.Time) uint64 {
	switch t.Location() {
	case time.UTC:
		return offsetUTC
	case time.Local:
		return encodeZigzag(int64(getUTCOffset(t)))<<offsetBits | offsetLocal
	default:
		return encodeZigzag(int64(getUTCOffset(t)))<<offsetBits | offsetOther
	}
}

func getUTCOffset(t time.Time) int {
	_, offset := t.Zone()
	return offset
}

// withOffset returns t in zone z if this process's rules for z yield the stored
// offset, and otherwise in a fixed zone. The wall-clock time is therefore preserved.
func withOffset(t time.Time, packed uint64, z zone) time.Time {
	if packed == offsetUTC {
		return t.UTC()
	}
	var loc *time.Location
	if packed&offsetLocal != 0 {
		loc, z = time.Local, zone{}
	} else if z.name != "" && !z.fixed {
		loc = loadLocation(z.name)
	}
	offset := int(decodeZigzag(packed >> offsetBits))
	if loc != nil && getUTCOffset(t.In(loc)) == offset {
		return t.In(loc)
	}
	return t.In(time.FixedZone(z.name, offset))
}

// maxLocations bounds the locations cache. It is several times the size of the time zone database.
const maxLocations = 4096

var (
	locations     sync.Map // from name to *time.Location, which is nil for an unknown name
	locationCount atomic.Int64
)

// loadLocation caches its results, because time.LoadLocation reads a file on each call.
func loadLocation(name string) *time.Location {
	if loc, ok := locations.Load(name); ok {
		return loc.(*time.Location)
	}
	name = strings.Clone(name) // avoids retaining the whole payload
	loc, _ := time.LoadLocation(name)
	if locationCount.Add(1) <= maxLocations {
		locations.Store(name, loc)
	}
	return loc
}
