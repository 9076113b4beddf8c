package codec

import (
	"database/sql/driver"
	"errors"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These types mirror ent's generated entities.
type (
	config struct {
		driver driver.Driver //nolint:unused // accessed by reflection
		debug  bool
		log    func(...any)
	}
	entUser struct {
		config
		Password     string `json:"-"`
		Edges        entUserEdges
		groupUsers   *int
		selectValues map[string]any
	}
	entUserEdges struct {
		Pets        []*entPet
		loadedTypes [1]bool
	}
	entPet struct {
		config
		Name  string
		Edges struct{ Owner *entUser }
	}
)

// These types mirror a generated protobuf message.
type (
	message struct {
		state         messageState
		Seconds       int64
		Labels        map[string]string
		sizeCache     int32
		unknownFields []byte
	}
	messageState struct {
		DoNotCompare [0]func()
		info         *messageInfo
	}
	messageInfo struct {
		Exporter func()
		initMu   sync.Mutex //nolint:unused // accessed by reflection
	}
)

func (*message) ProtoReflect() {}

func TestEntityRoundTripsWithConfigSkipped(t *testing.T) {
	newEntity := func(c config) *entUser {
		pets := entUserEdges{[]*entPet{{config: c, Name: "Rex"}}, [1]bool{true}}
		return &entUser{c, "secret", pets, new(7), map[string]any{"count": int64(1)}}
	}
	for method, actual := range roundTrips(t, mustDefault[*entUser](t, Skip("*.config")), newEntity(config{debug: true, log: t.Log})) {
		assert.Equal(t, newEntity(config{}), actual, method)
	}
}

// collectSuggestedSkips applies the SkipField that each error suggests until Default succeeds.
func collectSuggestedSkips[V any](t *testing.T) (paths []string) {
	var options []Option
	for range 5 {
		err := defaultError[V](options...)
		if err == nil {
			return paths
		}
		match := regexp.MustCompile(`levee.SkipField\("(.*?)"\)`).FindStringSubmatch(err.Error())
		require.NotNil(t, match, err)
		options, paths = append(options, Skip(match[1])), append(paths, match[1])
	}
	return append(paths, "attempt limit reached")
}

func TestErrorSuggestsValidOption(t *testing.T) {
	type event struct{ At *message }
	type guarded struct {
		data struct { //nolint:unused // accessed by reflection
			N  int
			mu sync.Mutex
		}
		Next *guarded
	}
	assert.Equal(t, []string{"codec.entUser.config", "codec.entPet.config"}, collectSuggestedSkips[*entUser](t))
	assert.Equal(t, []string{"codec.message.state"}, collectSuggestedSkips[event](t))
	assert.Equal(t, []string{"codec.guarded.data.mu"}, collectSuggestedSkips[guarded](t))
	assert.Equal(t, []string{"Inner.Run"}, collectSuggestedSkips[[]struct{ Inner struct{ Run func() } }](t))
	assert.ErrorContains(t, defaultError[event](), "levee.DefaultCodec[codec.event](levee.TypeCodec[*codec.message](")
}

func TestSkipAffectsOnlyMatchingFields(t *testing.T) {
	type address struct{ City, Note string }
	type order struct {
		Note     string
		Billing  address
		Shipping []*address
	}
	newOrder := func(orderNote, billing, shipping string) order {
		return order{orderNote, address{"a", billing}, []*address{{"b", shipping}}}
	}
	for path, expected := range map[string]order{
		"Note":                     newOrder("", "x", "x"),
		"Billing.Note":             newOrder("x", "", "x"),
		"codec.order.Billing.Note": newOrder("x", "", "x"),
		"Shipping[].Note":          newOrder("x", "x", ""),
		"codec.address.Note":       newOrder("x", "", ""),
		"*.Note":                   newOrder("", "", ""),
	} {
		c := mustDefault[order](t, Skip(path))
		for method, actual := range roundTrips(t, c, newOrder("x", "x", "x")) {
			assert.Equal(t, expected, actual, "%s, %s", path, method)
		}
		assert.Nil(t, c.Diff(expected, newOrder("x", "x", "x")), path)
		assert.NotEqual(t, mustDefault[order](t).Fingerprint(), c.Fingerprint(), path)
	}
}

func locationCodecOption(version string) Option {
	return ForType(Custom(version,
		func(l *time.Location) ([]byte, error) {
			if l.String() == "hunter2" {
				return nil, errors.New("cannot store hunter2")
			}
			return []byte(l.String()), nil
		},
		func(b []byte) (*time.Location, error) { return time.LoadLocation(string(b)) }))
}

func TestForTypeUsesCustomCodec(t *testing.T) {
	type profile struct {
		Home   *time.Location
		visits []*time.Location
	}
	c, v := mustDefault[profile](t, locationCodecOption("v1")), profile{mustLoadLocation(t, "Asia/Tokyo"), []*time.Location{nil, time.UTC}}
	for method, actual := range roundTrips(t, c, v) {
		assert.Equal(t, v, actual, method)
		assert.Nil(t, c.Diff(v, actual), method)
	}
	assert.NotEmpty(t, c.Diff(v, profile{time.UTC, v.visits}))

	next := mustDefault[profile](t, locationCodecOption("v2"))
	assert.NotEqual(t, c.Fingerprint(), next.Fingerprint())
	named, err := c.EncodeNamed(nil, v)
	require.NoError(t, err)
	_, err = next.DecodeNamed(named)
	require.ErrorContains(t, err, "cannot decode the stored")

	_, err = c.Encode(profile{Home: time.FixedZone("hunter2", 0)})
	require.ErrorContains(t, err, "*time.Location")
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestInvalidOptionsAreRejected(t *testing.T) {
	assert.ErrorContains(t, defaultError[row](Skip("Emial")), `SkipField("Emial") matches no field`)
	assert.ErrorContains(t, defaultError[row](Skip("Email.Host")), "matches no field")
	assert.ErrorContains(t, defaultError[row](Skip("")), "empty")
	assert.ErrorContains(t, defaultError[row](locationCodecOption("v1")), "*time.Location, which codec.row does not store")
	assert.ErrorContains(t, defaultError[*time.Location](locationCodecOption("v1"), locationCodecOption("v2")), "two TypeCodec")
}
