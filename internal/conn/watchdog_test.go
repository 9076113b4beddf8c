package conn

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/lua"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/internal/wait"
)

const (
	watchdogTimeout = time.Second
	watchdogTick    = watchdogTimeout / ticksPerTimeout
	// defaultExpiry is the first tick after watchdogTimeout.
	defaultExpiry = watchdogTimeout + watchdogTick
	// bytesPerTimeout is the smallest transfer that extends the timeout.
	bytesPerTimeout = ticksPerTimeout * minBytesPerTick
)

// A fakeServer is a [server] for tests in a synctest bubble.
type fakeServer struct {
	rtt         time.Duration
	dialedAt    time.Duration // a value of clock.Now, or 0 if no connection was dialed
	pingLatency time.Duration
	pingErr     error
}

func (s *fakeServer) loadRTT() time.Duration { return s.rtt }

func (s *fakeServer) hasDialedSince(since time.Duration) bool { return s.dialedAt >= since }

func (s *fakeServer) ping(ctx context.Context) error {
	if err := wait.Sleep(ctx, s.pingLatency); err != nil {
		return err
	}
	return s.pingErr
}

// newTestWatchdog returns a watchdog, and a channel that receives the errors of its onTimeout.
func newTestWatchdog(s server) (*watchdog, <-chan error) {
	timeouts := make(chan error, 2)
	return &watchdog{timeout: watchdogTimeout, server: s, onTimeout: func(err error) { timeouts <- err }}, timeouts
}

// measureExpiry starts w, and returns the time until it reports a timeout.
func measureExpiry(t *testing.T, w *watchdog, timeouts <-chan error) time.Duration {
	t.Helper()
	start := time.Now()
	w.start(t.Context())
	require.EqualError(t, <-timeouts, "no reply within 1s")
	expiry := time.Since(start)
	assertNoTimeout(t, timeouts)
	return expiry
}

func assertNoTimeout(t *testing.T, timeouts <-chan error) {
	t.Helper()
	time.Sleep(time.Minute)
	assert.Empty(t, timeouts)
}

func TestWatchdogExpiresAfterTimeoutPlusTwoRoundTrips(t *testing.T) {
	for name, test := range map[string]struct {
		server   server
		expected time.Duration
	}{
		"no server":             {nil, defaultExpiry},
		"zero RTT":              {&fakeServer{}, defaultExpiry},
		"high RTT":              {&fakeServer{rtt: 2 * watchdogTick}, defaultExpiry + 4*watchdogTick},
		"RTT above the timeout": {&fakeServer{rtt: time.Minute}, defaultExpiry + 2*watchdogTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			w, timeouts := newTestWatchdog(test.server)
			assert.Equal(t, test.expected, measureExpiry(t, w, timeouts), name)
		})
	}
}

func TestWatchdogExtendsTimeoutForLargeTransfer(t *testing.T) {
	const largeBytes = 10 * bytesPerTimeout
	for name, test := range map[string]struct {
		measureBytes func(ctx context.Context, callCount int) int
		expected     time.Duration
	}{
		"small": {func(context.Context, int) int { return bytesPerTimeout - 1 }, defaultExpiry},
		"large": {func(context.Context, int) int { return largeBytes }, 10*watchdogTimeout + defaultExpiry},
		"large, then the server fails": {func(_ context.Context, callCount int) int {
			if callCount > 1 {
				return 0
			}
			return largeBytes
		}, diagnosisTicks*watchdogTick + defaultExpiry},
		"measurement blocks": {func(ctx context.Context, _ int) int {
			<-ctx.Done()
			return 0
		}, defaultExpiry},
	} {
		synctest.Test(t, func(t *testing.T) {
			w, timeouts := newTestWatchdog(&fakeServer{})
			callCount := 0
			w.measureBytes = func(ctx context.Context) int {
				callCount++
				return test.measureBytes(ctx, callCount)
			}
			assert.Equal(t, test.expected, measureExpiry(t, w, timeouts), name)
		})
	}
}

func TestWatchdogExtendsTimeoutForHandshake(t *testing.T) {
	const (
		diagnosisAge   = diagnosisTicks * watchdogTick
		extendedExpiry = diagnosisAge + handshakeTimeout + defaultExpiry
		// highLatency outlasts the unextended deadline, and ends between two ticks.
		highLatency = watchdogTimeout + watchdogTick/2
	)
	for name, test := range map[string]struct {
		dialOffset    time.Duration // from the start of the request
		server        fakeServer
		transferBytes int
		expected      time.Duration
	}{
		"dial before the request": {dialOffset: -1, expected: defaultExpiry},
		"ping succeeds":           {expected: extendedExpiry},
		"ping succeeds slowly":    {server: fakeServer{pingLatency: highLatency}, expected: watchdogTimeout + extendedExpiry},
		"ping blocks":             {server: fakeServer{pingLatency: time.Hour}, expected: extendedExpiry},
		"ping fails":              {server: fakeServer{pingErr: assert.AnError}, expected: diagnosisAge + watchdogTick},
		"ping fails slowly":       {server: fakeServer{pingLatency: highLatency, pingErr: assert.AnError}, expected: diagnosisAge + defaultExpiry},
		"large transfer follows":  {transferBytes: 10 * bytesPerTimeout, expected: 10*watchdogTimeout + defaultExpiry},
	} {
		synctest.Test(t, func(t *testing.T) {
			test.server.dialedAt = clock.Now() + test.dialOffset
			w, timeouts := newTestWatchdog(&test.server)
			w.measureBytes = func(context.Context) int { return test.transferBytes }
			assert.Equal(t, test.expected, measureExpiry(t, w, timeouts), name)
		})
	}
}

func TestWatchdogDetectsDialThatCompletesAfterOneRoundTrip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rtt = 9 * watchdogTimeout / 20
		w, timeouts := newTestWatchdog(&slowDialServer{fakeServer{rtt: rtt}})
		assert.Greater(t, measureExpiry(t, w, timeouts), watchdogTimeout+handshakeTimeout)
	})
}

// A slowDialServer completes a dial one round trip after a request starts.
type slowDialServer struct{ fakeServer }

func (s *slowDialServer) hasDialedSince(since time.Duration) bool { return clock.Now() >= since+s.rtt }

func TestWatchdogIsReusableIfStoppedBeforeDiagnosis(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// This dial is during the first request, so it must not extend a later one.
		w, timeouts := newTestWatchdog(&fakeServer{dialedAt: clock.Now()})
		for range 2 {
			ctx, cancel := context.WithCancel(t.Context())
			w.start(ctx)
			time.Sleep(diagnosisTicks*watchdogTick - 1)
			require.True(t, w.stop())
			assertNoTimeout(t, timeouts)
			cancel() // must not affect a later request
		}
		assert.Equal(t, defaultExpiry, measureExpiry(t, w, timeouts))
	})
}

func TestWatchdogIsNotReusableIfStoppedAfterDiagnosis(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, timeouts := newTestWatchdog(&fakeServer{})
		w.start(t.Context())
		time.Sleep(defaultExpiry - 1)
		assert.False(t, w.stop())
		assertNoTimeout(t, timeouts)
	})
}

func TestWatchdogReportsNoTimeoutAfterCancellation(t *testing.T) {
	for _, cancelDelay := range []time.Duration{0, defaultExpiry - 1} {
		synctest.Test(t, func(t *testing.T) {
			w, timeouts := newTestWatchdog(&fakeServer{})
			ctx, cancel := context.WithCancel(t.Context())
			w.start(ctx)
			time.Sleep(cancelDelay)
			cancel()
			assertNoTimeout(t, timeouts)
		})
	}
}

func TestMeasureCallsCountsLargeTransferOnlyIfServerResponds(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	n := openConn(t, server.Client(), testTimeout).state.defaultNode
	requests := []scriptRequest{{Call: new(newSetCall("key", strings.Repeat("v", bytesPerTimeout-1)))}, {Call: new(newSetCall("key", "v"))}}
	assert.Zero(t, n.measureCalls(t.Context(), requests[:1]))
	assert.Equal(t, bytesPerTimeout, n.measureCalls(t.Context(), requests))
	server.Kill()
	assert.Zero(t, n.measureCalls(t.Context(), requests))
}

func TestTimeoutAlsoFailsQueuedRequests(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.StartRedis(t).Addr)
	c, hold := openConn(t, proxy.Client(), time.Second), holdReplyTo(proxy, "key")
	defer hold.Release()
	batcher := c.state.defaultNode.reads
	inFlight := batcher.Submit(readRequest{"key", c}, 0)
	hold.Wait()
	queued := batcher.Add(readRequest{"other", c}, 0)
	assert.ErrorIs(t, c.waitForValue(t.Context(), inFlight).Err, errs.ErrUnavailable)
	assert.ErrorIs(t, c.waitForValue(t.Context(), queued).Err, errs.ErrUnavailable)
}

func TestLateReplyIsAnOutageUnlessItIsLarge(t *testing.T) {
	t.Parallel()
	const timeout = time.Second
	getScript := lua.NewScript("-- keys: key\nreturn redis.call('GET', key)")
	for valueSize, expectedErr := range map[int]error{10: errs.ErrUnavailable, 4 << 20: nil} {
		value := strings.Repeat("v", valueSize)
		for commandName, sendRequest := range map[string]func(*testing.T, *Conn) error{
			"mget":    func(t *testing.T, c *Conn) error { return c.Get(t.Context(), "key").Err },
			"evalsha": func(t *testing.T, c *Conn) error { return c.Run(t.Context(), newSetCall("key", value)).Err },
			"evalsha with an underestimated reply": func(t *testing.T, c *Conn) error {
				return c.Run(t.Context(), Call{Script: getScript, Keys: []string{"key"}, ReplySize: c.ExpectedReplySize()}).Err
			},
		} {
			t.Run(fmt.Sprint(commandName, " ", valueSize), func(t *testing.T) {
				t.Parallel()
				server := testenv.StartRedis(t)
				require.NoError(t, server.Client().Set(t.Context(), "key", value, 0).Err())
				proxy := testenv.NewProxy(t, server.Addr)
				c := openConn(t, proxy.Client(), timeout)
				hold := proxy.HoldReply(func(cmd testenv.Command, _ string) bool {
					return cmd.Is(strings.Fields(commandName)[0]) && slices.Contains(cmd, "key")
				})
				defer time.AfterFunc(5*timeout/2, hold.Release).Stop()
				assert.ErrorIs(t, sendRequest(t, c), expectedErr)
			})
		}
	}
}
