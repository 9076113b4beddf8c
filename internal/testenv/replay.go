package testenv

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"
)

// WaitForDuplicates waits until every late duplicate scheduled so far has run.
func (p *Proxy) WaitForDuplicates() {
	p.t.Helper()
	WaitUntil(p.t, "late duplicates", func() error {
		if p.pendingReplayCount.Load() > 0 {
			return errors.New("duplicates are still pending")
		}
		return nil
	})
}

// scheduleReplay runs req again once its delay has passed.
func (p *Proxy) scheduleReplay(req request) {
	p.pendingReplayCount.Add(1)
	p.goroutines.Go(func() {
		defer p.pendingReplayCount.Add(-1)
		select {
		case <-time.After(req.action.delay):
			_, _ = p.replay(req) // an error is equivalent to a lost duplicate
		case <-p.ctx.Done():
		}
	})
}

// replay runs req on a new connection, after the setup commands of its original connection.
func (p *Proxy) replay(req request) (frame, error) {
	conn, err := net.Dial("tcp", p.upstream.Load().(string))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(p.ctx, func() { _ = conn.Close() })()

	in := framer{src: conn}
	var replies []frame
	for _, command := range append(slices.Clone(req.setup), req.frame) {
		if _, err := conn.Write(command); err != nil {
			return nil, err
		}
		if replies, err = in.read(); err != nil {
			return nil, err
		}
	}
	return replies[0], nil
}
