// Package foreign checks the types of other libraries that docs/values.md names. It
// is here so that levee itself does not depend on them.
package foreign

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"gorm.io/datatypes"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/examples/recipes/protobuf"
	"github.com/levee-cache/levee/leveetest"
	"github.com/levee-cache/levee/loader"
)

// getCachedValues loads a value, and returns it as a second cache reads it from Redis
// and then from its local tier.
func getCachedValues[V any](t *testing.T, codec levee.Codec[V], load func() V) []V {
	t.Helper()
	cfg := levee.Config[int, V]{
		Codec: codec,
		Local: levee.Local{MaxEntries: 1},
		Read:  levee.ReadThrough(loader.Func(func(context.Context, int) (V, error) { return load(), nil })),
	}
	first, r := leveetest.New(t, cfg)
	second := leveetest.NewOn(t, r, cfg)
	get := func(cache *levee.Cache[int, V]) V {
		value, err := cache.Get(t.Context(), 1)
		require.NoError(t, err)
		return value
	}
	get(first)
	values := []V{get(second), get(second)}
	require.EqualValues(t, 1, second.Stats().RedisHits)
	require.EqualValues(t, 1, second.Stats().LocalHits)
	return values
}

func TestJSONTypeWorksWithDefaultCodec(t *testing.T) {
	type settings struct {
		Theme string
		Sizes map[string]int
	}
	type account struct {
		Settings, Unset datatypes.JSONType[settings]
		Secret          string `json:"-"`
	}
	load := func() account {
		row := account{Secret: "kept"}
		require.NoError(t, row.Settings.Scan(`{"Theme": "dark", "Sizes": {"font": 12}}`))
		return row
	}
	for _, hit := range getCachedValues(t, nil, load) {
		assert.Equal(t, load(), hit)
		assert.Equal(t, "dark", hit.Settings.Data().Theme)
	}
}

func TestTokenWorksWithDefaultCodec(t *testing.T) {
	load := func() *oauth2.Token {
		token := &oauth2.Token{AccessToken: "access", RefreshToken: "refresh", Expiry: time.Unix(2e9, 5).UTC()}
		return token.WithExtra(map[string]any{"id_token": "jwt", "expires_in": 3600.0})
	}
	for _, hit := range getCachedValues(t, nil, load) {
		assert.Equal(t, load(), hit)
		assert.Equal(t, "jwt", hit.Extra("id_token"), "Extra is stored in an unexported field")
	}
}

func TestTimestampFieldRequiresCodecOption(t *testing.T) {
	type event struct {
		Start, End *timestamppb.Timestamp
		Secret     string `json:"-"`
	}
	_, err := levee.New(levee.Config[int, event]{Name: "event", TTL: time.Hour, Local: levee.Local{MaxEntries: 1}})
	require.ErrorContains(t, err, `levee.SkipField("timestamppb.Timestamp.state")`)
	require.ErrorContains(t, err, "levee.TypeCodec")

	load := func() event { return event{Start: timestamppb.New(time.Unix(2e9, 5)), Secret: "kept"} }
	for name, option := range map[string]levee.CodecOption{
		"SkipField": levee.SkipField("timestamppb.Timestamp.state"),
		"TypeCodec": levee.TypeCodec(protobuf.Codec[*timestamppb.Timestamp]()),
	} {
		t.Run(name, func(t *testing.T) {
			for _, hit := range getCachedValues(t, levee.DefaultCodec[event](option), load) {
				assert.True(t, proto.Equal(load().Start, hit.Start), "actual Start: %v", hit.Start)
				assert.Nil(t, hit.End)
				assert.Equal(t, "kept", hit.Secret)
			}
		})
	}
}
