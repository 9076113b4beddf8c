package load

import (
	"context"
	"errors"
	"fmt"

	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/codec"
	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/keyspace"
	"github.com/levee-cache/levee/internal/store"
)

// encodeLoaded returns the zero Value, which is not storable, if item failed or cannot be encoded.
func (l *Loader) encodeLoaded(item *guard.Item, scope string, tracker *lifetimeTracker) store.Value {
	defer errs.Recover(&item.Err)
	if tracker != nil {
		l.ensureLifetime(item, tracker)
	}
	if item.Err == nil && !item.Absent {
		item.Err = l.cfg.Records.checkValue(item.Value)
	}
	if item.Err != nil {
		return store.Value{}
	}
	value, _ := l.encodeItem(item, scope) // which counts and logs its error
	return value
}

// EncodeWrite encodes a value from Save or Set, and assigns its lifetime and tags.
func (l *Loader) EncodeWrite(ctx context.Context, scope string, key, value any) (_ store.Value, err error) {
	defer errs.Recover(&err)
	return l.encodeItem(l.newWrittenItem(ctx, key, value), scope)
}

func (l *Loader) encodeItem(item *guard.Item, scope string) (value store.Value, err error) {
	value.Lifetime = getLifetime(item)
	if !item.Absent {
		value.Payload, err = l.cfg.Records.encode(item.Value)
	}
	switch {
	case err != nil || !l.cfg.Tagged:
	case item.Missing():
		value.Tags = []string{keyspace.NegativeEntryTag(scope)}
	default:
		value.Tags, err = keyspace.EncodeTags(scope, l.cfg.Records.computeTags(item))
		if len(value.Tags) > store.MaxTags {
			err = fmt.Errorf("Config.Tags returned %d tags for one value, and the limit is %d", len(value.Tags), store.MaxTags)
		}
	}
	if err != nil {
		l.reportUncached(err)
		return store.Value{}, fmt.Errorf("levee: the value cannot be cached: %w", err)
	}
	return value, nil
}

func (l *Loader) reportUncached(err error) {
	if errors.Is(err, codec.ErrTooLarge) {
		l.cfg.Counters.Oversized.Add(1)
	} else {
		l.cfg.Counters.Unencodable.Add(1)
		if l.cfg.Records.hasCustomCodec() {
			err = errors.New("Config.Codec or Config.Tags rejected it") // the user's error may contain the value
		}
	}
	l.uncachedLog.Do(func() { l.cfg.Logger.Warn("levee: a value was not cached", "reason", err) })
}
