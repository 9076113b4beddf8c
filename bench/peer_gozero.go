package main

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/zeromicro/go-zero/core/bloom"
	"github.com/zeromicro/go-zero/core/logx"
	"github.com/zeromicro/go-zero/core/stores/cache"
	"github.com/zeromicro/go-zero/core/stores/redis"
	"github.com/zeromicro/go-zero/core/stores/sqlc"
	"github.com/zeromicro/go-zero/core/stores/sqlx"
	"github.com/zeromicro/go-zero/core/syncx"
)

// goZeroStat is shared, as in go-zero's own sqlc, since its goroutine never exits.
var goZeroStat = sync.OnceValue(func() *cache.Stat { return cache.NewStat("bench") })

// go-zero logs its CPU usage every minute once it is imported.
func init() { logx.Disable() }

// newGoZeroIndexRead calls QueryRowIndex as go-zero's generated models do.
func (f *fixture[K, V]) newGoZeroIndexRead(conn sqlc.CachedConn) func(context.Context, int, *V) error {
	secondaryKeys := makeSlice(f.keyCount, func(i int) string { return f.keyPrefix + ":by:" + intKeys.format(recordID(i)) })
	formatPrimaryKey := func(primary any) string { return fmt.Sprintf("%s:%v", f.keyPrefix, primary) }
	return func(ctx context.Context, i int, dst *V) error {
		*dst = *new(V)
		load := func(ctx context.Context) (err error) {
			*dst, err = f.source.Load(ctx, i)
			return err
		}
		return conn.QueryRowIndexCtx(ctx, dst, secondaryKeys[i], formatPrimaryKey,
			func(ctx context.Context, _ sqlx.SqlConn, _ any) (any, error) { return recordID(i), load(ctx) },
			func(ctx context.Context, _ sqlx.SqlConn, _, _ any) error { return load(ctx) })
	}
}

// openGoZero cannot configure connections: go-zero keeps one pool per address.
func (f *fixture[K, V]) openGoZero(c *client[V]) {
	conf := redis.RedisConf{
		Host: strings.Join(f.redis.addrs, ","), Type: redis.NodeType, NonBlock: true, Protocol: 3, MaintNotifications: "disabled",
		DisableIdentity: true, // as go-zero recommends: before Redis 7.2, CLIENT SETINFO fails and opens its breaker
	}
	if f.topology == cluster {
		conf.Type = redis.ClusterType
	}
	store, redisKeys := mustValue(redis.NewRedis(conf)), f.redisKeys
	peer := cache.NewNode(store, syncx.NewSingleFlight(), goZeroStat(), errNotFound, cache.WithExpiry(ttl))

	c.get = func(ctx context.Context, i int, dst *V) error {
		*dst = *new(V)
		return peer.TakeCtx(ctx, dst, redisKeys[i], func(any) (err error) {
			*dst, err = f.source.Load(ctx, i)
			return err
		})
	}
	if f.readCall == callPeek {
		c.read = func(ctx context.Context, i int, dst *V) error {
			*dst = *new(V)
			return peer.GetCtx(ctx, redisKeys[i], dst)
		}
	}
	if f.readCall == callIndex {
		c.read = f.newGoZeroIndexRead(sqlc.NewConnWithCache(nil, peer))
	}
	if f.bloom {
		filter := bloom.New(store, f.keyPrefix+":bloom", uint(20*f.recordCount())) // go-zero's recommended size for 14 hashes
		loadGenerator{keySequences: shuffledKeys(f.callerCount, f.recordCount()), newOp: statelessOp(func(ctx context.Context, i int) error {
			return filter.AddCtx(ctx, unsafeBytes(redisKeys[i]))
		})}.run(f.ctx)
		c.read = func(ctx context.Context, i int, dst *V) error {
			if exists, err := filter.ExistsCtx(ctx, unsafeBytes(redisKeys[i])); err != nil {
				return err
			} else if !exists {
				return errNotFound
			}
			return c.get(ctx, i, dst)
		}
	}
	c.write = f.newPeerWrite(
		func(ctx context.Context, i int, value V) error { return peer.SetCtx(ctx, redisKeys[i], &value) },
		func(ctx context.Context, i int) error { return peer.DelCtx(ctx, redisKeys[i]) },
	)
}
