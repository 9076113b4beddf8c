package leveetest

import (
	"bytes"
	"context"
	"net"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	resp "github.com/alicebob/miniredis/v2/server"
)

// A server is miniredis on in-memory connections, with a clock that can be advanced.
type server struct {
	mini *miniredis.Miniredis

	mu     sync.Mutex
	conns  *resp.Server // nil once closed
	offset time.Duration
}

func newServer() (*server, error) {
	s := &server{mini: miniredis.NewMiniRedis()}
	s.advance(0)
	s.mini.ClockTTL(true)
	// The first Dial starts miniredis without a listener.
	first, err := s.mini.Dial()
	if err != nil {
		return nil, err
	}
	s.conns = s.mini.Server()
	return s, first.Close()
}

// advance adds d to the clock's offset, and sets the clock. A miniredis clock
// stops once it is set, so every request sets it again. Each change costs a pass
// over all keys, so the time is truncated to milliseconds.
func (s *server) advance(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offset += d
	s.mini.SetTime(time.Now().Add(s.offset).Truncate(time.Millisecond))
}

func (s *server) dial(context.Context, string, string) (net.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conns == nil {
		return nil, net.ErrClosed
	}
	clientConn, serverConn := net.Pipe()
	s.conns.ServeConn(&bufferedConn{Conn: serverConn, server: s})
	return clientConn, nil
}

func (s *server) close() {
	s.mu.Lock()
	s.conns = nil
	s.mu.Unlock()
	s.mini.Close()
}

// A bufferedConn is the server's end of a pipe. It buffers replies as a socket would:
// on a bare pipe, a client still sending a long pipeline and a server sending
// the first reply wait for each other.
type bufferedConn struct {
	net.Conn
	server *server

	mu      sync.Mutex
	unsent  bytes.Buffer
	sending bool
}

func (c *bufferedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.server.advance(0)
	return n, err
}

func (c *bufferedConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.sending {
		c.sending = true
		go c.send()
	}
	return c.unsent.Write(p)
}

func (c *bufferedConn) send() {
	for {
		c.mu.Lock()
		replies := c.unsent.Bytes()
		c.unsent, c.sending = bytes.Buffer{}, len(replies) > 0
		c.mu.Unlock()
		if len(replies) == 0 {
			return
		}
		_, _ = c.Conn.Write(replies) // the server learns of a closed pipe by reading
	}
}
