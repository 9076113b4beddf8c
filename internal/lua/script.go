package lua

import (
	"crypto/sha1" //nolint:gosec // Redis identifies scripts by their SHA-1
	_ "embed"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
)

// A Script must tolerate running more than once for one call, and late: clients retry,
// and an abandoned command can still arrive. Concurrent calls are merged into one
// command, which is several times cheaper for Redis, so an error in one call fails them
// all. The body can use:
//
//	now               the server's time in Unix milliseconds, as a number
//	timestamp         the same in microseconds, as 16 digits
//	formatInteger(n)  n as digits; tostring would round it
//	nonce             8 random bytes, unique to the command but unchanged by a retry
//	index             the call's position in the command, from 1
//	afterCalls        assignable: a function that runs after the last call
type Script struct {
	Source, SHA string
	// Variadic is true if each call's arguments must be preceded by its key count and
	// argument count.
	Variadic bool
	// PerCache is true if calls from different caches must not be merged.
	PerCache bool
}

//go:embed wrapper.lua
var wrapper string

// NewScript builds a script from the source of a .lua file, whose header declares the
// parameters of one call in the lines "-- keys: a b" and "-- args: x y". If either line
// ends with "...", the body reads its call's KEYS and ARGV instead, up to 5,000 of each.
// The libraries, and any code above a line "-- For each call:", run once for each
// command, and see the KEYS and ARGV of all its calls.
func NewScript(source string, libraries ...string) *Script {
	keys, args := parseHeaderLine(source, "keys"), parseHeaderLine(source, "args")
	prologue, body, hasPrologue := strings.Cut(source, "-- For each call:\n")
	if !hasPrologue {
		prologue, body = "", source
	}
	script := &Script{Variadic: strings.HasSuffix(keys, "...") || strings.HasSuffix(args, "...")}
	parameters, loop := "KEYS, ARGV", variadicLoop
	if !script.Variadic {
		parameters, loop = buildFixedArityLoop(strings.Fields(keys), strings.Fields(args))
	}
	script.Source = strings.NewReplacer(
		"--LIBRARIES", strings.Join(libraries, "\n")+"\n"+prologue, "--PARAMETERS", parameters, "--BODY", body, "--LOOP", loop,
	).Replace(wrapper)
	sum := sha1.Sum([]byte(script.Source)) //nolint:gosec // as above
	script.SHA = hex.EncodeToString(sum[:])
	return script
}

// NewPerCacheScript is NewScript for a script whose calls are merged only within one
// cache. Only such a script can use these variables:
//
//	channel         the cache's Pub/Sub channel
//	hasLargeValues  true if the cache's entries are expensive to copy into Lua
func NewPerCacheScript(source string, libraries ...string) *Script {
	script := NewScript(source, slices.Concat([]string{"local channel, hasLargeValues = ARGV[#ARGV], ARGV[#ARGV - 3] == '1'"}, libraries)...)
	script.PerCache = true
	return script
}

func parseHeaderLine(source, name string) string {
	_, rest, _ := strings.Cut(source, "-- "+name+":")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(line)
}

func buildFixedArityLoop(keyNames, argNames []string) (parameters, loop string) {
	var values []string
	for i := range keyNames {
		values = append(values, fmt.Sprintf("KEYS[i * %d + %d]", len(keyNames), i+1))
	}
	for i := range argNames {
		values = append(values, fmt.Sprintf("ARGV[i * %d + %d]", len(argNames), i+1))
	}
	loop = fmt.Sprintf("for i = 0, #KEYS / %d - 1 do index = i + 1 results[i + 2] = runCall(%s) or false end", len(keyNames), strings.Join(values, ", "))
	return strings.Join(slices.Concat(keyNames, argNames), ", "), loop
}

const variadicLoop = `
local keyOffset, argOffset = 0, 0
while keyOffset < #KEYS do
  local lastKey, lastArg = keyOffset + tonumber(ARGV[argOffset + 1]), argOffset + 2 + tonumber(ARGV[argOffset + 2])
  index = #results
  results[#results + 1] = runCall({unpack(KEYS, keyOffset + 1, lastKey)}, {unpack(ARGV, argOffset + 3, lastArg)}) or false
  keyOffset, argOffset = lastKey, lastArg
end`
