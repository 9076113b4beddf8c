package codec

import (
	"encoding/json"
	"errors"
	"math/big"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// viaJSON has the marshaling methods that go-redis requires of values. They drop secret.
type viaJSON[T any] struct {
	Name   string
	secret T
}

func (v viaJSON[T]) MarshalBinary() ([]byte, error)  { return json.Marshal(v) }
func (v *viaJSON[T]) UnmarshalBinary(b []byte) error { return json.Unmarshal(b, v) }

type lossy = viaJSON[[]int]

// lossyList is not a struct, and its methods drop the unexported fields of its elements.
type lossyList []struct{ n int }

func (l lossyList) MarshalText() ([]byte, error)  { return make([]byte, len(l)), nil }
func (l *lossyList) UnmarshalText(b []byte) error { *l = make(lossyList, len(b)); return nil }

// timestamp's methods preserve its instant, but not its zone.
type timestamp struct {
	mu      sync.Mutex
	instant time.Time
}

func (s *timestamp) MarshalBinary() ([]byte, error) { return s.instant.MarshalBinary() }
func (s *timestamp) UnmarshalBinary(b []byte) error { return s.instant.UnmarshalBinary(b) }

func TestFieldsLostByMarshalerRoundTrip(t *testing.T) {
	instant := time.Date(2025, 7, 1, 9, 0, 0, 0, mustLoadLocation(t, "Europe/Berlin"))
	assertRoundTrip(t, lossy{"n", []int{1}}, lossy{secret: []int{}}, lossy{Name: "n"})
	assertRoundTrip(t, viaJSON[string]{"n", "s"})
	assertRoundTrip(t, viaJSON[*lossy]{"n", &lossy{"inner", []int{2}}})
	assertRoundTrip(t, map[viaJSON[int]][]viaJSON[time.Time]{{"k", 1}: {{"a", instant}, {"b", instant.UTC()}}, {"k", 2}: nil})
	assertRoundTrip(t, lossyList{{1}, {2}})
	assertRoundTrip(t, &timestamp{instant: instant})
	assertRoundTrip(t, regexp.MustCompilePOSIX("a|ab"))

	original := lossy{"n", []int{1}}
	for _, actual := range roundTrips(t, mustDefault[lossy](t), original) {
		actual.secret[0] = 9
	}
	assert.Equal(t, []int{1}, original.secret)
}

func TestLosslessMarshalersAddNoAnnotations(t *testing.T) {
	type value struct {
		Zero    decimal
		Ratio   *big.Rat
		Lossy   lossy
		Locked  *timestamp
		Pattern *regexp.Regexp
	}
	v := value{
		decimal{new(big.Int).Sub(big.NewInt(5), big.NewInt(5)), 1}, new(big.Rat).SetInt64(3),
		lossy{Name: "n"}, &timestamp{instant: time.Now()}, regexp.MustCompile("^a+$"),
	}
	v.Locked.mu.Lock()
	defer v.Locked.mu.Unlock()
	_, annotations := Split(mustEncode(t, v))
	assert.Empty(t, annotations)
}

func TestUnsupportedLostFieldReturnsError(t *testing.T) {
	c, v := mustDefault[viaJSON[error]](t), viaJSON[error]{"n", errors.New("hunter2")}
	_, err := c.Encode(v)
	require.ErrorContains(t, err, `levee.SkipField("codec.viaJSON.secret")`)
	assert.NotContains(t, err.Error(), "hunter2")
	_, err = c.Copy(&v, "")
	require.Error(t, err)
	assertRoundTrip(t, viaJSON[error]{Name: "nil secret"})

	for method, actual := range roundTrips(t, mustDefault[viaJSON[error]](t, Skip("codec.viaJSON.secret")), v) {
		assert.Equal(t, viaJSON[error]{Name: "n"}, actual, method)
	}
}
