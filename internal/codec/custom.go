package codec

import (
	"fmt"
	"strconv"
)

// customCodec wraps user-supplied encode and decode functions.
type customCodec[V any] struct {
	version string
	enc     func(V) ([]byte, error)
	dec     func([]byte) (V, error)
}

// encode does not pass nil to enc, because most codecs would decode it as an empty record.
func (c *customCodec[V]) encode(f format, header string, v V) (payload string, err error) {
	if IsNil(v) {
		return nilPayload, nil
	}
	defer recoverError(&err)
	b, err := c.enc(v)
	if err != nil {
		return "", err
	}
	return addHeader(nil, f, header+unsafeString(b))
}

func (c *customCodec[V]) decode(body string) (_ V, err error) {
	defer recoverError(&err)
	v, err := c.dec([]byte(body))
	if err != nil {
		var zero V
		return zero, err
	}
	return v, nil
}

// copy does not build a payload, so that it also copies values larger than MaxSize.
func (c *customCodec[V]) copy(v V) (out V, err error) {
	if IsNil(v) {
		return v, nil
	}
	defer recoverError(&err)
	b, err := c.enc(v)
	if err != nil {
		return out, err
	}
	return c.decode(unsafeString(b))
}

func (c *customCodec[V]) encodeVersioned(v V) (string, error) {
	// QuoteToASCII does not depend on the Go version's Unicode tables.
	return c.encode(formatVersioned, strconv.QuoteToASCII(c.version), v)
}

// decodeVersioned rejects a body from another codec version, which dec could
// silently misinterpret.
func (c *customCodec[V]) decodeVersioned(body string) (v V, err error) {
	stored, err := strconv.QuotedPrefix(body)
	if err != nil {
		return v, errCorrupt
	}
	if expected := strconv.QuoteToASCII(c.version); stored != expected {
		return v, fmt.Errorf("payload has codec version %.100s, expected %s", stored, expected)
	}
	return c.decode(body[len(stored):])
}
