package main

import (
	"context"
	"net"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// A network wraps this program's connections to Redis. While down is set they discard
// writes, which a client sees as an unresponsive server.
type network struct{ down atomic.Bool }

func (n *network) newClient(addr string) *redis.Client {
	return redis.NewClient(&redis.Options{
		Addr:                  addr,
		ContextTimeoutEnabled: true, // the plain cache's timeout needs it; levee's does not
		Dialer: func(ctx context.Context, protocol, addr string) (net.Conn, error) {
			c, err := new(net.Dialer).DialContext(ctx, protocol, addr)
			if err != nil {
				return nil, err
			}
			return &conn{Conn: c, network: n}, nil
		},
	})
}

type conn struct {
	net.Conn
	network *network
	broken  atomic.Bool // permanent, so that Redis never receives a partial command
}

func (c *conn) Write(p []byte) (int, error) {
	if c.network.down.Load() || c.broken.Load() {
		c.broken.Store(true)
		return len(p), nil
	}
	return c.Conn.Write(p)
}
