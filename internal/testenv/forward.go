package testenv

import (
	"net"
	"time"
)

// queueLength is the number of packets buffered in one direction of a connection before
// backpressure applies.
const queueLength = 1024

// packet is a sequence of consecutive frames that are written together.
type packet struct {
	data   []byte
	sendAt time.Time
	action frameAction // of the first frame, which also affects the subsequent ones
}

// packetBuffer coalesces the frames of one read into as few packets as their actions allow.
type packetBuffer struct {
	queue   chan<- packet
	sendAt  time.Time // of the buffered frames
	current packet
}

func (b *packetBuffer) add(f frame, action frameAction) {
	if action != (frameAction{}) {
		b.flush()
		b.current.action = action
	}
	b.current.data = append(b.current.data, f...)
	if action.fault == DuplicateCommand || action.fault == DuplicateMessage {
		b.current.data = append(b.current.data, f...)
	}
}

func (b *packetBuffer) flush() {
	if len(b.current.data) > 0 {
		b.current.sendAt = b.sendAt
		b.queue <- b.current
		b.current = packet{}
	}
}

// forward copies one direction of the connection until src is closed and all its frames are
// processed. Reads and writes run concurrently, so that delays overlap.
func (c *proxyConn) forward(src, dst net.Conn, route func(frame, *packetBuffer), latency func() time.Duration) {
	queue := make(chan packet, queueLength)
	go func() {
		defer close(queue)
		in, out := framer{src: src}, packetBuffer{queue: queue}
		for frames, err := in.read(); err == nil; frames, err = in.read() {
			out.sendAt = time.Now().Add(latency())
			for _, f := range frames {
				route(f, &out)
			}
			out.flush()
		}
	}()

	var timer preciseTimer
	defer timer.close()
	for p := range queue {
		if c.applyAction(p, &timer) && c.proxy.canDeliver(c) {
			// The other direction's read detects a disconnected receiver.
			_, _ = dst.Write(p.data)
		}
	}
}

// applyAction applies p.action, waits until p.sendAt, and reports whether to send p.
func (c *proxyConn) applyAction(p packet, timer *preciseTimer) bool {
	switch p.action.fault {
	case DropCommand, DropReply:
		c.dataLost.Store(true)
	case DisconnectOnCommand, DisconnectOnReply:
		c.close()
	case DelayCommand, DelayReply:
		p.sendAt = p.sendAt.Add(p.action.delay)
	}
	if p.action.released != nil {
		select {
		case <-p.action.released:
		case <-c.ctx.Done():
		}
	}
	// Sleep in short intervals, so that closing the connection interrupts a long delay.
	for remaining := time.Until(p.sendAt); remaining > 0 && c.ctx.Err() == nil; remaining = time.Until(p.sendAt) {
		if err := timer.sleep(min(remaining, 10*time.Millisecond)); err != nil {
			c.proxy.t.Logf("proxy timer failed; closing the connection: %v", err)
			c.close()
		}
	}
	return c.ctx.Err() == nil
}
