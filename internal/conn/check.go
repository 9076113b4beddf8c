package conn

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/wait"
)

// minDeniedDuration is the minimum time for which a permission error makes a Conn
// unhealthy. checkPermissions does not try every command, so it can pass while one is
// still denied.
const minDeniedDuration = 2 * time.Second

var checkScript = luaDir.PerCacheScript("check")

// checkPermissions tries this cache's keys, commands and channel.
func (c *Conn) checkPermissions(ctx context.Context) error {
	key := c.cfg.CheckKey + "check:" + rand.Text()
	n, err := c.routeWrite(key)
	if err != nil {
		return err
	}
	read := n.reads.Add(readRequest{key, c}, 0)
	n.reads.Flush()
	reply := c.Run(ctx, Call{Script: checkScript, Keys: []string{key}})
	if err := cmp.Or(reply.Err, c.waitForValue(ctx, read).Err); err != nil {
		return err
	}
	c.permissionsChecked.Store(true)
	if reply.Value == int64(1) {
		c.publishDenied.Store(false)
	} else if !c.publishDenied.Swap(true) {
		// Stores publishDeniedHint now, in case this process writes once and exits.
		return c.state.defaultNode.probe(ctx, probeAlways)
	}
	return nil
}

// maintainConns decays each Conn's value size, and checks the permissions of those that
// were opened during an outage or have had a permission error.
func (s *clientState) maintainConns() {
	for wait.Sleep(s.lifecycleCtx, probeInterval) == nil {
		for _, c := range s.listConns() {
			c.decayValueSize()
			deniedAt := c.deniedAt.Load()
			if !c.permissionsChecked.Load() && c.checkPermissions(s.lifecycleCtx) != nil {
				continue
			}
			if clock.Now()-time.Duration(deniedAt) > minDeniedDuration {
				c.deniedAt.CompareAndSwap(deniedAt, 0)
			}
		}
	}
}
