package entry

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"unsafe"

	"github.com/levee-cache/levee/internal/codec"
)

// Version 1 of the stored format. Numbers are unsigned varints unless a size is given.
//
//	values     "L\x01v" revision[8] lock slot [metadata] [slot [metadata]]
//	lock       reason[1], and unless Unlocked: failures[1] until
//	slot       fingerprint[8] end length body
//	body       end-refreshAt end-expires end-serveUntil end-staleIfErrorUntil
//	           tagCount [epoch count (length tag)...] payload
//	metadata   identity[8] 0 length 0x01 fromSet[1] storedAt doubleDeleteAt [annotations]
//	lease      "L\x01l" revision[8] [timestamp[16]]
//	marker     "L\x01m" state[1] timestamp[16] (token[8] deadline[13])...
//	tombstone  "L\x01m2" timestamp[16]
//
// Release 2890a0e stored slots without metadata. Release 245d82a moved a payload's
// annotations into the metadata, from where the parser puts them back.
//
// A process that waits for an entry changes its "L" to "W". The next script to change
// the entry then publishes a wakeup.
//
// Revisions and tokens are random. Timestamps (microseconds) and a marker's deadlines
// are decimal digits, because scripts write them.
const (
	Magic       = "L\x01"
	WaiterMagic = "W\x01"

	ValuesPrefix = Magic + string(Values)
	LeasePrefix  = Magic + string(Lease)
	MarkerPrefix = Magic + string(Marker)

	RevisionEnd    = len(Magic) + 1 + TokenSize
	TimestampSize  = 16
	TokenSize      = 8
	DeadlineSize   = 13
	MarkerHeadSize = len(MarkerPrefix) + 1 + TimestampSize

	metadataVersion = 1
)

// The states of a marker.
const (
	SingleWriter        = "0" // its only writer may store a value
	Contended           = "1" // another write or invalidation has changed the key
	DoubleDeletePending = "2" // contended, and the last writer must leave a tombstone
)

// FormatTimestamp formats a time in microseconds as an entry stores it.
func FormatTimestamp(micros int64) string { return fmt.Sprintf("%0*d", TimestampSize, micros) }

// NewToken returns a random revision, or a writer's token.
func NewToken() string {
	var token [TokenSize]byte
	binary.LittleEndian.PutUint64(token[:], rand.Uint64())
	return string(token[:])
}

// Revision returns the revision of an entry of kind Lease or Values.
func Revision(raw string) string {
	if len(raw) < RevisionEnd {
		return ""
	}
	return raw[RevisionEnd-TokenSize : RevisionEnd]
}

// IsLease reports whether an entry that has a revision is of kind Lease.
func IsLease(raw string) bool { return Kind(raw[len(Magic)]) == Lease }

// VersionPrefixOf returns the VersionPrefix of an entry of kind Lease or Values.
func VersionPrefixOf(raw string) string {
	if IsLease(raw) {
		return stripWaiterFlag(raw)
	}
	return stripWaiterFlag(raw[:RevisionEnd])
}

func stripWaiterFlag(raw string) string {
	if rest, ok := strings.CutPrefix(raw, WaiterMagic); ok {
		return Magic + rest
	}
	return raw
}

// Encode returns the string to store and its deadline. It omits expired slots, and
// returns the empty string if nothing remains.
func (e *Entry) Encode(revision string, now int64) (raw string, deadline int64) {
	hasSlot, hasOther := e.HasSlot && now < e.Slot.End(), now < e.otherSlotEnd
	switch {
	case hasSlot || hasOther:
	case e.LoadLock.Reason == Leased:
		return LeasePrefix + revision, e.LoadLock.Until
	case now < e.DoubleDeleteAt:
		return MarkerPrefix + DoubleDeletePending + FormatTimestamp(now*1000), e.DoubleDeleteAt
	default:
		return "", 0
	}
	b := make([]byte, 0, 80+len(e.Slot.Payload)+len(e.otherSlot))
	b = append(b, Magic+string(Values)...)
	b = append(b, revision...)
	b = append(b, byte(e.LoadLock.Reason))
	if e.LoadLock.Reason != Unlocked {
		b = append(b, e.LoadLock.Failures)
		b = binary.AppendUvarint(b, uint64(e.LoadLock.Until))
	}
	if e.LoadLock.Reason != Backoff {
		deadline = e.LoadLock.Until
	}
	if hasSlot {
		b = e.appendSlot(b, now)
		deadline = max(deadline, e.Slot.End())
	}
	if hasOther {
		b = append(b, e.otherSlot...)
		deadline = max(deadline, e.otherSlotEnd)
	}
	return unsafe.String(&b[0], len(b)), deadline
}

// appendSlot appends this application version's slot and its metadata.
func (e *Entry) appendSlot(b []byte, now int64) []byte {
	s, end := &e.Slot, e.Slot.End()
	head := make([]byte, 0, 64)
	head = appendNumbers(head, end-s.RefreshAt, end-s.Expires, end-s.ServeUntil, end-s.StaleIfErrorUntil, int64(len(s.Tags)))
	if len(s.Tags) > 0 {
		head = appendNumbers(head, int64(s.TagVersion.Epoch), int64(s.TagVersion.Count))
	}
	for _, tag := range s.Tags {
		head = appendNumbers(head, int64(len(tag)))
		head = append(head, tag...)
	}
	b = appendPart(b, s.Fingerprint, end, head, s.Payload)
	if s.Identity == 0 {
		return b
	}

	var fromSet, doubleDeleteAt int64
	if s.FromSet {
		fromSet = 1
	}
	if now < e.DoubleDeleteAt {
		doubleDeleteAt = e.DoubleDeleteAt
	}
	head = appendNumbers(head[:0], metadataVersion, fromSet, s.StoredAt, doubleDeleteAt)
	return appendPart(b, s.Identity, 0, head, "")
}

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.AppendUvarint(b, uint64(n))
	}
	return b
}

// appendPart appends a slot or its metadata, whose body is head followed by rest.
func appendPart(b []byte, typeHash uint64, end int64, head []byte, rest string) []byte {
	b = binary.LittleEndian.AppendUint64(b, typeHash)
	b = appendNumbers(b, end, int64(len(head)+len(rest)))
	b = append(b, head...)
	return append(b, rest...)
}

// Parse sets e from raw, for an application version whose values have readerType.
func (e *Entry) Parse(raw string, readerType Type) {
	*e = Entry{}
	if raw != "" && !e.parse(raw, readerType) {
		*e = Entry{Kind: Corrupt, VersionPrefix: stripWaiterFlag(raw[:min(len(raw), MarkerHeadSize)])}
	}
}

func (e *Entry) parse(raw string, readerType Type) bool {
	if len(raw) < RevisionEnd || raw[:len(Magic)] != Magic && raw[:len(WaiterMagic)] != WaiterMagic {
		return false
	}
	e.Kind = Kind(raw[len(Magic)])
	switch e.Kind {
	case Values:
		e.VersionPrefix = VersionPrefixOf(raw)
		return e.parseValues(reader{rest: raw[RevisionEnd:]}, readerType)
	case Lease:
		e.VersionPrefix = VersionPrefixOf(raw)
		return len(raw) == RevisionEnd || len(raw) == RevisionEnd+TimestampSize
	case Marker:
		return e.parseMarker(raw)
	default:
		return false
	}
}

func (e *Entry) parseMarker(raw string) bool {
	if len(raw) < MarkerHeadSize {
		return false
	}
	e.VersionPrefix = stripWaiterFlag(raw[:MarkerHeadSize])
	micros, err := strconv.ParseUint(raw[MarkerHeadSize-TimestampSize:MarkerHeadSize], 10, 63)
	if len(raw) == MarkerHeadSize && strings.HasPrefix(e.VersionPrefix, MarkerPrefix+DoubleDeletePending) {
		e.Kind = Tombstone
	}
	if len(raw) > MarkerHeadSize || e.Kind == Tombstone {
		e.MarkedAt = int64(micros / 1000)
	}
	return err == nil
}

func (e *Entry) parseValues(r reader, readerType Type) bool {
	e.LoadLock.Reason = LockReason(r.readByte())
	if e.LoadLock.Reason != Unlocked {
		e.LoadLock.Failures, e.LoadLock.Until = r.readByte(), r.readDeadline()
	}
	for more := true; more && !r.failed; more = r.rest != "" {
		start := r.rest
		fingerprint, end, body := r.readPart()
		metadata := r.readMetadata()
		e.DoubleDeleteAt = max(e.DoubleDeleteAt, metadata.doubleDeleteAt)
		switch {
		case fingerprint == readerType.Fingerprint && (metadata.identity == readerType.Identity || metadata.identity == 0 && !e.HasSlot):
			e.Slot = Slot{Type: Type{fingerprint, metadata.identity}, StoredAt: metadata.storedAt, FromSet: metadata.fromSet}
			e.HasSlot = true
			r.failed = r.failed || !e.Slot.parse(body, end)
			e.Slot.Payload = codec.Join(e.Slot.Payload, metadata.annotations)
		case e.otherSlot == "": // slots are ordered newest first
			e.otherSlot, e.otherSlotEnd = start[:len(start)-len(r.rest)], end
			if metadata.fromSet {
				e.otherSlotSetAt = metadata.storedAt
			}
		}
	}
	return !r.failed && e.LoadLock.Reason <= ReplicaLag
}

// slotMetadata describes the slot that precedes it.
type slotMetadata struct {
	identity                 uint64
	fromSet                  bool
	storedAt, doubleDeleteAt int64
	annotations              string
}

// readMetadata reads the next part if it is metadata, whose end field is 0. Of an unknown
// version it reads only the identity.
func (r *reader) readMetadata() (metadata slotMetadata) {
	if len(r.rest) <= 8 || r.rest[8] != 0 {
		return metadata
	}
	identity, _, body := r.readPart()
	metadata.identity = identity
	if body.readByte() == metadataVersion {
		metadata.fromSet, metadata.storedAt, metadata.doubleDeleteAt = body.readByte() == 1, body.readDeadline(), body.readDeadline()
		metadata.annotations = body.rest
	}
	r.failed = r.failed || body.failed
	return metadata
}

func (r *reader) readPart() (typeHash uint64, end int64, body reader) {
	typeHash, end = r.readUint64(), r.readDeadline()
	return typeHash, end, reader{rest: r.readBytes(r.readUvarint())}
}

func (s *Slot) parse(r reader, end int64) bool {
	s.RefreshAt, s.Expires = end-r.readDeadline(), end-r.readDeadline()
	s.ServeUntil, s.StaleIfErrorUntil = end-r.readDeadline(), end-r.readDeadline()
	if count := r.readUvarint(); count > 0 {
		s.TagVersion = TagVersion{r.readUvarint(), r.readUvarint()}
		for ; count > 0 && !r.failed; count-- {
			s.Tags = append(s.Tags, r.readBytes(r.readUvarint()))
		}
	}
	s.Payload = r.rest
	return !r.failed && s.End() == end && max(s.RefreshAt, s.Expires) <= end && min(s.RefreshAt, s.Expires, s.ServeUntil, s.StaleIfErrorUntil) >= 0
}

// A reader returns zeros, and sets failed, after the end of its input.
type reader struct {
	rest   string
	failed bool
}

func (r *reader) readBytes(n uint64) (bytes string) {
	if n > uint64(len(r.rest)) {
		r.rest, r.failed = "", true
		return ""
	}
	bytes, r.rest = r.rest[:n], r.rest[n:]
	return bytes
}

func (r *reader) readByte() byte {
	if bytes := r.readBytes(1); bytes != "" {
		return bytes[0]
	}
	return 0
}

func (r *reader) readUint64() uint64 {
	if bytes := r.readBytes(8); bytes != "" {
		return binary.LittleEndian.Uint64([]byte(bytes))
	}
	return 0
}

func (r *reader) readUvarint() uint64 {
	v, n := binary.Uvarint(unsafe.Slice(unsafe.StringData(r.rest), len(r.rest)))
	if n <= 0 {
		r.rest, r.failed = "", true
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

func (r *reader) readDeadline() int64 {
	v := int64(r.readUvarint())
	r.failed = r.failed || v < 0
	return v
}
