package batch

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A fixture is a Batcher whose Send negates each request. Send passes its requests to
// sent, and then blocks until it receives its error from sendResults.
type fixture struct {
	*Batcher[int, int]
	sent        chan []int
	sendResults chan error
}

func runWithFixture(t *testing.T, cfg Config[int, int], test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{sent: make(chan []int, 100), sendResults: make(chan error)}
		cfg.MaxInFlight = func() int { return 1 }
		cfg.Send = func(_ context.Context, requests []int) (replies []int, err error) {
			f.sent <- requests
			for _, request := range requests {
				replies = append(replies, -request)
			}
			return replies, <-f.sendResults
		}
		f.Batcher = New(cfg)
		defer close(f.sendResults)
		defer f.Close(errors.New("closed"))
		test(t, f)
	})
}

// startBatch returns once request is in flight. The sender does not wait for its caller.
func (f *fixture) startBatch(request int) Future[int, int] {
	future := f.Add(request, 0)
	f.Flush()
	<-f.sent
	return future
}

func assertReply(t *testing.T, expected int, future Future[int, int]) {
	t.Helper()
	actual, err := future.Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, expected, actual)
}

func assertError(t *testing.T, expected error, future Future[int, int]) {
	t.Helper()
	_, err := future.Wait(t.Context())
	assert.ErrorIs(t, err, expected)
}

func TestFirstRequestIsSentImmediatelyAndLaterOnesAreBatched(t *testing.T) {
	runWithFixture(t, Config[int, int]{}, func(t *testing.T, f *fixture) {
		start, first := time.Now(), f.Submit(1, 0)
		assert.Equal(t, []int{1}, <-f.sent)
		second, third := f.Submit(2, 0), f.Submit(3, 0)
		f.sendResults <- nil
		assertReply(t, -1, first)
		assert.Equal(t, []int{2, 3}, <-f.sent)
		f.sendResults <- nil
		assertReply(t, -2, second)
		assertReply(t, -3, third)
		assert.Zero(t, time.Since(start))
	})
}

func TestCallersOfSmallBatchCanJoinNextBatch(t *testing.T) {
	for batchSize, expected := range map[int][]int{maxYieldBatchSize: {2, 3}, maxYieldBatchSize + 1: {2}} {
		runWithFixture(t, Config[int, int]{DisableSplit: true}, func(t *testing.T, f *fixture) {
			for range batchSize - 1 {
				f.Add(1, 0)
			}
			first := f.Submit(1, 0)
			<-f.sent
			f.Add(2, 0)
			f.sendResults <- nil
			synctest.Wait()
			f.Add(3, 0)
			assertReply(t, -1, first)
			assert.Equal(t, expected, <-f.sent)
		})
	}
}

// The caller of Add may be waiting for another Batcher.
func TestSenderWaitsOnlyForCallersOfSubmit(t *testing.T) {
	runWithFixture(t, Config[int, int]{}, func(t *testing.T, f *fixture) {
		f.startBatch(1)
		second := f.Submit(2, 0)
		f.sendResults <- nil
		assert.Equal(t, []int{2}, <-f.sent)
		f.sendResults <- nil
		assertReply(t, -2, second)
	})
}

func TestBatchIsLimitedByMaxRequestsAndMaxBytes(t *testing.T) {
	for requestBytes, maxBatchSize := range map[int]int{0: MaxRequests, MaxBytes / 4: 4, 2 * MaxBytes: 1} {
		runWithFixture(t, Config[int, int]{}, func(t *testing.T, f *fixture) {
			for i := range maxBatchSize + 1 {
				f.Add(i, requestBytes)
			}
			f.Flush()
			assert.ElementsMatch(t, []int{maxBatchSize, 1}, []int{len(<-f.sent), len(<-f.sent)})
		})
	}
}

func TestSendErrorFailsOnlyItsBatch(t *testing.T) {
	runWithFixture(t, Config[int, int]{}, func(t *testing.T, f *fixture) {
		first := f.Submit(1, 0)
		<-f.sent
		second := f.Submit(2, 0)
		f.sendResults <- assert.AnError
		assertError(t, assert.AnError, first)
		f.sendResults <- nil
		assertReply(t, -2, second)
	})
}

func TestReadOnlyDropsBatchIfEveryCallerIsCanceled(t *testing.T) {
	for _, test := range []struct {
		readOnly          bool
		activeCallerCount int
		expectedSent      bool
	}{{false, 0, true}, {true, 1, true}, {true, 0, false}} {
		runWithFixture(t, Config[int, int]{ReadOnly: test.readOnly}, func(t *testing.T, f *fixture) {
			f.startBatch(1)
			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			_, err := f.Submit(2, 0).Wait(ctx)
			require.ErrorIs(t, err, context.Canceled)
			for range test.activeCallerCount {
				f.Add(3, 0)
			}
			f.sendResults <- nil
			synctest.Wait()
			assert.Equal(t, test.expectedSent, len(f.sent) > 0, "%+v", test)
		})
	}
}

func TestFailCompletesPendingRequestsAndDiscardsLateReply(t *testing.T) {
	runWithFixture(t, Config[int, int]{}, func(t *testing.T, f *fixture) {
		inFlight := f.startBatch(7)
		queued := f.Submit(1, 0)
		f.Fail(assert.AnError)
		assertError(t, assert.AnError, queued)
		f.sendResults <- nil
		synctest.Wait()
		assertError(t, assert.AnError, inFlight)

		next := f.Submit(2, 0)
		assert.Equal(t, []int{2}, <-f.sent)
		f.sendResults <- nil
		assertReply(t, -2, next)
	})
}

func TestCloseFailsPendingAndLaterRequests(t *testing.T) {
	runWithFixture(t, Config[int, int]{}, func(t *testing.T, f *fixture) {
		pending := f.Submit(1, 0)
		f.Close(assert.AnError)
		assertError(t, assert.AnError, pending)
		assertError(t, assert.AnError, f.Submit(2, 0))
	})
}
