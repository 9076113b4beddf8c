package testenv

import (
	"errors"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// findPostgresBinDir returns the directory of PostgreSQL's binaries.
func findPostgresBinDir() (string, error) {
	initdb, err := exec.LookPath("initdb")
	if err != nil {
		// Debian installs them outside PATH. Two-digit versions sort in release order.
		found, _ := filepath.Glob("/usr/lib/postgresql/[1-9][0-9]/bin/initdb")
		if len(found) == 0 {
			return "", err
		}
		initdb = found[len(found)-1]
	}
	initdb, err = filepath.EvalSymlinks(initdb)
	return filepath.Dir(initdb), err
}

// lookupPostgresUser returns nil for the current user, or an unprivileged user if the
// current one is root, since PostgreSQL does not run as root.
func lookupPostgresUser() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	account, err := user.Lookup("postgres")
	if err != nil {
		if account, err = user.Lookup("nobody"); err != nil {
			return nil, err
		}
	}
	uid, uidErr := strconv.Atoi(account.Uid)
	gid, gidErr := strconv.Atoi(account.Gid)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}
