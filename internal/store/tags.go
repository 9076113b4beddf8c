package store

// Each cache has one tag counter, and an entry stores the counter's value from before its
// load. Each tag stores a version no lower than the counter's value at the tag's last
// invalidation. An entry is valid if every one of its tags has a version no higher than
// the entry's. Invalidating a tag therefore changes no entry, and evicting a tag causes
// only a miss.

import (
	"cmp"
	"context"

	"github.com/levee-cache/levee/internal/entry"
)

// MaxTags bounds the work of validating one entry.
const MaxTags = 10_000

// A tagState is the result of reading a tag or the counter. The zero value is valid for no entry.
type tagState struct {
	version        entry.TagVersion
	doubleDeleteAt int64
	validFrom      int64 // of the server that holds the tag
	err            error
}

// isValidFor reports whether the tag permits an entry that was loaded at entryVersion.
func (t *tagState) isValidFor(entryVersion entry.TagVersion) bool {
	return t.version.Epoch != 0 && t.version.Epoch == entryVersion.Epoch && t.version.Count <= entryVersion.Count
}

// ReadTagVersion reads the tag counter. On failure it returns the zero version, with which
// no tagged value can be stored.
func (s *Store) ReadTagVersion(ctx context.Context) entry.TagVersion {
	return s.readTagCounter(ctx).version
}

func (s *Store) readTagCounter(ctx context.Context) tagState {
	if !s.cfg.Tagged {
		return tagState{}
	}
	return s.backend.readCounter(ctx, 0)
}

// validateTags discards the slots that have an invalidated tag.
func (s *Store) validateTags(ctx context.Context, snapshots []*Snapshot) {
	var tags []string
	for _, snapshot := range snapshots {
		tags = append(tags, snapshot.Slot.Tags...)
	}
	if len(tags) == 0 {
		return
	}
	states := s.queryTags(tags, func(keys []string) []tagState { return s.backend.readTags(ctx, keys) })
	for _, snapshot := range snapshots {
		slot := &snapshot.Slot
		for _, state := range states[:len(slot.Tags)] {
			if snapshot.HasSlot && (!state.isValidFor(slot.TagVersion) || s.predatesDataLoss(slot, state.validFrom)) {
				snapshot.HasSlot, snapshot.Err = false, state.err
			}
		}
		states = states[len(slot.Tags):]
	}
}

// ensureTags makes each slot's tags outlast it. A slot becomes unstorable if one of its
// tags was invalidated after its TagVersion was read.
func (s *Store) ensureTags(ctx context.Context, slots ...*pendingSlot) {
	var tags []string
	for _, p := range slots {
		tags = append(tags, p.slot.Tags...)
	}
	if len(tags) == 0 {
		return
	}
	ttls := map[string]int64{}
	for _, p := range slots {
		for _, key := range s.cfg.Keys.TagKeys(p.slot.Tags) {
			ttls[key] = max(ttls[key], entry.Remaining(p.slot.End(), p.now))
		}
	}
	states := s.queryTags(tags, func(keys []string) []tagState { return s.backend.ensureTags(ctx, keys, ttls) })
	for _, p := range slots {
		for _, state := range states[:len(p.slot.Tags)] {
			p.storable = p.storable && state.isValidFor(p.slot.TagVersion)
			p.doubleDeleteAt, p.tagErr = max(p.doubleDeleteAt, state.doubleDeleteAt), cmp.Or(p.tagErr, state.err)
		}
		states = states[len(p.slot.Tags):]
	}
}

func (s *Store) queryTags(tags []string, query func(keys []string) []tagState) []tagState {
	return queryNonPendingKeys(s, s.cfg.Keys.TagKeys(tags), tagState{err: errInvalidationPending}, query)
}
