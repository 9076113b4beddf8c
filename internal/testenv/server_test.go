package testenv

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	RaiseParallelism()
	m.Run()
}

func TestForEachServerSharesServerAndExpiresKeys(t *testing.T) {
	ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		ctx, a, b := t.Context(), newClient(), newClient()
		require.NoError(t, a.Set(ctx, "k", "v", 0).Err())
		require.Equal(t, "v", b.Get(ctx, "k").Val())
		require.NoError(t, a.PExpire(ctx, "k", time.Millisecond).Err())
		waitUntilTrue(t, func() bool { return b.Exists(ctx, "k").Val() == 0 })
	})
}

func TestRestartKeepsDataOnlyWithAOF(t *testing.T) {
	for aof, expected := range map[string]int64{"no": 0, "yes": 1} {
		s := StartRedis(t, "--appendonly", aof, "--appendfsync", "always")
		require.NoError(t, s.Client().Set(t.Context(), "k", "v", 0).Err())
		s.Kill()
		require.ErrorIs(t, s.ping(), syscall.ECONNREFUSED)
		s.Restart()
		actual, err := s.Client().Exists(t.Context(), "k").Result()
		require.NoError(t, err)
		require.Equal(t, expected, actual, "appendonly %s", aof)
	}
}

func TestSuspendAndResume(t *testing.T) {
	s := StartRedis(t)
	s.Suspend()
	require.ErrorIs(t, s.ping(), os.ErrDeadlineExceeded)
	s.Resume()
	require.NoError(t, s.Client().Ping(t.Context()).Err())
}

func TestServerExitsWithTestBinary(t *testing.T) {
	if os.Getenv("LEVEE_TESTENV_CHILD") != "" {
		fmt.Println(StartRedis(t).Addr)
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	StartRedis(t).Kill() // skips here, rather than in the child
	child := newRerunCommand(t, "LEVEE_TESTENV_CHILD=1", "TMPDIR="+t.TempDir())
	_, err := child.StdinPipe()
	require.NoError(t, err)
	out, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	addr, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	require.True(t, strings.HasPrefix(addr, Host), addr)

	orphan := &Server{Addr: strings.TrimSpace(addr)}
	WaitUntil(t, "the child's server", orphan.ping)
	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())
	waitUntilTrue(t, func() bool { return errors.Is(orphan.ping(), syscall.ECONNREFUSED) })
}

func TestMissingServerSkipsExceptInCI(t *testing.T) {
	if os.Getenv("LEVEE_TESTENV_CHILD") != "" {
		StartRedis(t)
		return
	}
	for ci, expectedStatus := range map[string]string{"": "--- SKIP", "true": "--- FAIL"} {
		child := newRerunCommand(t, "LEVEE_TESTENV_CHILD=1", "CI="+ci, "LEVEE_REDIS_SERVER="+t.TempDir()+"/missing")
		child.Args = append(child.Args, "-test.v")
		out, _ := child.CombinedOutput()
		require.Contains(t, string(out), expectedStatus)
		require.Contains(t, string(out), "install redis-server")
	}
}

// newRerunCommand returns a command that runs the current test in another process.
func newRerunCommand(t *testing.T, env ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), env...)
	return cmd
}

func waitUntilTrue(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, time.Minute, 2*time.Millisecond)
}
