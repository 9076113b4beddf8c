package codec

import (
	"errors"
	"net/netip"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKeyClonerIsNilForShallowCopyableKeys(t *testing.T) {
	assert.Nil(t, NewKeyCloner[int]())
	assert.Nil(t, NewKeyCloner[[16]byte]())
	assert.Nil(t, NewKeyCloner[dailyKey]())
	assert.Nil(t, NewKeyCloner[netip.Prefix]())
}

func TestClonedStringsDoNotAliasBuffer(t *testing.T) {
	buf := []byte("aaa")
	cloneText := NewKeyCloner[string]()
	text := cloneText(unsafeString(buf))
	parts := NewKeyCloner[composite]()(composite{Tenant: unsafeString(buf), Path: [2]string{1: unsafeString(buf)}})
	boxed := NewKeyCloner[any]()(struct{ s string }{unsafeString(buf)})
	copy(buf, "bbb")
	assert.Equal(t, "aaa", text)
	assert.Equal(t, composite{Tenant: "aaa", Path: [2]string{1: "aaa"}}, parts)
	assert.Equal(t, struct{ s string }{"aaa"}, boxed)
	assert.Equal(t, 1.0, testing.AllocsPerRun(10, func() { text = cloneText(text) }))
}

func TestKeyClonerPreservesFieldsThatCopyRejectsOrZeroes(t *testing.T) {
	type query struct {
		Tagged string `levee:"-"`
		Done   chan int
		Cause  error
		Point  complex128
	}
	require.Error(t, defaultError[query]())
	key := query{"tagged", make(chan int), errors.New("cause"), 1i}
	assert.Equal(t, key, NewKeyCloner[query]()(key))
}

func TestPointerKeyIsDeepCopiedExceptSharedPointers(t *testing.T) {
	type pool struct{ sync.Mutex }
	type query struct {
		mu      sync.Mutex
		ids     []int
		filters map[string]*string
		since   *time.Time
		self    *query
		zone    *time.Location
		pool    *pool
		kind    reflect.Type
	}
	shared := new(pool)
	newQuery := func() *query {
		q := &query{ids: []int{1}, filters: map[string]*string{"a": new("b")}, since: new(time.Unix(1, 0)), zone: time.Local, pool: shared, kind: timeType}
		q.self = q
		return q
	}
	original := newQuery()
	original.mu.Lock()
	actual := NewKeyCloner[*query]()(original)
	original.ids[0], *original.filters["a"], *original.since = 2, "c", time.Time{}
	original.mu.Unlock()

	assert.True(t, reflect.DeepEqual(newQuery(), actual))
	assert.Same(t, actual, actual.self)
	assert.Same(t, time.Local, actual.zone)
	assert.Same(t, shared, actual.pool)
	assert.Same(t, timeType, actual.kind)
}
