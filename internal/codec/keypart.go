package codec

import (
	"encoding/hex"
	"strconv"
	"strings"
	"time"
	"unsafe"
)

// A keyPart is one scalar, time or byte array of a key. It is accessed by offset,
// because reflection would make every key escape to the heap.
type keyPart struct {
	kind         kind
	path         string // within the key, such as ".User.ID"
	escaped      bool   // true if the key has more than one part
	offset, size uintptr
}

var unescaper = strings.NewReplacer("%3A", ":", "%25", "%")

func (pt *keyPart) append(dst []byte, key unsafe.Pointer) []byte {
	p := unsafe.Add(key, pt.offset)
	switch pt.kind {
	case kindInt:
		return strconv.AppendInt(dst, loadInt(p, pt.size), 10)
	case kindUint:
		return strconv.AppendUint(dst, loadUint(p, pt.size), 10)
	case kindBool:
		return strconv.AppendBool(dst, *(*bool)(p))
	case kindByteArray:
		return hex.AppendEncode(dst, unsafe.Slice((*byte)(p), pt.size))
	case kindTime:
		var buf [48]byte
		return pt.appendText(dst, unsafeString(load[time.Time](p).UTC().AppendFormat(buf[:0], time.RFC3339Nano)))
	default:
		return pt.appendText(dst, load[string](p))
	}
}

// parse ignores errors, because KeyFormat.Parse validates the whole key afterwards.
func (pt *keyPart) parse(s string, key unsafe.Pointer) {
	if pt.escaped {
		s = unescaper.Replace(s)
	}
	p := unsafe.Add(key, pt.offset)
	switch pt.kind {
	case kindInt:
		n, _ := strconv.ParseInt(s, 10, 64)
		storeUint(p, pt.size, uint64(n))
	case kindUint:
		n, _ := strconv.ParseUint(s, 10, 64)
		storeUint(p, pt.size, n)
	case kindBool:
		*(*bool)(p) = s == "true"
	case kindByteArray:
		b, _ := hex.DecodeString(s)
		copy(unsafe.Slice((*byte)(p), pt.size), b)
	case kindTime:
		*(*time.Time)(p) = parseTime(s)
	default:
		*(*string)(p) = s
	}
}

func (pt *keyPart) appendText(dst []byte, s string) []byte {
	if !pt.escaped {
		return append(dst, s...)
	}
	for i := range len(s) {
		switch c := s[i]; c {
		case ':':
			dst = append(dst, "%3A"...)
		case '%':
			dst = append(dst, "%25"...)
		default:
			dst = append(dst, c)
		}
	}
	return dst
}

// parseTime parses the year separately, because time.Parse accepts only four digits.
func parseTime(s string) time.Time {
	end := strings.IndexByte(s, 'T') - len("-01-02")
	if end < 0 {
		return time.Time{}
	}
	year, _ := strconv.Atoi(s[:end])
	const leapYear = "2000"
	t, _ := time.Parse(time.RFC3339Nano, leapYear+s[end:])
	return t.AddDate(year-t.Year(), 0, 0).UTC()
}
