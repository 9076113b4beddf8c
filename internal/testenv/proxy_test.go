package testenv

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// proxyFixture is a proxy with one proxied client and one direct client. Both use database
// 1, which detects a duplicate sent on a connection without SELECT.
type proxyFixture struct {
	*Proxy
	client, direct *redis.Client
}

func forEachProtocol(t *testing.T, test func(*testing.T, proxyFixture)) {
	for _, protocol := range []int{2, 3} {
		t.Run(fmt.Sprint("RESP", protocol), func(t *testing.T) {
			s := StartRedis(t)
			p := NewProxy(t, s.Addr)
			connect := func(addr string) *redis.Client {
				return closeOnCleanup(t, redis.NewClient(&redis.Options{
					Addr: addr, Protocol: protocol, DB: 1, MaxRetries: -1, ContextTimeoutEnabled: true,
				}))
			}
			f := proxyFixture{p, connect(p.Addr), connect(s.Addr)}
			require.NoError(t, f.client.Ping(t.Context()).Err())
			test(t, f)
		})
	}
}

func (f proxyFixture) getCounter() int {
	n, _ := f.direct.Get(context.Background(), "n").Int()
	return n
}

func (f proxyFixture) injectAlways(fault Fault) {
	f.SetFaults(Faults{Rates: map[Fault]float64{fault: 1}, MaxReplayDelay: time.Millisecond, Match: isIncr})
}

func (f proxyFixture) subscribe(t *testing.T) *redis.PubSub {
	sub := closeOnCleanup(t, f.client.Subscribe(t.Context(), "a", "b"))
	for range 2 {
		confirmation, err := sub.Receive(t.Context())
		require.NoError(t, err)
		require.IsType(t, &redis.Subscription{}, confirmation)
	}
	return sub
}

func isIncr(c Command) bool { return c.Is("INCR") }

func newShortTimeoutContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestProxyFaults(t *testing.T) {
	const succeeds, timesOut, disconnects = "succeeds", "times out", "disconnects"
	for name, c := range map[string]struct {
		fault         Fault
		outcome       string
		expectedCount int
	}{
		"DropCommand":         {DropCommand, timesOut, 0},
		"DisconnectOnCommand": {DisconnectOnCommand, disconnects, 0},
		"DelayCommand":        {DelayCommand, succeeds, 1},
		"DuplicateCommand":    {DuplicateCommand, succeeds, 2},
		"ReplayCommand":       {ReplayCommand, succeeds, 2},
		"DropReply":           {DropReply, timesOut, 1},
		"DisconnectOnReply":   {DisconnectOnReply, disconnects, 1},
		"DelayReply":          {DelayReply, succeeds, 1},
	} {
		t.Run(name, func(t *testing.T) {
			forEachProtocol(t, func(t *testing.T, f proxyFixture) {
				f.injectAlways(c.fault)
				switch c.outcome {
				case succeeds:
					require.EqualValues(t, 1, f.client.Incr(t.Context(), "n").Val())
				case timesOut:
					require.True(t, os.IsTimeout(f.client.Incr(newShortTimeoutContext(t), "n").Err()))
				case disconnects:
					require.ErrorIs(t, f.client.Incr(t.Context(), "n").Err(), io.EOF)
				}
				f.WaitForDuplicates()
				waitUntilTrue(t, func() bool { return f.getCounter() == c.expectedCount && f.InjectedCount(c.fault) == 1 })
				require.Equal(t, "in sync", f.client.Echo(t.Context(), "in sync").Val())
			})
		})
	}
}

func TestProxyPreservesPipelineOrder(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f proxyFixture) {
		rates := map[Fault]float64{DuplicateCommand: 0.3, DelayCommand: 0.1, DelayReply: 0.1}
		f.SetFaults(Faults{Seed: 1, Rates: rates, MaxDelay: time.Millisecond})
		for _, pipe := range []redis.Pipeliner{f.client.Pipeline(), f.client.TxPipeline()} {
			echoes := make([]*redis.StringCmd, 2000)
			for i := range echoes {
				echoes[i] = pipe.Echo(t.Context(), i)
			}
			_, err := pipe.Exec(t.Context())
			require.NoError(t, err)
			for i, echo := range echoes {
				require.Equal(t, strconv.Itoa(i), echo.Val())
			}
		}
		require.Positive(t, f.InjectedCount(DuplicateCommand))
	})
}

func TestProxyFaultsAreDeterministicPerSeed(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f proxyFixture) {
		run := func(seed uint64) (counts []int64) {
			require.NoError(t, f.direct.Del(t.Context(), "n").Err())
			f.SetFaults(Faults{Seed: seed, Rates: map[Fault]float64{DuplicateCommand: 0.5}, Match: isIncr})
			for range 30 {
				counts = append(counts, f.client.Incr(t.Context(), "n").Val())
			}
			f.ClearFaults()
			require.NoError(t, f.client.Ping(t.Context()).Err()) // is ordered after the last duplicate
			return counts
		}
		first := run(1)
		require.Equal(t, first, run(1))
		require.NotEqual(t, first, run(2))
	})
}

func TestProxyPubSub(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f proxyFixture) {
		ctx, sub := t.Context(), f.subscribe(t)
		f.SetFaults(Faults{Rates: map[Fault]float64{DuplicateMessage: 1}})
		pong := f.HoldReply(func(c Command, _ string) bool { return c.Is("ping") })
		require.NoError(t, f.direct.Publish(ctx, "a", "hello").Err())
		for range 2 {
			message, err := sub.ReceiveMessage(ctx)
			require.NoError(t, err)
			require.Equal(t, "hello", message.Payload)
		}
		require.NoError(t, sub.Ping(ctx, "heartbeat"))
		require.Equal(t, Command{"ping", "heartbeat"}, pong.Wait())
		pong.Release()
		reply, err := sub.Receive(ctx)
		require.NoError(t, err)
		require.Equal(t, &redis.Pong{Payload: "heartbeat"}, reply)

		f.BlackholeSubscribers()
		require.EqualValues(t, 1, f.client.Publish(ctx, "a", "lost").Val())
		_, err = sub.ReceiveTimeout(ctx, 100*time.Millisecond)
		require.True(t, os.IsTimeout(err), err)

		id := f.client.ClientID(ctx).Val()
		f.CloseSubscribers()
		_, err = sub.Receive(ctx)
		require.ErrorIs(t, err, io.EOF)
		require.Equal(t, id, f.client.ClientID(ctx).Val())
	})
}

func TestProxyOutages(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f proxyFixture) {
		f.Blackhole()
		require.True(t, os.IsTimeout(f.client.Incr(newShortTimeoutContext(t), "n").Err()))
		f.CloseConnections()
		f.ClearFaults()
		require.EqualValues(t, 1, f.client.Incr(t.Context(), "n").Val())

		f.RefuseConnections()
		waitUntilTrue(t, func() bool { return errors.Is((&Server{Addr: f.Addr}).ping(), syscall.ECONNREFUSED) })
		require.EqualValues(t, 2, f.client.Incr(t.Context(), "n").Val())
		f.ClearFaults()
		require.NoError(t, f.Client().Ping(t.Context()).Err())
	})
}

func TestProxyHoldsAndReplays(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f proxyFixture) {
		capture, command := f.Capture(isIncr), f.HoldCommand(func(c Command) bool { return c.Contains("inc") })
		require.Error(t, f.client.Incr(newShortTimeoutContext(t), "n").Err())
		require.Equal(t, Command{"incr", "n"}, command.Wait())
		require.Zero(t, f.getCounter())
		command.Release()
		waitUntilTrue(t, func() bool { return f.getCounter() == 1 })
		require.Equal(t, ":2\r\n", capture.Replay())

		reply := f.HoldReply(func(_ Command, reply string) bool { return reply == ":3\r\n" })
		result := make(chan int64, 1)
		go func() { result <- f.client.Incr(t.Context(), "n").Val() }()
		<-reply.Intercepted()
		require.Equal(t, 3, f.getCounter())
		require.Empty(t, result)
		reply.Release()
		require.EqualValues(t, 3, <-result)
	})
}

func TestProxyLatency(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, f proxyFixture) {
		const latency = 30 * time.Millisecond
		f.SetLatency(latency)
		start := time.Now()
		require.NoError(t, f.client.Ping(t.Context()).Err())
		require.GreaterOrEqual(t, time.Since(start), latency)
	})
}

// BenchmarkProxyLatency measures the round-trip time for each configured latency.
func BenchmarkProxyLatency(b *testing.B) {
	for _, latency := range []time.Duration{0, time.Millisecond} {
		b.Run(latency.String(), func(b *testing.B) {
			p := NewProxy(b, StartRedis(b).Addr)
			p.SetLatency(latency)
			client := p.Client()
			for b.Loop() {
				require.NoError(b, client.Ping(b.Context()).Err())
			}
		})
	}
}
