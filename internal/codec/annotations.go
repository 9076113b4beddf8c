package codec

import (
	"encoding/binary"
	"strings"
)

// Annotations contain information that the body format cannot represent, such as
// time zone names. They are separate from the body, whose format predates them.
//
// They are encoded as annotationsVersion followed by a list that is ordered by
// offset. Each annotation is an offset in the body, an annotationKind and a string.
const annotationsVersion = 1

type annotationKind uint8

// A zone annotation applies to the time at its offset and to later times, until the next one.
const (
	annotationZone       annotationKind = iota // the name of a zone in the time zone database
	annotationFixedZone                        // the name passed to time.FixedZone
	annotationLostFields                       // a named payload of the fields that a type's marshaling methods lose
)

// Split separates a payload into data and annotations, which are "" for most values.
// Decoding data without its annotations restores the UTC offsets of times, but not
// their zones.
func Split(payload string) (data, annotations string) {
	if payload == "" || format(payload[0]) != formatAnnotated {
		return payload, ""
	}
	size, n := binary.Uvarint(unsafeBytes(payload[1:]))
	if n <= 0 || size > uint64(len(payload)-1-n) {
		return payload, "" // malformed; Decode rejects it
	}
	rest := payload[1+n:]
	return rest[size:], rest[:size]
}

// Join is the inverse of Split. Earlier releases stored data and annotations in
// separate fields of an entry, and reading those entries requires Join.
func Join(data, annotations string) string {
	if annotations == "" {
		return data
	}
	header := append(make([]byte, 0, 1+binary.MaxVarintLen64), byte(formatAnnotated))
	return string(binary.AppendUvarint(header, uint64(len(annotations)))) + annotations + data
}

// writeAnnotation adds an annotation for the current offset in e.buf.
func (e *encoder) writeAnnotation(kind annotationKind, text string) {
	if e.annotations == nil {
		e.annotations = append(make([]byte, 0, 32), annotationsVersion)
	}
	for _, u := range [...]int{len(e.buf), int(kind), len(text)} {
		e.annotations = binary.AppendUvarint(e.annotations, uint64(u))
	}
	e.annotations = append(e.annotations, text...)
	if len(e.annotations) > MaxSize {
		fail(ErrTooLarge)
	}
}

// newAnnotationReader returns a reader positioned at the first annotation.
func newAnnotationReader(annotations string) reader {
	list, ok := strings.CutPrefix(annotations, string(rune(annotationsVersion)))
	if !ok && annotations != "" {
		fail(errCorrupt)
	}
	return reader{body: list}
}

// readAnnotation consumes the annotation for d.offset, if there is one.
func (d *decoder) readAnnotation() (kind annotationKind, text string, ok bool) {
	lookahead := d.annotations
	if lookahead.atEnd() || lookahead.readUvarint() != uint64(d.offset) {
		return 0, "", false
	}
	u := lookahead.readUvarint()
	if u > uint64(annotationLostFields) {
		fail(errCorrupt)
	}
	text = lookahead.readString()
	d.annotations = lookahead
	return annotationKind(u), text, true
}
