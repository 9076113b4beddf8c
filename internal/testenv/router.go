package testenv

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/redis/go-redis/v9"
)

// A Router is a proxy that selects a server for each command, as sharding and
// read/write-splitting proxies do. It supports only RESP2.
type Router struct {
	Addr string // where clients connect

	t     TB
	route func(Command) (addr string)
}

// NewRouter sends each command to the address that route returns, until the test
// ends. It rejects a command for which route returns "".
func NewRouter(t TB, route func(Command) (addr string)) *Router {
	t.Helper()
	r := &Router{Addr: LoopbackAddr(ReservePort(t)), t: t, route: route}
	listener, err := net.Listen("tcp", r.Addr)
	Must(t, "start a router", err)
	ctx, cancel := context.WithCancel(context.Background())
	var goroutines sync.WaitGroup
	t.Cleanup(func() {
		cancel()
		_ = listener.Close()
		goroutines.Wait()
	})
	goroutines.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			goroutines.Go(func() { r.serve(ctx, client) })
		}
	})
	return r
}

// Client returns a new client of the router, closed when the test ends.
func (r *Router) Client() *redis.Client { return newRedisClient(r.t, r.Addr) }

// A routerConn is one client connection and its upstream connections.
type routerConn struct {
	ctx     context.Context // canceled when the client disconnects
	client  net.Conn
	servers map[string]*upstreamConn
}

type upstreamConn struct {
	net.Conn
	replies framer
}

func (r *Router) serve(ctx context.Context, client net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	c, commands := routerConn{ctx, client, map[string]*upstreamConn{}}, framer{src: client}
	for frames, err := commands.read(); err == nil; frames, err = commands.read() {
		for _, f := range frames {
			var addr string
			if cmd := f.parseCommand(); !cmd.Is("hello", "client") {
				addr = r.route(cmd)
			}
			if c.forward(f, addr) != nil {
				return
			}
		}
	}
}

func (c routerConn) forward(f frame, addr string) error {
	if addr == "" {
		_, err := fmt.Fprintf(c.client, "-ERR unknown command '%s'\r\n", f.parseStrings(1)[0])
		return err
	}
	server, known := c.servers[addr]
	if !known {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		context.AfterFunc(c.ctx, func() { _ = conn.Close() })
		server = &upstreamConn{conn, framer{src: conn}}
		c.servers[addr] = server
		if f.parseStrings(1).Is(subscribeCommands...) {
			go func() { _, _ = io.Copy(c.client, conn) }()
		}
	}
	if _, err := server.Write(f); err != nil {
		return err
	}
	if name := f.parseStrings(1); name.Is(subscribeCommands...) || name.Is(unsubscribeCommands...) {
		return nil
	}
	replies, err := server.replies.read()
	if err != nil {
		return err
	}
	_, err = c.client.Write(replies[0])
	return err
}

// StartTwemproxy shards keys over two servers. A Router in front of it handles the handshake
// commands, on which twemproxy would disconnect. It skips the test without nutcracker.
func StartTwemproxy(t TB) *Router {
	t.Helper()
	path, err := exec.LookPath("nutcracker")
	if err != nil {
		t.Skipf("install nutcracker: %v", err)
	}
	dir, port := t.TempDir(), ReservePort(t)
	config := fmt.Sprintf("pool:\n  listen: %s\n  redis: true\n  hash_tag: \"{}\"\n  servers:\n  - %s:1\n  - %s:1\n", LoopbackAddr(port), StartRedis(t).Addr, StartRedis(t).Addr)
	file := filepath.Join(dir, "nutcracker.yml")
	Must(t, "configure twemproxy", os.WriteFile(file, []byte(config), 0o600))
	StartProcess(t, ProcessSpec{
		Path: path, Args: []string{"-c", file, "-a", Host, "-s", fmt.Sprint(port + BusOffset)}, Dir: dir, Stop: syscall.SIGKILL,
		Ready: func() error {
			conn, err := net.Dial("tcp", LoopbackAddr(port))
			if err != nil {
				return err
			}
			return conn.Close()
		},
	})
	return NewRouter(t, func(Command) string { return LoopbackAddr(port) })
}
