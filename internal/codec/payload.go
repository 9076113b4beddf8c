package codec

// A format is the first byte of a payload. Changing a layout requires a new format.
type format byte

const (
	formatRaw       format = 1 // a string, a []byte or a custom codec's output, unchanged
	formatCompact   format = 2 // varints and strings, with fields by position
	formatNamed     format = 3 // the same, with field names and kinds
	formatVersioned format = 4 // a custom codec's quoted version, then its output
	formatNil       format = 5 // a nil pointer or interface, which is never passed to a custom codec
	formatAnnotated format = 6 // the length of the annotations, the annotations, then a compact or named payload
)

const nilPayload = string(rune(formatNil))

// addHeader returns prefix followed by the format byte and a copy of body.
func addHeader(prefix []byte, f format, body string) (string, error) {
	if 1+len(body) > MaxSize {
		return "", ErrTooLarge
	}
	return string(prefix) + string([]byte{byte(f)}) + body, nil
}

// A parsedPayload contains the sections of a payload.
type parsedPayload struct {
	format            format
	body, annotations string
}

func parsePayload(payload string) (parsedPayload, error) {
	data, annotations := Split(payload)
	if data == "" || len(payload) > MaxSize {
		return parsedPayload{}, errCorrupt
	}
	return parsedPayload{format: format(data[0]), body: data[1:], annotations: annotations}, nil
}
