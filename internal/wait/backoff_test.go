package wait

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestBackoffDoublesUpToMax(t *testing.T) {
	b := Backoff{Min: 100, Max: 500}
	for retryCount, expected := range []time.Duration{100, 200, 400, 500, 500} {
		assert.Equal(t, expected, b.After(retryCount))
		delay := b.Next()
		assert.LessOrEqual(t, delay, expected)
		assert.GreaterOrEqual(t, delay, expected*3/4)
	}
	assert.Equal(t, 5, b.Failures())
	assert.Equal(t, b.Max, b.After(1000), "a large retryCount must not overflow")
	b.Reset()
	assert.LessOrEqual(t, b.Next(), b.Min)
}
