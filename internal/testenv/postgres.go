package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
)

// Postgres is one PostgreSQL server. It listens on loopback, and is stopped when its test
// ends or the test binary exits.
type Postgres struct {
	URL string // of an empty database, as its superuser; the same after a restart

	t    TB
	proc *Process
}

// StartPostgres creates a database, with PostgreSQL's default durability, and waits
// until it serves. Each setting has the form "max_connections=200".
//
// It uses initdb from PATH, or else the newest under /usr/lib/postgresql. Without
// one the test is skipped, or fails if CI=true.
func StartPostgres(t TB, settings ...string) *Postgres {
	t.Helper()
	bin, err := findPostgresBinDir()
	if err != nil {
		SkipMissingTool(t, "install PostgreSQL, or put its initdb on PATH", err)
	}
	user, err := lookupPostgresUser()
	Must(t, "choose a user for PostgreSQL", err)
	dir := createOwnedDir(t, user)

	initdb := exec.Command(filepath.Join(bin, "initdb"), "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
	initdb.Dir, initdb.SysProcAttr = dir, &syscall.SysProcAttr{Credential: user}
	if out, err := initdb.CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, out)
	}

	port := ReservePort(t)
	args := []string{"-D", "data", "-h", Host, "-p", strconv.Itoa(port), "-c", "unix_socket_directories="}
	for _, setting := range settings {
		args = append(args, "-c", setting)
	}
	url := fmt.Sprintf("postgres://postgres@%s/postgres?sslmode=disable", LoopbackAddr(port))
	return &Postgres{URL: url, t: t, proc: StartProcess(t, ProcessSpec{
		Path:  filepath.Join(bin, "postgres"),
		Args:  args,
		Dir:   dir,
		User:  user,
		Stop:  syscall.SIGQUIT, // SIGKILL would leak shared memory and orphan the backends
		Ready: func() error { return exec.Command(filepath.Join(bin, "pg_isready"), "-d", url).Run() },
	})}
}

// StartLogicalPostgres is [StartPostgres] with the settings that a follower needs.
func StartLogicalPostgres(t TB, settings ...string) *Postgres {
	t.Helper()
	return StartPostgres(t, append([]string{"wal_level=logical", "max_slot_wal_keep_size=2GB"}, settings...)...)
}

// Stop shuts the server down in immediate mode: connections break, and the next
// start recovers as from a crash.
func (s *Postgres) Stop() { s.proc.Stop() }

// Restart stops the server if it is running, starts it on the same port and data,
// and waits until it serves.
func (s *Postgres) Restart() {
	s.t.Helper()
	s.proc.Restart()
}

// createOwnedDir returns a temporary directory owned by user. The parent directory of
// t.TempDir is accessible only to the current user.
func createOwnedDir(t TB, user *syscall.Credential) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "levee-postgres")
	Must(t, "create a directory for PostgreSQL", err)
	t.Cleanup(func() { Must(t, "remove PostgreSQL's directory", os.RemoveAll(dir)) })
	if user != nil {
		Must(t, "chown PostgreSQL's directory", os.Chown(dir, int(user.Uid), int(user.Gid)))
	}
	return dir
}
