package conn

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/lua"
	"github.com/levee-cache/levee/internal/testenv"
)

func TestMergeCalls(t *testing.T) {
	a, b := &Conn{cfg: Config{Channel: "a"}}, &Conn{cfg: Config{Channel: "b"}}
	onDone := func(Reply) {}
	newCall := func(message string, keys ...string) *Call {
		return &Call{Script: setScript, Message: message, Keys: keys}
	}
	plainCall := newCall("", "k")
	const source = "-- keys: key\n-- args:\nredis.call('PUBLISH', channel, key)"
	perCacheCall := &Call{Script: lua.NewPerCacheScript(source), Keys: []string{"k"}}
	sharedCall := &Call{Script: lua.NewScript(source), Keys: []string{"k"}}
	for name, test := range map[string]struct {
		requests []scriptRequest
		sharded  bool
		expected [][]int
	}{
		"different caches": {[]scriptRequest{{plainCall, a, nil}, {plainCall, b, nil}}, false, [][]int{{0, 1}}},
		"messages": {[]scriptRequest{
			{newCall("n", "k"), a, nil}, {newCall("n", "k"), b, nil}, {newCall("m", "l"), a, nil},
		}, false, [][]int{{0, 2}, {1}}},
		"NewPerCacheScript":              {[]scriptRequest{{perCacheCall, a, nil}, {perCacheCall, b, nil}, {perCacheCall, a, nil}}, false, [][]int{{0, 2}, {1}}},
		"NewScript with the same source": {[]scriptRequest{{sharedCall, a, nil}, {sharedCall, b, nil}}, false, [][]int{{0, 1}}},
		"asynchronous calls first": {[]scriptRequest{
			{plainCall, a, nil}, {plainCall, a, onDone}, {plainCall, a, nil}, {plainCall, b, onDone},
		}, false, [][]int{{1, 3}, {0, 2}}},
		"sharded, one key": {[]scriptRequest{{plainCall, a, nil}, {plainCall, a, nil}}, true, [][]int{{0}, {1}}},
		"sharded, hash tags": {[]scriptRequest{
			{newCall("", "{x}1", "{x}2"), a, nil}, {newCall("", "{y}1", "{y}2"), a, nil}, {newCall("", "3{x}", "4{x}"), a, nil},
		}, true, [][]int{{0, 2}, {1}}},
	} {
		var state clientState
		state.sharded.Store(test.sharded)
		var actual [][]int
		for _, c := range state.mergeCalls(test.requests) {
			actual = append(actual, c.callIndexes)
		}
		assert.Equal(t, test.expected, actual, name)
	}
}

func TestPerCacheCallsInOneBatchReceiveTheirOwnChannel(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	a, b := openNamedConn(t, client, "a", testTimeout), openNamedConn(t, client, "b", testTimeout)
	call := &Call{Script: lua.NewPerCacheScript("-- keys: key\n-- args:\nreturn channel .. index"), Keys: []string{"key"}}
	replies, err := a.state.defaultNode.sendScripts(t.Context(), []scriptRequest{{call, a, nil}, {call, b, nil}, {call, a, nil}})
	require.NoError(t, err)
	assert.Equal(t, []any{"a1", "b1", "a2"}, []any{replies[0].Value, replies[1].Value, replies[2].Value})
}
