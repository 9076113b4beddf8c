package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
)

// Process is a restartable server process. It is stopped when its test ends or the test
// binary exits. Its methods are safe for concurrent use.
type Process struct {
	t    TB
	spec ProcessSpec

	mu     sync.Mutex
	pid    int
	exited chan struct{} // closed once pid has been reaped
}

// ProcessSpec describes how to run a server.
type ProcessSpec struct {
	Path  string
	Args  []string
	Dir   string              // working directory, which also receives the log
	User  *syscall.Credential // nil for the current user
	Stop  syscall.Signal      // terminates the server immediately
	Ready func() error        // returns nil once the server is serving
}

// StartProcess runs a server and waits until it is ready.
func StartProcess(t TB, spec ProcessSpec) *Process {
	t.Helper()
	p := &Process{t: t, spec: spec, exited: make(chan struct{})}
	close(p.exited)
	t.Cleanup(p.Stop)
	p.Restart()
	return p
}

// Restart stops the server if it is running, starts it and waits until it is ready.
func (p *Process) Restart() {
	p.t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopLocked()
	logPath := filepath.Join(p.spec.Dir, "server.log")
	Must(p.t, "start "+p.spec.Path, p.spawnLocked(logPath))
	WaitUntil(p.t, p.spec.Path+" to serve", func() error {
		if !p.runningLocked() {
			log, _ := os.ReadFile(logPath)
			p.t.Fatalf("%s exited while starting:\n%s", p.spec.Path, log)
		}
		return p.spec.Ready()
	})
}

// Stop terminates the server if it is running, and waits until it has exited.
func (p *Process) Stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopLocked()
}

// Signal sends sig to the server's process group if the server is running.
func (p *Process) Signal(sig syscall.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.signalLocked(sig)
}

// Running reports whether the server's process exists, even if it is suspended.
func (p *Process) Running() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.runningLocked()
}

func (p *Process) runningLocked() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *Process) signalLocked(sig syscall.Signal) {
	if p.runningLocked() {
		_ = syscall.Kill(-p.pid, sig) // fails only if the server has just exited
	}
}

func (p *Process) stopLocked() {
	p.signalLocked(p.spec.Stop)
	<-p.exited
}

func (p *Process) spawnLocked(logPath string) error {
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := exec.Command(p.spec.Path, p.spec.Args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.spec.Dir, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: p.spec.User}
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	p.pid, p.exited = cmd.Process.Pid, exited
	watchdog, err := startWatchdog(p.pid, p.spec.Stop)
	go func() {
		defer close(exited)
		_ = cmd.Wait() // servers are terminated by a signal
		if watchdog != nil {
			_ = watchdog.Process.Kill()
			_ = watchdog.Wait()
		}
	}()
	return err
}

// startWatchdog starts a shell that sends sig to the process group groupID when its stdin
// closes, which happens however this process exits. Linux's parent-death signal would do the
// same, but macOS has none.
func startWatchdog(groupID int, sig syscall.Signal) (*exec.Cmd, error) {
	watchdog := exec.Command("/bin/sh", "-c", `read -r _; kill "-$1" "-$2"`, "watchdog", strconv.Itoa(int(sig)), strconv.Itoa(groupID))
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // so that it does not receive SIGINT from the terminal

	// The command holds the pipe open until Wait.
	if _, err := watchdog.StdinPipe(); err != nil {
		return nil, err
	}
	if err := watchdog.Start(); err != nil {
		return nil, err
	}
	return watchdog, nil
}
