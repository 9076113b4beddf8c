package postgres_test

import (
	"io"
	"net"
	"net/url"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/contrib/postgres"
	"github.com/levee-cache/levee/internal/testenv"
)

// A postgresProxy forwards TCP traffic between one instance and PostgreSQL. It
// forwards the connections that Follow opens, and blocks those of a stream until
// unblock is called.
type postgresProxy struct {
	unblock     func()
	blocked     atomic.Bool  // a stream connection has been blocked
	closedCount atomic.Int64 // number of stream connections that have since closed
	partitioned atomic.Bool  // discard all traffic without closing connections
}

// initialConnectionCount covers the catalog connection and the replication privilege check.
const initialConnectionCount = 2

// followThroughProxy returns an instance that cannot become the leader until its
// proxy is unblocked.
func (fx *fixture) followThroughProxy(tables ...postgres.Table) (*postgres.Follower, *postgresProxy) {
	address, err := url.Parse(fx.url)
	require.NoError(fx.t, err)
	listener, err := net.Listen("tcp", testenv.Host+":0")
	require.NoError(fx.t, err)
	unblocked := make(chan struct{})
	p := &postgresProxy{unblock: sync.OnceFunc(func() { close(unblocked) })}
	go p.serve(listener, address.Host, unblocked)

	cfg := fx.newConfig(tables...)
	address.Host = listener.Addr().String()
	cfg.URL = address.String()
	fx.t.Cleanup(func() {
		_ = listener.Close()
		p.unblock()
	})
	return fx.startFollowerWith(cfg), p
}

func (p *postgresProxy) serve(listener net.Listener, server string, unblocked <-chan struct{}) {
	for accepted := 0; ; accepted++ {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		if accepted < initialConnectionCount {
			go p.forward(client, server)
			continue
		}
		p.blocked.Store(true)
		go func() {
			<-unblocked
			p.forward(client, server)
			p.closedCount.Add(1)
		}()
	}
}

func (p *postgresProxy) forward(client net.Conn, address string) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(droppingWriter{client, p}, server)
		if !p.partitioned.Load() {
			_ = client.Close()
		}
	}()
	_, _ = io.Copy(droppingWriter{server, p}, client)
	if p.partitioned.Load() {
		_, _ = io.Copy(io.Discard, server) // the server must time out the connection
	}
}

// A droppingWriter discards writes while its proxy is partitioned.
type droppingWriter struct {
	writer io.Writer
	proxy  *postgresProxy
}

func (w droppingWriter) Write(p []byte) (int, error) {
	if w.proxy.partitioned.Load() {
		return len(p), nil
	}
	return w.writer.Write(p)
}
