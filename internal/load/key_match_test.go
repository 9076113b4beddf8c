package load

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestKeyVariants(t *testing.T) {
	for _, tc := range []struct {
		a, b          string
		expectedEqual bool
	}{
		{"Sam", "sam", true},
		{"sam  ", "SAM", true},
		{"acme:Sam ", "ACME :sam", true},
		{"{6BA7B810-9DAD-11D1-80B4-00C04FD430C8}", "6ba7b8109dad11d180b400c04fd430c8", true},
		{"José", "jose", true},
		{"sam", "sal", false},
		{"a-b", "ab", false},
		{"张三", "李四", false},
	} {
		assert.Equal(t, tc.expectedEqual, equalIgnoringAccents(normalizeKey(tc.a), normalizeKey(tc.b)), "%q and %q", tc.a, tc.b)
	}
}
