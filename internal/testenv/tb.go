package testenv

import (
	"flag"
	"os"
	"runtime"
	"strconv"
	"time"
)

// waitTimeout bounds WaitUntil. It is long because only a failing test reaches it.
const waitTimeout = time.Minute

// TB is the part of testing.TB that servers need, so that a command can start
// them too. Fatalf and Skipf must not return.
type TB interface {
	Helper()
	Cleanup(func())
	TempDir() string
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
	Logf(format string, args ...any)
}

// SkipMissingTool skips a test whose required program is not installed. Under CI=true it
// fails the test instead, since a skip would be reported as a success.
func SkipMissingTool(t TB, instruction string, err error) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s (CI=true forbids skipping): %v", instruction, err)
	}
	t.Skipf("%s: %v", instruction, err)
}

// SkipUnlessLong skips a long-running test, unless LEVEE_LONG_TESTS is set, as it is in CI.
func SkipUnlessLong(t TB) {
	t.Helper()
	if os.Getenv("LEVEE_LONG_TESTS") == "" {
		t.Skipf("set LEVEE_LONG_TESTS=1 to run it")
	}
}

// RaiseParallelism sets the default of -parallel to four times GOMAXPROCS. It is for the
// TestMain of tests that mostly wait for servers and timers.
func RaiseParallelism() {
	if err := flag.Set("test.parallel", strconv.Itoa(4*runtime.GOMAXPROCS(0))); err != nil {
		panic(err)
	}
}

// Must fails the test if err is not nil. description names the failed operation.
func Must(t TB, description string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", description, err)
	}
}

// WaitUntil polls check until it returns nil. After waitTimeout, it fails the test with the last error.
func WaitUntil(t TB, description string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(waitTimeout)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s: %v", waitTimeout, description, err)
		}
		time.Sleep(5 * time.Millisecond)
	}
}
