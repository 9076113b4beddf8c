package testenv

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
)

// Server is one real Redis process.
type Server struct {
	Addr string // host:port, the same after a restart

	t              TB
	port           int
	proc           *Process
	suspended      atomic.Bool
	getAdminClient func() *redis.Client // for configuring and monitoring a topology
}

// StartRedis runs a server without persistence and waits until it serves. The
// arguments are those of redis-server, such as "--appendonly", "yes".
func StartRedis(t TB, args ...string) *Server {
	t.Helper()
	return startWithConfig(t, ReservePort(t), dataConfig, args)
}

// dataConfig turns snapshots off and lets replicas synchronize without a delay.
const dataConfig = `save ""
repl-diskless-sync yes
repl-diskless-sync-delay 0
`

// startWithConfig runs a server from a configuration file, which Sentinel requires.
func startWithConfig(t TB, port int, config string, args []string) *Server {
	t.Helper()
	path, err := exec.LookPath(cmp.Or(os.Getenv("LEVEE_REDIS_SERVER"), "redis-server"))
	if err != nil {
		SkipMissingTool(t, "install redis-server, or set LEVEE_REDIS_SERVER to its path", err)
	}
	path, err = filepath.Abs(path) // the server starts in another directory
	Must(t, "locate redis-server", err)

	dir := t.TempDir()
	file := filepath.Join(dir, "redis.conf")
	config = fmt.Sprintf("bind %s\nport %d\n%s", Host, port, config)
	Must(t, "configure redis-server", os.WriteFile(file, []byte(config), 0o600))

	s := &Server{Addr: LoopbackAddr(port), t: t, port: port}
	s.getAdminClient = sync.OnceValue(s.Client)
	s.proc = StartProcess(t, ProcessSpec{
		Path:  path,
		Args:  slices.Concat([]string{file}, args),
		Dir:   dir,
		Stop:  syscall.SIGKILL,
		Ready: s.ping,
	})
	return s
}

// Client returns a new client with go-redis's defaults, closed when the test ends.
func (s *Server) Client() *redis.Client { return newRedisClient(s.t, s.Addr) }

// Suspend sends SIGSTOP to the server: connections stay open, and commands get no reply.
func (s *Server) Suspend() {
	s.suspended.Store(true)
	s.proc.Signal(syscall.SIGSTOP)
}

// Resume continues a suspended server, which then runs the commands sent in the meantime.
func (s *Server) Resume() {
	s.proc.Signal(syscall.SIGCONT)
	s.suspended.Store(false)
}

// Kill sends SIGKILL to the server and waits until it has exited.
func (s *Server) Kill() { s.proc.Stop() }

// Restart kills the server if it is running, starts it on the same port and
// directory, and waits until it serves. It starts empty unless AOF is on or it
// has a Snapshot.
func (s *Server) Restart() {
	s.t.Helper()
	s.proc.Restart()
	s.suspended.Store(false)
}

// Snapshot saves the data to disk. Unless AOF is on, Restart restores it.
func (s *Server) Snapshot() {
	s.t.Helper()
	// A replica's first sync may still be saving.
	WaitUntil(s.t, "a snapshot", func() error { return s.getAdminClient().Save(context.Background()).Err() })
}

// StartReplica runs a replica of s, and waits until it is synchronized.
func (s *Server) StartReplica(args ...string) *Server {
	s.t.Helper()
	replica := startWithConfig(s.t, ReservePort(s.t), fmt.Sprintf("%sreplicaof %s %d\n", dataConfig, Host, s.port), args)
	s.WaitForReplica(replica)
	return replica
}

// WaitForReplica waits until replica has applied all previous writes to s.
func (s *Server) WaitForReplica(replica *Server) {
	s.t.Helper()
	serverGroup{replica}.waitForReplication(s)
}

// Promote makes a replica a master, which keeps what it has received.
func (s *Server) Promote() {
	s.t.Helper()
	s.mustDo("REPLICAOF", "NO", "ONE")
}

// ping avoids go-redis, which would back off and log each refused connection.
func (s *Server) ping() error {
	conn, err := net.Dial("tcp", s.Addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(time.Second)); err != nil {
		return err
	}
	if _, err := io.WriteString(conn, "PING\r\n"); err != nil {
		return err
	}
	reply, err := bufio.NewReader(conn).ReadString('\n')
	if err != nil {
		return err
	}
	if reply != "+PONG\r\n" && !strings.HasPrefix(reply, "-NOAUTH") {
		return fmt.Errorf("unexpected reply to PING: %q", reply)
	}
	return nil
}

func newRedisClient(t TB, addr string) *redis.Client {
	return closeOnCleanup(t, redis.NewClient(&redis.Options{Addr: addr}))
}

// closeOnCleanup closes client when the test ends, unless the test already has.
func closeOnCleanup[C io.Closer](t TB, client C) C {
	t.Cleanup(func() { _ = client.Close() })
	return client
}
