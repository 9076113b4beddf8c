package testenv

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPostgresCommitsPersistAcrossRestart(t *testing.T) {
	s := StartPostgres(t, "max_connections=17")
	bin, err := findPostgresBinDir()
	require.NoError(t, err)
	psql := func(sql string) string {
		out, _ := exec.Command(filepath.Join(bin, "psql"), "-XAt", "-d", s.URL, "-c", sql).CombinedOutput()
		return strings.TrimSpace(string(out))
	}

	require.Equal(t, "17", psql("SHOW max_connections"))
	require.Equal(t, "on", psql("SHOW fsync"))
	require.Equal(t, "SELECT 1", psql("CREATE TABLE answers AS SELECT 42 AS n"))
	s.Stop()
	require.Contains(t, psql("SELECT n FROM answers"), "Connection refused")
	s.Restart()
	require.Equal(t, "42", psql("SELECT n FROM answers"))
}
