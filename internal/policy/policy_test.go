package policy

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/errs"
)

func TestJitterBounds(t *testing.T) {
	for name, tc := range map[string]struct {
		jitter              float64
		ttl, minTTL, maxTTL time.Duration
	}{
		"25 percent":           {0.25, 100 * time.Second, 80 * time.Second, 125 * time.Second},
		"disabled":             {-1, time.Minute, time.Minute, time.Minute},
		"negative TTL":         {0.25, -1, -1, -1},
		"unlimited TTL":        {0.25, clock.MaxDuration, clock.MaxDuration, clock.MaxDuration},
		"TTL near MaxDuration": {0.25, clock.MaxDuration - 2, clock.MaxDuration / 4 * 3, clock.MaxDuration - 1},
	} {
		p := Policy{Jitter: tc.jitter}
		for range 100 {
			decreased, increased := p.SubtractJitter(tc.ttl), p.AddJitter(tc.ttl)
			assert.IsNonDecreasing(t, []time.Duration{tc.minTTL, decreased, tc.ttl, increased, tc.maxTTL}, name)
		}
	}
}

func TestNestedCallsBorrowParentPermitSerially(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit, parent := NewConcurrency(1), &Call{}
		acquirePermit := func(call *Call) (*Permit, error) { return limit.Acquire(t.Context(), call, time.Second) }
		parentPermit, err := acquirePermit(parent)
		require.NoError(t, err)
		nestedPermit, err := acquirePermit(&Call{Parent: parent})
		require.NoError(t, err)
		_, err = acquirePermit(&Call{Parent: parent})
		require.ErrorIs(t, err, errs.ErrOverloaded, "a second nested call")

		parentPermit.Release()
		_, err = acquirePermit(&Call{})
		require.ErrorIs(t, err, errs.ErrOverloaded, "the nested call still holds the permit")

		nestedPermit.Release()
		_, err = acquirePermit(&Call{})
		assert.NoError(t, err)
	})
}
