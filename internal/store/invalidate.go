package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/pubsub"
)

// Invalidate invalidates entries and tags, and schedules a double delete. Its error
// matches [errs.ErrPending].
func (s *Store) Invalidate(ctx context.Context, keys []string) error {
	s.activeWrites.Add(1)
	defer s.activeWrites.Add(-1)
	return s.invalidateTargets(ctx, newTargets(keys), "", s.cfg.DoubleDelete)
}

// getInDoubtDelay is the double-delete delay after a write that failed but may still commit.
func (s *Store) getInDoubtDelay() time.Duration { return max(s.cfg.DoubleDelete, entry.LeaseTTL) }

// invalidateTargets unmarks targets in chunks, and adds those that fail to the retry queue.
func (s *Store) invalidateTargets(ctx context.Context, targets []target, writersToken string, delay time.Duration) error {
	var firstErr error
	for len(targets) > 0 {
		chunk := targets[:min(len(targets), chunkSize)]
		targets = targets[len(chunk):]
		failed, err := s.unmark(ctx, chunk, writersToken, delay)
		if err != nil && ctx.Err() != nil {
			chunk = slices.Concat(chunk, targets)
			failed, targets = slices.Concat(failed, targets), nil
		}
		if len(failed) > 0 {
			capacityFactor := 1
			if errors.Is(err, ctx.Err()) {
				capacityFactor = canceledCallerFactor
			}
			s.enqueueRetry(failed, capacityFactor)
		}
		// This comes last: until Redis or the retry queue had the invalidation, a read could
		// have stored the old value in the local tier again.
		for _, t := range chunk {
			s.InvalidateLocal(t.key)
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return wrapPending(firstErr)
}

func (s *Store) enqueueRetry(targets []target, capacityFactor int) {
	s.retryQueue.add(targets, capacityFactor, s.getCachePrefix())
	if s.cfg.OnInvalidationDeferred != nil {
		for _, t := range targets {
			s.cfg.OnInvalidationDeferred(t.key)
		}
	}
}

// InvalidateLocal invalidates key in this process's local tier.
func (s *Store) InvalidateLocal(key string) { s.OnMessage(pubsub.Invalidate, pubsub.Hash(key)) }

func wrapPending(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%w: the invalidation has not reached Redis and is being retried: %w", errs.ErrPending, cause)
}

// unmark invalidates entries and tags, and returns those that failed with the first error.
func (s *Store) unmark(ctx context.Context, targets []target, writersToken string, delay time.Duration) (failed []target, firstErr error) {
	s.journalWrites(func() []journalItem {
		applied := make([]journalItem, 0, len(targets))
		collect := func(t target, err error) {
			if err != nil {
				failed, firstErr = append(failed, t), cmp.Or(firstErr, err)
			} else {
				applied = append(applied, journalItem{key: t.key})
			}
		}
		entries, tags := s.splitEntriesAndTags(targets)
		if len(entries) > 0 {
			filterErrs := s.addToFilter(ctx, entries)
			for i, err := range s.backend.unmark(ctx, entries, s.extendForReplay(entries[0].key, delay)) {
				if filterErrs != nil {
					err = cmp.Or(err, filterErrs[i])
				}
				collect(entries[i], err)
			}
		}
		if len(tags) > 0 {
			for i, err := range s.backend.unmarkTags(ctx, tags, writersToken, delay) {
				collect(tags[i], err)
			}
		}
		return applied
	})
	return failed, firstErr
}

// retryInvalidations implements [invalidator].
func (s *Store) retryInvalidations(ctx context.Context, targets []target) (failed []target) {
	failed, _ = s.unmark(ctx, targets, "", s.getInDoubtDelay())
	return failed
}

// DeleteIfUnchanged deletes the entry of a snapshot, unless it has changed since.
func (s *Store) DeleteIfUnchanged(ctx context.Context, snapshot *Snapshot) {
	s.swap(ctx, Swap{Key: snapshot.Key, Expected: snapshot.VersionPrefix, isWrite: true})
}

// addToFilter returns nil without a Bloom filter, and otherwise an error for each entry.
func (s *Store) addToFilter(ctx context.Context, entries []target) []error {
	if s.cfg.Filter == nil {
		return nil
	}
	keys := make([]string, len(entries))
	for i, t := range entries {
		keys[i] = t.key
	}
	return s.cfg.Filter.Add(ctx, keys)
}
