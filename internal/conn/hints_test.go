package conn

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/testenv"
)

func TestProbeDeletesAnyNumberOfExpiredHints(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	const storeExpiredHints = `for i = 1, 10000 do redis.call('HSET', KEYS[1], 'note:' .. i, '1 1') end return 1`
	require.NoError(t, client.Eval(t.Context(), storeExpiredHints, []string{serverStateKey}).Err())
	openConn(t, client, testTimeout)
	assert.False(t, client.HExists(t.Context(), serverStateKey, "note:1").Val())
}
