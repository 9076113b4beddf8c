package protobuf

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/apipb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/leveetest"
	"github.com/levee-cache/levee/loader"
)

func TestMessagesRoundTripThroughEveryTier(t *testing.T) {
	rows := map[string]*apipb.Api{
		"full":  {Name: "Greeter", Methods: []*apipb.Method{{Name: "Hello", ResponseStreaming: true}}},
		"empty": {},
		"nil":   nil,
	}
	cfg := levee.Config[string, *apipb.Api]{
		Codec: Codec[*apipb.Api](),
		Local: levee.Local{MaxEntries: 10},
		Read: levee.ReadThrough(loader.Func(func(_ context.Context, key string) (*apipb.Api, error) {
			return proto.CloneOf(rows[key]), nil
		})),
	}
	first, r := leveetest.New(t, cfg)
	second := leveetest.NewOn(t, r, cfg)

	for key, expected := range rows {
		for _, cache := range []*levee.Cache[string, *apipb.Api]{first, second, second, second} {
			actual, err := cache.Get(t.Context(), key)
			require.NoError(t, err)
			assert.True(t, proto.Equal(expected, actual), "%s: actual %#v", key, actual)
			if actual != nil {
				actual.Name = "changed by its caller"
			}
		}
	}
	assert.Zero(t, second.Stats().Loads)
}

func TestMessageAsField(t *testing.T) {
	type event struct{ Start, End *timestamppb.Timestamp }
	for _, option := range []levee.CodecOption{
		levee.TypeCodec(Codec[*timestamppb.Timestamp]()),
		levee.SkipField("timestamppb.Timestamp.state"),
	} {
		events, _ := leveetest.New(t, levee.Config[int, event]{Codec: levee.DefaultCodec[event](option)})
		expected := event{Start: timestamppb.Now()}
		require.NoError(t, events.Set(t.Context(), 1, expected))
		actual, err := events.Get(t.Context(), 1)
		require.NoError(t, err)
		assert.True(t, proto.Equal(expected.Start, actual.Start), "actual Start: %v", actual.Start)
		assert.Nil(t, actual.End)
	}
}

func TestDefaultCodecRejectsMessages(t *testing.T) {
	_, err := levee.New(levee.Config[string, *apipb.Api]{Name: "api", TTL: levee.NoExpiry, Local: levee.Local{MaxEntries: 1}})
	assert.ErrorContains(t, err, "CodecFunc")
}
