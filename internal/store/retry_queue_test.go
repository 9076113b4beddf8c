package store

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

type fakeInvalidator struct {
	onInvalidate func(t target) error
	onClear      func() error
}

func (f fakeInvalidator) retryInvalidations(_ context.Context, targets []target) (failed []target) {
	for _, t := range targets {
		if f.onInvalidate(t) != nil {
			failed = append(failed, t)
		}
	}
	return failed
}

func (f fakeInvalidator) retryClear(context.Context, string) error { return f.onClear() }

func newTestRetryQueue() *retryQueue { return newRetryQueue(slog.New(slog.DiscardHandler)) }

func (q *retryQueue) addKey(key string) { q.add([]target{{key: key}}, 1, "prefix:") }

func TestRetryQueueRetriesUntilSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, recoveryTime, applied := newTestRetryQueue(), time.Now().Add(time.Second), make(chan target, 2)
		go q.run(t.Context(), fakeInvalidator{onInvalidate: func(retried target) error {
			if time.Now().Before(recoveryTime) {
				return assert.AnError
			}
			applied <- retried
			return nil
		}})
		q.addKey("key")
		q.addKey("key")
		q.add([]target{{key: "marked", token: "token"}}, 1, "prefix:")
		time.Sleep(time.Second - 1)
		assert.Equal(t, 2, q.len())
		assert.True(t, q.contains("key"))
		assert.False(t, q.contains("other"))

		assert.ElementsMatch(t, []target{{key: "key"}, {key: "marked", token: "token"}}, []target{<-applied, <-applied})
		synctest.Wait()
		assert.LessOrEqual(t, time.Since(recoveryTime), retryInterval)
		assert.Zero(t, q.len())
		assert.Zero(t, q.bytes)
	})
}

func TestRetryQueueKeepsItemsAddedDuringFlush(t *testing.T) {
	q := newTestRetryQueue()
	q.addKey("key")
	q.flushOnce(t.Context(), fakeInvalidator{onInvalidate: func(target) error { q.addKey("key"); return nil }})
	assert.True(t, q.contains("key"))

	q.addClear("prefix:")
	q.flushOnce(t.Context(), fakeInvalidator{
		onInvalidate: func(target) error { return nil },
		onClear:      func() error { q.addClear("prefix:"); return nil },
	})
	assert.True(t, q.contains("prefix:key"))

	q.flushOnce(t.Context(), fakeInvalidator{onClear: func() error { q.addKey("added"); return nil }})
	assert.True(t, q.contains("added"))
	assert.False(t, q.contains("key"))
}

func TestRetryQueueFailingKeysDoNotBlockOtherKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newTestRetryQueue()
		for i := range 2 * chunkSize {
			q.addKey("failing" + strconv.Itoa(i))
			q.addKey("healthy" + strconv.Itoa(i))
		}
		go q.run(t.Context(), fakeInvalidator{onInvalidate: func(retried target) error {
			if strings.HasPrefix(retried.key, "failing") {
				return assert.AnError
			}
			return nil
		}})
		time.Sleep(5 * time.Second)
		assert.Equal(t, 2*chunkSize, q.len())
	})
}

func TestRetryQueueHasHigherCapacityForCanceledCallers(t *testing.T) {
	q, targets := newTestRetryQueue(), make([]target, 2*RetryQueueCapacity)
	for i := range targets {
		targets[i].key = strconv.Itoa(i)
	}
	q.add(targets, canceledCallerFactor, "prefix:")
	assert.Equal(t, len(targets), q.len())
	assert.False(t, q.contains("prefix:key"))
}

func TestRetryQueueOverflowReplacesKeysWithClear(t *testing.T) {
	for keySize, capacity := range map[int]int{8: RetryQueueCapacity, retryQueueBytes / 32: 32} {
		q, padding := newTestRetryQueue(), strings.Repeat("k", keySize-8)
		for i := range capacity {
			q.addKey(padding + strconv.Itoa(1e7+i))
		}
		assert.Equal(t, capacity, q.len())
		q.addKey("overflow")
		assert.Equal(t, 1, q.len())

		q.flushOnce(t.Context(), fakeInvalidator{onClear: func() error { return assert.AnError }})
		assert.True(t, q.contains("prefix:key"))
		q.flushOnce(t.Context(), fakeInvalidator{onClear: func() error { return nil }})
		assert.Zero(t, q.len())
	}
}
