package store

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee-cache/levee/internal/pubsub"
	"github.com/levee-cache/levee/internal/wait"
)

// WaitForChange returns when one of the snapshots' entries may have changed, after
// timeout, or when ctx is done. It returns immediately if isAbandoned returns true.
// Code that makes isAbandoned true later must call Wake.
func (s *Store) WaitForChange(ctx context.Context, snapshots []*Snapshot, timeout time.Duration, isAbandoned func() bool) {
	keys, signal := listKeys(snapshots), wait.NewSignal()
	versionPrefixes := make([]string, len(snapshots))
	for i, snapshot := range snapshots {
		versionPrefixes[i] = snapshot.VersionPrefix
	}
	s.wakeups.register(keys, signal)
	defer s.wakeups.unregister(keys, signal)
	if isAbandoned() || !s.backend.requestWakeups(ctx, keys, versionPrefixes) {
		return
	}
	select {
	case <-signal:
	case <-time.After(timeout):
	case <-ctx.Done():
	}
}

// Wake ends this process's calls of WaitForChange for key.
func (s *Store) Wake(key string) { s.wakeups.wake(pubsub.Hash(key)) }

// A wakeupTable routes messages to the goroutines in WaitForChange.
type wakeupTable struct {
	size atomic.Int64 // len(signals), so that a message takes no lock while there are no waiters

	mu      sync.Mutex
	signals map[uint64]map[wait.Signal]struct{} // by pubsub.Hash of the key
}

func (w *wakeupTable) wake(hash uint64) {
	if w.size.Load() == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for signal := range w.signals[hash] {
		signal.Send()
	}
}

func (w *wakeupTable) register(keys []string, signal wait.Signal) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.signals == nil {
		w.signals = map[uint64]map[wait.Signal]struct{}{}
	}
	for _, key := range keys {
		hash := pubsub.Hash(key)
		if w.signals[hash] == nil {
			w.signals[hash] = map[wait.Signal]struct{}{}
		}
		w.signals[hash][signal] = struct{}{}
	}
	w.size.Store(int64(len(w.signals)))
}

func (w *wakeupTable) unregister(keys []string, signal wait.Signal) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, key := range keys {
		hash := pubsub.Hash(key)
		delete(w.signals[hash], signal)
		if len(w.signals[hash]) == 0 {
			delete(w.signals, hash)
		}
	}
	w.size.Store(int64(len(w.signals)))
}
