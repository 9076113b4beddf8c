package lua_test

import (
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/lua"
	"github.com/levee-cache/levee/internal/stats"
	"github.com/levee-cache/levee/internal/testenv"
)

const (
	testTimeout = 20 * time.Second
	testChannel = "users"

	fixedArityHeader = "-- keys: key\n-- args:\n"
	variadicHeader   = "-- keys: key...\n-- args: arg...\n"
)

// forEachServer runs test with a Conn, which builds the commands that a script expects.
func forEachServer(t *testing.T, test func(*testing.T, *conn.Conn)) {
	testenv.ForEachServer(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		c, err := conn.Open(conn.Config{
			Client: newClient(), Channel: testChannel, Timeout: testTimeout, Logger: slog.New(slog.DiscardHandler), Counters: &stats.Counters{},
		})
		require.NoError(t, err)
		t.Cleanup(c.Close)
		require.Eventually(t, c.Healthy, testTimeout, time.Millisecond)
		test(t, c)
	})
}

func TestWrapperDefinesNonceAndIndex(t *testing.T) {
	t.Parallel()
	forEachServer(t, func(t *testing.T, c *conn.Conn) {
		nonces := map[string]bool{}
		for _, script := range []*lua.Script{
			lua.NewScript(fixedArityHeader + `return nonce .. index .. #KEYS`),
			lua.NewScript(variadicHeader+`return nonce .. index .. totalKeyCount`, `local totalKeyCount = #KEYS`),
		} {
			call := conn.Call{Script: script, Keys: []string{"key"}}
			for i, reply := range c.RunMany(t.Context(), []conn.Call{call, call}) {
				assert.Len(t, reply.Nonce, 8)
				assert.Len(t, reply.Timestamp, 16)
				assert.Equal(t, reply.Nonce+strconv.Itoa(i+1)+"2", reply.Value)
				nonces[reply.Nonce] = true
			}
		}
		assert.Len(t, nonces, 2)
	})
}

func TestMergedVariadicCallsReceiveTheirOwnKeysAndArguments(t *testing.T) {
	t.Parallel()
	echoScript := lua.NewScript(variadicHeader + `return table.concat(KEYS, ' ') .. '/' .. table.concat(ARGV, ' ')`)
	forEachServer(t, func(t *testing.T, c *conn.Conn) {
		var actual []any
		for _, reply := range c.RunMany(t.Context(), []conn.Call{
			{Script: echoScript, Keys: []string{"a", "b"}, Args: []any{1}},
			{Script: echoScript, Keys: []string{"c"}},
			{Script: echoScript, Keys: []string{"d"}, Args: []any{2, "", 3}},
		}) {
			actual = append(actual, reply.Value)
		}
		assert.Equal(t, []any{"a b/1", "c/", "d/2  3"}, actual)
	})
}

func TestOnlyPerCacheScriptDefinesChannel(t *testing.T) {
	t.Parallel()
	forEachServer(t, func(t *testing.T, c *conn.Conn) {
		runScript := func(script *lua.Script) conn.Reply {
			return c.Run(t.Context(), conn.Call{Script: script, Keys: []string{"key"}})
		}
		for name, test := range map[string]struct{ source, library string }{
			"fixed arity": {source: fixedArityHeader + `return channel`},
			"variadic":    {source: variadicHeader + `return channel`},
			"library":     {source: fixedArityHeader + `return getChannel()`, library: `local function getChannel() return channel end`},
		} {
			reply := runScript(lua.NewPerCacheScript(test.source, test.library))
			require.NoError(t, reply.Err, name)
			assert.Equal(t, testChannel, reply.Value, name)

			assert.ErrorContains(t, runScript(lua.NewScript(test.source, test.library)).Err, "nonexistent global variable 'channel'", name)
		}
	})
}
