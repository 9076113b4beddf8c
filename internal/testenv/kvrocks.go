package testenv

import (
	"os/exec"
	"strconv"
	"sync"
	"syscall"
)

// StartKvrocks runs a Kvrocks server and waits until it serves.
func StartKvrocks(t TB) *Server {
	t.Helper()
	path, err := exec.LookPath("kvrocks")
	if err != nil {
		t.Skipf("install kvrocks: %v", err)
	}
	dir, port := t.TempDir(), ReservePort(t)
	s := &Server{Addr: LoopbackAddr(port), t: t, port: port}
	s.getAdminClient = sync.OnceValue(s.Client)
	s.proc = StartProcess(t, ProcessSpec{
		Path: path, Args: []string{"--bind", Host, "--port", strconv.Itoa(port), "--dir", dir}, Dir: dir, Stop: syscall.SIGKILL, Ready: s.ping,
	})
	return s
}
