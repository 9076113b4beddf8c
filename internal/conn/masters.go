package conn

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// ListMasters returns a client for each master behind client, including failed masters
// that have not been replaced.
func ListMasters(ctx context.Context, client redis.UniversalClient) ([]redis.UniversalClient, error) {
	cluster, ok := client.(clusterClient)
	if !ok {
		return []redis.UniversalClient{client}, nil
	}
	masters, err := collectClients(ctx, cluster.ForEachMaster)
	if err != nil {
		return nil, err
	}
	online, err := collectClients(ctx, cluster.ForEachShard)
	// Redis 7.0 still lists a failed master after its replica has been promoted.
	isOffline := func(master redis.UniversalClient) bool { return !slices.Contains(online, master) }
	if slices.ContainsFunc(masters, isOffline) && servesEverySlot(ctx, cluster) {
		masters = slices.DeleteFunc(masters, isOffline)
	}
	return masters, err
}

func listMastersWithTimeout(ctx context.Context, client redis.UniversalClient, timeout time.Duration) ([]redis.UniversalClient, error) {
	return RunWithTimeout(ctx, timeout, func(ctx context.Context) ([]redis.UniversalClient, error) {
		return ListMasters(ctx, client)
	})
}

func collectClients(ctx context.Context, forEach func(context.Context, func(context.Context, *redis.Client) error) error) (clients []redis.UniversalClient, err error) {
	var mu sync.Mutex
	err = forEach(ctx, func(_ context.Context, client *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		clients = append(clients, client)
		return nil
	})
	return clients, err
}

const slotCount = 16384

// formatSlotKey maps each number below slotCount to a key in a distinct Cluster slot.
func formatSlotKey(number int) string { return string([]byte{byte(number >> 8), byte(number)}) }

// servesEverySlot does no I/O.
func servesEverySlot(ctx context.Context, cluster clusterClient) bool {
	for number := range slotCount {
		if _, err := cluster.MasterForKey(ctx, formatSlotKey(number)); err != nil {
			return false
		}
	}
	return true
}

// ListMasters is the function [ListMasters] with the cache's timeout. It fails if any
// node's breaker is open.
func (c *Conn) ListMasters(ctx context.Context) ([]redis.UniversalClient, error) {
	for _, n := range c.state.listNodes() {
		if err := n.checkWritable(); err != nil {
			return nil, err
		}
	}
	return listMastersWithTimeout(ctx, c.cfg.Client, c.cfg.Timeout)
}

// Scan calls fn with each page of the keys that match pattern, on every master.
func (c *Conn) Scan(ctx context.Context, pattern string, fn func(keys []string) error) error {
	masters, err := c.ListMasters(ctx)
	if err != nil {
		return err
	}
	for _, master := range masters {
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			pageCursor := cursor // an abandoned command may read it later
			page, err := runOnMaster(ctx, master, c.cfg.Timeout, func(ctx context.Context) (*redis.ScanCmd, error) {
				cmd := master.Scan(ctx, pageCursor, pattern, 1000)
				return cmd, cmd.Err()
			})
			if err != nil {
				return err
			}
			var keys []string
			if keys, cursor = page.Val(); len(keys) > 0 {
				if err := fn(keys); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// TTL returns the remaining time to live of key, for diagnostics.
func (c *Conn) TTL(ctx context.Context, key string) (time.Duration, error) {
	return c.cfg.Client.PTTL(ctx, key).Result()
}
