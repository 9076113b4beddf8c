package testenv

import (
	"context"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

func TestForEachTopologyIsReadyOnStart(t *testing.T) {
	t.Parallel()
	ForEachTopology(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		a, b := newClient(), newClient()
		for i := range 20 {
			key := strconv.Itoa(i)
			require.NoError(t, a.Set(t.Context(), key, key, 0).Err())
			require.Equal(t, key, b.Get(t.Context(), key).Val())
		}
	})
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), StartSentinel(t)
	client, oldMaster := s.Client(), s.Master()
	require.NoError(t, client.Set(ctx, "k", 1, 0).Err())
	s.WaitForReplication()
	require.Equal(t, "1", s.RoutingClient().Get(ctx, "k").Val())
	require.Equal(t, "1", s.ReplicaClient().Get(ctx, "k").Val())
	require.ErrorContains(t, s.ReplicaClient().Del(ctx, "k").Err(), "READONLY")

	newMaster := s.Failover()
	require.NotSame(t, oldMaster, newMaster)
	require.Same(t, newMaster, s.Master())
	require.EqualValues(t, 2, newMaster.Client().Incr(ctx, "k").Val())
	waitUntilTrue(t, func() bool { return client.Get(ctx, "k").Val() == "2" })
	s.WaitForReplication()
}

func TestClusterFailover(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), StartCluster(t, 1)
	require.Len(t, c.Addrs(), 6)
	require.NoError(t, c.Client().Set(ctx, "k", 1, 0).Err())
	c.WaitForReplication()
	replica := c.ReplicasOf(c.MasterOf("k"))[0]

	require.Same(t, replica, c.Failover("k"))
	require.EqualValues(t, 2, replica.Client().Incr(ctx, "k").Val())
	require.EqualValues(t, 3, c.MigrateSlot("k").Client().Incr(ctx, "k").Val())
}

func TestMigrateSlotUnderLoad(t *testing.T) {
	t.Parallel()
	const keys = 200
	ctx, c := t.Context(), StartCluster(t, 0)
	client := c.Client()
	key := func(i int) string { return "{k}" + strconv.Itoa(i%keys) }
	for i := range keys {
		require.NoError(t, client.Set(ctx, key(i), 0, 0).Err())
	}

	loadCtx, stop := context.WithCancel(ctx)
	defer stop()
	var load errgroup.Group
	incrementCount := 0
	load.Go(func() error {
		for ; loadCtx.Err() == nil; incrementCount++ {
			if err := client.Incr(ctx, key(incrementCount)).Err(); err != nil {
				return err
			}
		}
		return nil
	})
	owner := c.MasterOf("k")
	for range 4 {
		next := c.MigrateSlot("k")
		require.NotSame(t, owner, next)
		owner = next
	}
	stop()
	require.NoError(t, load.Wait())

	direct, sum := owner.Client(), 0
	for i := range keys {
		n, err := direct.Get(ctx, key(i)).Int()
		require.NoError(t, err)
		sum += n
	}
	require.Equal(t, incrementCount, sum)
}
