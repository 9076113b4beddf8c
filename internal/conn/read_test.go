package conn

import (
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/batch"
	"github.com/levee-cache/levee/internal/testenv"
)

// A commandRecorder is a proxy for one server that records every command.
type commandRecorder struct {
	*testenv.Router
	mu       sync.Mutex
	commands []testenv.Command
}

func newCommandRecorder(t *testing.T, server *testenv.Server) *commandRecorder {
	r := &commandRecorder{}
	r.Router = testenv.NewRouter(t, func(cmd testenv.Command) string {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.commands = append(r.commands, cmd)
		return server.Addr
	})
	return r
}

// drainMGETs returns the MGET commands that contain substring, and discards all recorded commands.
func (r *commandRecorder) drainMGETs(substring string) []testenv.Command {
	r.mu.Lock()
	defer r.mu.Unlock()
	commands := r.commands
	r.commands = nil
	return slices.DeleteFunc(commands, func(cmd testenv.Command) bool { return !cmd.Is("mget") || !cmd.Contains(substring) })
}

// drainBatchSizes returns the key count of each result of drainMGETs.
func (r *commandRecorder) drainBatchSizes(substring string) (keyCounts []int) {
	for _, cmd := range r.drainMGETs(substring) {
		keyCounts = append(keyCounts, len(cmd)-1)
	}
	return keyCounts
}

func makeKeys(prefix string, count int) []string {
	keys := make([]string, count)
	for i := range keys {
		keys[i] = prefix + strconv.Itoa(i)
	}
	return keys
}

func TestReadsOfSeveralCachesShareOneMGETWithoutDuplicates(t *testing.T) {
	t.Parallel()
	recorder := newCommandRecorder(t, testenv.StartRedis(t))
	type wrapper struct {
		*redis.Client
		labels []string
	}
	client := wrapper{recorder.Client(), []string{"not comparable"}}
	a, b := openNamedConn(t, client, "a", testTimeout), openNamedConn(t, client, "b", testTimeout)
	require.NoError(t, client.MSet(t.Context(), "a:1", "x", "b:1", "yyy").Err())

	var actual []string
	for _, value := range sendReadBatch(t, []readRequest{{"a:1", a}, {"a:1", a}, {"b:1", b}, {"a:2", a}, {"b:1", b}}...) {
		actual = append(actual, value.Raw)
	}
	assert.Equal(t, []string{"x", "x", "yyy", "", "yyy"}, actual)
	assert.Equal(t, []testenv.Command{{"mget", "a:1", "b:1", "a:2"}}, recorder.drainMGETs("a:1"))
	assert.Equal(t, []int{1, 3}, []int{a.ValueSize(), b.ValueSize()})
}

func TestBatchesHave16ReadsUntilValueSizeIsKnown(t *testing.T) {
	t.Parallel()
	server, keys := testenv.StartRedis(t), makeKeys("small", 64)
	recorder := newCommandRecorder(t, server)
	c := openConn(t, recorder.Client(), testTimeout)
	// A sender that is still active can take a partial batch, so only the maximum is deterministic.
	measureMaxBatchSize := func() int {
		for _, value := range c.GetMany(t.Context(), keys) {
			require.NoError(t, value.Err)
		}
		return slices.Max(recorder.drainBatchSizes("small"))
	}
	assert.Equal(t, 16, measureMaxBatchSize(), "before any read")
	require.NoError(t, server.Client().Set(t.Context(), keys[len(keys)-1], "v", 0).Err())
	assert.Equal(t, 16, measureMaxBatchSize(), "after only misses")
	assert.Greater(t, measureMaxBatchSize(), 16, "after a hit")
}

func TestLargeValuesOfAnotherProcessAreReadInBatchesOfMaxBytes(t *testing.T) {
	t.Parallel()
	server, keys := testenv.StartRedis(t), makeKeys("large", 12)
	recorder, writer := newCommandRecorder(t, server), server.Client()
	for _, key := range keys {
		require.NoError(t, writer.Set(t.Context(), key, make([]byte, batch.MaxBytes/2), 0).Err())
	}
	other, c := openConn(t, server.Client(), testTimeout), openConn(t, recorder.Client(), testTimeout)
	require.NoError(t, other.Get(t.Context(), keys[0]).Err)
	require.NoError(t, other.Sync(t.Context()))
	require.NoError(t, c.Sync(t.Context()))
	for _, value := range c.GetMany(t.Context(), keys) {
		assert.Equal(t, batch.MaxBytes/2, len(value.Raw))
	}
	assert.Equal(t, 2, slices.Max(recorder.drainBatchSizes("large")))
}
