package codec

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// newPassthroughCodec returns a codec whose functions return their argument without copying.
func newPassthroughCodec(version string) *Codec[[]byte] {
	return Custom(version,
		func(b []byte) ([]byte, error) { return b, injectFault(b, "enc") },
		func(b []byte) ([]byte, error) { return b, injectFault(b, "dec") })
}

func TestCustomCodecResultsDoNotAliasOriginal(t *testing.T) {
	c, v := newPassthroughCodec("v\"1\xff"), []byte("value")
	assert.True(t, c.IsCustom())
	assert.False(t, c.IsShallowCopyable())
	for method, actual := range roundTrips(t, c, v) {
		assert.Equal(t, "value", string(actual), method)
		actual[0] = '!'
	}
	assert.Equal(t, "value", string(v))
	for method, actual := range roundTrips(t, c, nil) {
		assert.Empty(t, actual, method)
	}
}

func TestCustomCodecIsNotCalledForNil(t *testing.T) {
	c := Custom("1", func(s *string) ([]byte, error) { return []byte(*s), nil }, func(b []byte) (*string, error) { return new(string(b)), nil })
	payload, err := c.Encode(nil)
	require.NoError(t, err)
	assert.Equal(t, "\x05", payload)
	for method, actual := range roundTrips(t, c, nil) {
		assert.Nil(t, actual, method)
	}
}

func TestCustomCodecFaultsReturnErrors(t *testing.T) {
	c := newPassthroughCodec("1")
	for fault, expected := range map[string]string{" panics": "boom", " fails": "faulty"} {
		_, err := c.Encode([]byte("enc" + fault))
		require.ErrorContains(t, err, expected)
		_, err = c.Copy(new([]byte("enc"+fault)), "")
		require.ErrorContains(t, err, expected)

		payload, err := c.Encode([]byte("dec" + fault))
		require.NoError(t, err)
		actual, err := c.Decode(payload)
		require.ErrorContains(t, err, expected)
		assert.Nil(t, actual)
	}
}

func TestOversizedCustomValueIsCopiedButNotEncoded(t *testing.T) {
	c, v := newPassthroughCodec("1"), make([]byte, MaxSize)
	_, err := c.Encode(v)
	require.ErrorIs(t, err, ErrTooLarge)
	actual, err := c.Copy(&v, "")
	require.NoError(t, err)
	assert.Len(t, actual, MaxSize)
}

func TestDecodeNamedRejectsDifferentCodec(t *testing.T) {
	payload, err := newPassthroughCodec("v1").EncodeNamed(nil, []byte("value"))
	require.NoError(t, err)
	_, err = newPassthroughCodec("v2").DecodeNamed(payload)
	require.ErrorContains(t, err, `version "v1", expected "v2"`)
	_, err = mustDefault[[]byte](t).DecodeNamed(payload)
	require.ErrorContains(t, err, "a different Config.Codec")
}
