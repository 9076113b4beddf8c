package metrics

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/contrib/follow"
)

// readNonZero returns the nonzero samples of c, as "owner name label" → value.
func readNonZero(c *Set) map[string]float64 {
	values := map[string]float64{}
	for _, s := range c.Read() {
		if s.Value != 0 {
			values[strings.TrimSpace(s.Owner+" "+s.Name+" "+s.LabelValue)] = s.Value
		}
	}
	return values
}

func TestEachStatsFieldHasOneSeries(t *testing.T) {
	var s struct {
		Cache    levee.Stats
		Follower follow.Stats
	}
	var caches Set
	caches.AttachCache("c", func() levee.Stats { return s.Cache })
	caches.AttachFollower("c", func() follow.Stats { return s.Follower })
	seen := map[string]bool{}

	var visit func(name string, field reflect.Value)
	visit = func(name string, field reflect.Value) {
		switch {
		case field.Kind() == reflect.Struct:
			for structField, value := range field.Fields() {
				visit(name+"."+structField.Name, value)
			}
			return
		case field.Kind() == reflect.Bool:
			field.SetBool(true)
		case field.Type() == reflect.TypeFor[time.Duration]():
			field.SetInt(int64(time.Second))
		default:
			field.Set(reflect.ValueOf(1).Convert(field.Type()))
		}
		values := readNonZero(&caches)
		require.Len(t, values, 1, "%s must map to exactly one series", name)
		for series, value := range values {
			assert.EqualValues(t, 1, value, series)
			assert.False(t, seen[series], "%s maps to the already used series %s", name, series)
			seen[series] = true
		}
		field.SetZero()
	}
	visit("Stats", reflect.ValueOf(&s).Elem())
	assert.Len(t, caches.Read(), len(seen))
}

func TestCachesWithSameNameAreAggregated(t *testing.T) {
	var caches Set
	attach := func(name string, s levee.Stats) func() bool {
		return caches.AttachCache(name, func() levee.Stats { return s })
	}
	first := attach("a", levee.Stats{Loads: 1, LocalEntries: 10, RedisDown: true, Queue: levee.QueueStats{Depth: 7}})
	second := attach("a", levee.Stats{Loads: 2, LocalEntries: 20, Queue: levee.QueueStats{Depth: 6}})
	attach("b", levee.Stats{Loads: 5})
	assert.Equal(t, map[string]float64{"a loads": 3, "a local.entries": 30, "a redis.down": 1, "a queue.depth": 7, "b loads": 5}, readNonZero(&caches))

	assert.False(t, first())
	assert.Equal(t, map[string]float64{"a loads": 3, "a local.entries": 20, "a queue.depth": 6, "b loads": 5}, readNonZero(&caches))
	assert.True(t, second())
	assert.Equal(t, map[string]float64{"b loads": 5}, readNonZero(&caches))
}
