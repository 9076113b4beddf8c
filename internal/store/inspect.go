package store

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/levee-cache/levee/internal/entry"
)

// An Inspection describes an entry for a reader that has no type.
type Inspection struct {
	// Snapshot is that of the first slot, if there is one.
	Snapshot
	Slots []InspectedSlot // newest first
	// DoubleDelete is the pending double-delete deadline of the key or its tags, or 0.
	DoubleDelete int64
}

// An InspectedSlot is the snapshot that the application version which stored a slot would
// read. Slot is set even if HasSlot is false because it is invalid.
type InspectedSlot struct {
	Snapshot
	PredatesDataLoss bool
	TagValid         map[string]bool // by encoded tag
}

// Inspect reads the entry of key, and the tags of each of its slots. It requires Redis.
func (s *Store) Inspect(ctx context.Context, key string) (*Inspection, error) {
	value := s.cfg.Conn.Get(ctx, key)
	if value.Err != nil {
		return nil, value.Err
	}
	inspection := &Inspection{Key: key, Skew: value.Skew, Now: value.Skew.Now()}
	inspection.Parse(value.Raw, entry.Type{})
	deadline := inspection.DoubleDeleteAt
	for _, slotType := range entry.ParseTypes(value.Raw) {
		slot := InspectedSlot{Snapshot: inspection.Snapshot}
		slot.Parse(value.Raw, slotType)
		slot.PredatesDataLoss = s.predatesDataLoss(&slot.Slot, value.ValidFrom)
		tagDeadline, err := s.inspectTags(ctx, &slot)
		if err != nil {
			return nil, err
		}
		slot.HasSlot = slot.HasSlot && !slot.PredatesDataLoss
		inspection.Slots, deadline = append(inspection.Slots, slot), max(deadline, tagDeadline)
	}
	if len(inspection.Slots) > 0 {
		inspection.Snapshot = inspection.Slots[0].Snapshot
	}
	if inspection.Kind == entry.Tombstone { // which expires at its double-delete deadline
		ttl, err := s.cfg.Conn.TTL(ctx, key)
		if err != nil {
			return nil, err
		}
		deadline = inspection.Now + ttl.Milliseconds()
	}
	if deadline > inspection.Now {
		inspection.DoubleDelete = deadline
	}
	return inspection, nil
}

// inspectTags validates a slot's tags, and returns their latest double-delete deadline.
func (s *Store) inspectTags(ctx context.Context, slot *InspectedSlot) (deadline int64, err error) {
	if len(slot.Slot.Tags) == 0 {
		return 0, nil
	}
	slot.TagValid = map[string]bool{}
	keys := s.cfg.Keys.TagKeys(slot.Slot.Tags)
	for i, tag := range s.backend.readTags(ctx, keys) {
		valid := tag.isValidFor(slot.Slot.TagVersion)
		slot.TagValid[slot.Slot.Tags[i]] = valid
		slot.HasSlot = slot.HasSlot && valid
		slot.PredatesDataLoss = slot.PredatesDataLoss || s.predatesDataLoss(&slot.Slot, tag.validFrom)
		err = cmp.Or(err, tag.err)
		keys[i] = s.cfg.Keys.DoubleDeleteKey(keys[i])
	}
	for _, value := range s.cfg.Conn.GetMany(ctx, keys) {
		tagDeadline, _ := strconv.ParseInt(strings.TrimPrefix(value.Raw, "1:"), 10, 64) // 0 if the key is missing
		deadline, err = max(deadline, tagDeadline), cmp.Or(err, value.Err)
	}
	return deadline, err
}
