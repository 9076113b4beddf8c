package store

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/entry"
)

// lua/tags.lua describes the stored format of tags.

func (r *redisBackend) readCounter(ctx context.Context, increment int64) tagState {
	reply := r.conn.Run(ctx, conn.Call{
		Script: counterScript, Keys: []string{r.keys.TagCounter, r.keys.TagWriters}, Args: []any{r.maxLoadDuration, increment}, IsRead: increment == 0,
	})
	return parseTagState(parseValueReply(&reply))
}

func (r *redisBackend) readTags(ctx context.Context, tagKeys []string) []tagState {
	states := make([]tagState, len(tagKeys))
	for i, value := range r.conn.GetMany(ctx, tagKeys) {
		states[i] = parseTagState(value)
	}
	return states
}

func (r *redisBackend) ensureTags(ctx context.Context, tagKeys []string, ttls map[string]int64) []tagState {
	calls := make([]conn.Call, len(tagKeys))
	for i, key := range tagKeys {
		keys := []string{r.keys.TagCounter, key, r.keys.DoubleDeleteKey(key)}
		calls[i] = conn.Call{Script: ensureTagScript, Keys: keys, Args: []any{ToTTLArg(ttls[key])}, IsRead: true}
	}
	states := make([]tagState, len(tagKeys))
	for i, reply := range r.conn.RunMany(ctx, calls) {
		states[i] = parseTagState(parseValueReply(&reply))
	}
	return states
}

func (r *redisBackend) markTags(ctx context.Context, tags []target, writersToken string, ttl time.Duration) []error {
	return conn.ListErrors(r.runMarkerScript(ctx, r.scripts.markTag, tags, func(t *target) ([]string, []any) {
		return []string{r.keys.TagCounter, r.keys.TagWriters, t.key}, []any{t.token, writersToken, clock.Millis(ttl)}
	}))
}

func (r *redisBackend) unmarkTags(ctx context.Context, tags []target, writersToken string, delay time.Duration) []error {
	return conn.ListErrors(r.runMarkerScript(ctx, r.scripts.unmarkTag, tags, func(t *target) ([]string, []any) {
		keys := []string{r.keys.TagCounter, r.keys.TagWriters, t.key, r.keys.DoubleDeleteKey(t.key)}
		return keys, []any{t.token, writersToken, clock.Millis(delay), r.maxLoadDuration}
	}))
}

// parseTagState parses "1:<epoch>:<count>", optionally followed by " 1:<doubleDeleteAt>".
func parseTagState(value conn.Value) tagState {
	state := tagState{validFrom: value.ValidFrom, err: value.Err}
	version, deadline, _ := strings.Cut(value.Raw, " 1:")
	version, isKnownFormat := strings.CutPrefix(strings.TrimSuffix(version, " "), "1:")
	epochDigits, countDigits, _ := strings.Cut(version, ":")
	epoch, epochErr := strconv.ParseUint(epochDigits, 10, 64)
	count, countErr := strconv.ParseUint(countDigits, 10, 64)
	if isKnownFormat && epochErr == nil && countErr == nil {
		state.version = entry.TagVersion{Epoch: epoch, Count: count}
	}
	if deadline != "" {
		state.doubleDeleteAt, _ = strconv.ParseInt(deadline, 10, 64)
	}
	return state
}
