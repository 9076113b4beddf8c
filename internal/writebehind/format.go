package writebehind

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/levee-cache/levee/internal/codec"
)

// A body consists of formatVersion, the operation, the key encoding, the key unless that is
// keyInID (as a uvarint length and its bytes), and the value's payload.
const (
	formatVersion = '1'

	operationSave, operationDestroy = 's', 'd'

	keyInID, keyAsString, keyAsPayload = 'i', 't', 'e'
)

var errCorruptBody = errors.New("the body is corrupt or in an unknown format")

// A Format encodes and decodes the bodies of one cache's changes.
type Format[K comparable, V any] struct {
	valueCodec  *codec.Codec[V]
	keyEncoding byte
	keyFormat   *codec.KeyFormat[K] // nil if K has no default key string
	keyCodec    *codec.Codec[K]     // nil unless keyEncoding is keyAsPayload
}

// NewFormat returns the Format of a cache whose IDs are default key strings.
func NewFormat[K comparable, V any](valueCodec *codec.Codec[V]) (*Format[K, V], error) {
	return newFormat[K](valueCodec, keyInID)
}

// NewCustomIDFormat returns the Format of a cache whose IDs come from Config.Key, and so
// cannot be parsed.
func NewCustomIDFormat[K comparable, V any](valueCodec *codec.Codec[V]) (*Format[K, V], error) {
	return newFormat[K](valueCodec, keyAsString)
}

// newFormat uses keyEncoding only if K has an exact key string. That of a time.Time, for
// example, lacks the zone, which determines the date that a database stores.
func newFormat[K comparable, V any](valueCodec *codec.Codec[V], keyEncoding byte) (*Format[K, V], error) {
	keyFormat, err := codec.NewKeyFormat[K]()
	f := &Format[K, V]{valueCodec: valueCodec, keyFormat: keyFormat, keyEncoding: keyEncoding}
	if err != nil || !keyFormat.IsExact() {
		f.keyEncoding = keyAsPayload
		if f.keyCodec, err = codec.Default[K](); err != nil {
			return nil, fmt.Errorf("write-behind must store each key, and cannot encode this type: use a key made of plain data: %w", err)
		}
	}
	return f, nil
}

// KeyLayout returns the key's fields in the order in which IDs and bodies store them, or ""
// if it has fewer than two.
func (f *Format[K, V]) KeyLayout() string {
	if f.keyFormat == nil || len(f.keyFormat.Paths()) < 2 {
		return ""
	}
	return strings.Join(f.keyFormat.Paths(), " ")
}

// EncodeSave returns the body of a Save.
func (f *Format[K, V]) EncodeSave(key K, value V) (string, error) {
	prefix, err := f.encodePrefix(operationSave, key)
	if err != nil {
		return "", err
	}
	body, err := f.valueCodec.EncodeNamed(prefix, value)
	if err != nil {
		return "", f.valueCodec.Redact(err)
	}
	return body, nil
}

// EncodeDestroy returns the body of a Destroy.
func (f *Format[K, V]) EncodeDestroy(key K) (string, error) {
	prefix, err := f.encodePrefix(operationDestroy, key)
	return string(prefix), err
}

// encodePrefix returns the part of a body that precedes the payload.
func (f *Format[K, V]) encodePrefix(operation byte, key K) (prefix []byte, err error) {
	prefix = append(make([]byte, 0, 32), formatVersion, operation, f.keyEncoding)
	var encodedKey string
	switch f.keyEncoding {
	case keyInID:
		return prefix, nil
	case keyAsString:
		encodedKey = string(f.keyFormat.Append(nil, key))
	case keyAsPayload:
		if encodedKey, err = f.keyCodec.EncodeNamed(nil, key); err != nil {
			return nil, fmt.Errorf("encoding the key: %w", err)
		}
	}
	return append(binary.AppendUvarint(prefix, uint64(len(encodedKey))), encodedKey...), nil
}

// parseBody returns ok == false if the body is corrupt.
func (c *Change) parseBody() (operation, keyEncoding byte, encodedKey, payload string, ok bool) {
	if len(c.Body) < 3 || c.Body[0] != formatVersion {
		return 0, 0, "", "", false
	}
	operation, keyEncoding, rest := c.Body[1], c.Body[2], c.Body[3:]
	if keyEncoding == keyInID {
		return operation, keyEncoding, c.ID, rest, true
	}
	size, n := binary.Uvarint([]byte(rest[:min(len(rest), binary.MaxVarintLen64)]))
	if n <= 0 || size > uint64(len(rest)-n) {
		return 0, 0, "", "", false
	}
	return operation, keyEncoding, rest[n:][:size], rest[n:][size:], true
}

// Payload returns the encoded value of a change, for a reader that has no [Format]. It is
// empty for a Destroy and for a corrupt body.
func (c *Change) Payload() string {
	if operation, _, _, payload, _ := c.parseBody(); operation == operationSave {
		return payload
	}
	return ""
}

// Decode fails rather than drop or alter any data. If only the value cannot be decoded, it
// returns the key with the error.
func (f *Format[K, V]) Decode(change Change) (key K, value V, deleted bool, err error) {
	operation, keyEncoding, encodedKey, payload, ok := change.parseBody()
	if !ok {
		return key, value, false, errCorruptBody
	}
	switch {
	case (keyEncoding == keyInID || keyEncoding == keyAsString) && f.keyFormat != nil:
		key, err = f.keyFormat.Parse(encodedKey)
	case keyEncoding == keyAsPayload && f.keyCodec != nil:
		key, err = f.keyCodec.DecodeNamed(encodedKey)
	default:
		err = errors.New("the stored key has a different type")
	}
	switch {
	case err != nil:
	case operation == operationSave:
		value, err = f.valueCodec.DecodeNamed(payload)
	case operation == operationDestroy && payload == "":
		deleted = true
	default:
		err = errCorruptBody
	}
	return key, value, deleted, err
}
