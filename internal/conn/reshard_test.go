package conn

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/testenv"
)

func TestMigratedSlotKeepsValidFrom(t *testing.T) {
	t.Parallel()
	for _, migratedKey := range []string{"entry", "server state"} {
		t.Run(migratedKey, func(t *testing.T) {
			t.Parallel()
			cluster := testenv.StartCluster(t, 0)
			p := startProcess(t, cluster.Client())
			n := p.state.findNode("key")
			require.NoError(t, p.DropLoadedEntries(t.Context(), ServerChange{node: n}))
			validFrom := p.waitForRead().ValidFrom
			require.Positive(t, validFrom)
			require.Eventually(t, func() bool { return p.state.findNode("b").serverState.Load().epoch != "" }, testTimeout, time.Millisecond)
			assert.Zero(t, p.Get(t.Context(), "b").ValidFrom, "another master's entries stay valid")

			cluster.MigrateSlot(map[string]string{"entry": "key", "server state": n.stateKey}[migratedKey])
			assert.Eventually(t, func() bool {
				rerouted := p.state.findNode("key") != n // checked first, so that the read below uses the new node
				return p.waitForRead().ValidFrom >= validFrom && rerouted
			}, testTimeout, time.Millisecond)
			assert.GreaterOrEqual(t, startProcess(t, cluster.Client()).waitForRead().ValidFrom, validFrom, "a new process must read the same ValidFrom or a later one")
		})
	}
}

func TestMigratedServerStateDropsNoEntries(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartCluster(t, 0)
	p := startProcess(t, cluster.Client())
	// With a short uptime, the probe cannot distinguish a slot migration from a restart.
	admin := cluster.MasterOf(serverStateKey).Client()
	require.Eventually(t, func() bool {
		uptime, _ := strconv.Atoi(admin.InfoMap(t.Context(), "server").Item("Server", "uptime_in_seconds"))
		return uptime > 5
	}, testTimeout, 100*time.Millisecond)

	cluster.MigrateSlot(serverStateKey)
	p.waitForChange()
	assert.Zero(t, p.state.defaultNode.serverState.Load().validFrom)
}
