package conn

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee/internal/lua"
)

// A command is one EVALSHA, which runs one or more calls of a batch.
type command struct {
	mergeKey
	callIndexes []int // into the batch
	nonce       string
	cmd         *redis.SliceCmd
}

// Calls can share a command if their mergeKeys are equal.
type mergeKey struct {
	script  *lua.Script
	channel string // empty if calls of different caches can be merged
	hashTag string // empty on a single server
	async   bool
}

// mergeCalls groups a batch into as few commands as possible, asynchronous calls first.
// On a sharded server each single-key call gets its own command, because a command with
// several keys fails while their slot migrates.
func (s *clientState) mergeCalls(requests []scriptRequest) []command {
	var commands []command
	sharded := s.sharded.Load()
	for i, request := range requests {
		key := mergeKey{script: request.Script, async: request.onDone != nil}
		if request.Message != "" || request.Script.PerCache {
			key.channel = request.channel()
		}
		index := -1
		if !sharded || len(request.Keys) > 1 {
			if sharded {
				key.hashTag = parseHashTag(request.Keys[0])
			}
			index = slices.IndexFunc(commands, func(c command) bool { return c.mergeKey == key })
		}
		if index < 0 {
			index, commands = len(commands), append(commands, command{mergeKey: key})
		}
		commands[index].callIndexes = append(commands[index].callIndexes, i)
	}
	slices.SortStableFunc(commands, compareAsyncFirst)
	return commands
}

// splitCalls returns one command for each call, asynchronous calls first.
func splitCalls(requests []scriptRequest) []command {
	commands := make([]command, len(requests))
	for i, request := range requests {
		commands[i] = command{script: request.Script, channel: request.channel(), async: request.onDone != nil, callIndexes: []int{i}}
	}
	slices.SortStableFunc(commands, compareAsyncFirst)
	return commands
}

func compareAsyncFirst(a, b command) int {
	switch {
	case a.async == b.async:
		return 0
	case a.async:
		return -1
	}
	return 1
}

// parseHashTag returns the part of key that determines its Cluster slot.
func parseHashTag(key string) string {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
		return tag
	}
	return key
}

// build sets c.cmd. The script's wrapper consumes the last four arguments.
func (c *command) build(ctx context.Context, requests []scriptRequest) {
	var keyCount, argCount, messageSize int
	for _, i := range c.callIndexes {
		call := requests[i].Call
		keyCount, argCount, messageSize = keyCount+len(call.Keys), argCount+len(call.Args), messageSize+len(call.Message)
	}
	if c.script.Variadic {
		argCount += 2 * len(c.callIndexes)
	}
	args := append(make([]any, 0, 7+keyCount+argCount), "evalsha", c.script.SHA, keyCount)
	for _, i := range c.callIndexes {
		call := requests[i].Call
		for k := range call.Keys {
			args = append(args, &call.Keys[k]) // boxing a pointer does not allocate
		}
	}
	args[3] = requests[c.callIndexes[0]].Keys[0] // go-redis routes by this key, and needs it as a string
	messages := make([]byte, 0, messageSize)
	for _, i := range c.callIndexes {
		call := requests[i].Call
		if c.script.Variadic {
			args = append(args, len(call.Keys), len(call.Args))
		}
		args, messages = append(args, call.Args...), append(messages, call.Message...)
	}
	var nonce [8]byte
	binary.LittleEndian.PutUint64(nonce[:], rand.Uint64())
	c.nonce = string(nonce[:])
	conn := requests[c.callIndexes[0]].conn
	c.setArgs(ctx, append(args, conn != nil && conn.HasLargeValues(), messages, c.nonce, c.channel))
}

func (c *command) setArgs(ctx context.Context, args []any) {
	c.cmd = redis.NewSliceCmd(ctx, args...)
	c.cmd.SetFirstKeyPos(3)
}

// replaceMissingScripts converts each command that failed with NOSCRIPT to an EVAL, and
// returns those.
func replaceMissingScripts(ctx context.Context, commands []command) (evals []redis.Cmder) {
	for i := range commands {
		if c := &commands[i]; isServerError(c.cmd.Err(), "NOSCRIPT") {
			c.setArgs(ctx, append([]any{"eval", c.script.Source}, c.cmd.Args()[2:]...))
			evals = append(evals, c.cmd)
		}
	}
	return evals
}
