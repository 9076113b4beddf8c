package main

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/levee-cache/levee/internal/keyspace"
)

// cacheNamePattern matches a Config.Name, optionally followed by "/" and an index name.
var cacheNamePattern = regexp.MustCompile(`^[\pL\pN_.-]{1,128}(/[\pL\pN_.-]{1,128})?$`)

// A keyArg is a key argument and the key strings under which a cache may store it.
// The correct variant depends on the service's key type, which is unknown.
type keyArg struct {
	input    string
	variants []string // never empty
}

func (o *options) parseCacheArg() (string, error) {
	if len(o.args) == 0 {
		return "", o.wrongArgsError()
	}
	if !cacheNamePattern.MatchString(o.args[0]) {
		return "", usageError("invalid cache name %q (see \"levee caches\")", o.args[0])
	}
	return o.args[0], nil
}

// parseKeyArgs parses either a cache name and keys, or full Redis keys, which also set
// o.prefix and o.scope.
func (o *options) parseKeyArgs() (cache string, keys []keyArg, err error) {
	if len(o.args) > 0 && strings.Contains(o.args[0], ":") {
		return o.parseRedisKeyArgs()
	}
	cache, err = o.parseCacheArg()
	if err != nil {
		return "", nil, err
	}
	args := o.args[1:]
	if o.parts && len(args) > 0 {
		keys, args = []keyArg{{strings.Join(args, " "), listCompositeVariants(args)}}, nil
	}
	layout := keyspace.New(o.prefix, cache)
	for _, arg := range args {
		k := keyArg{arg, listKeyVariants(arg)}
		if keyString, isRedisKey := strings.CutPrefix(arg, layout.EntryPrefix(o.scope)); isRedisKey {
			k.variants = []string{arg, keyString}
		}
		keys = append(keys, k)
	}
	for i, k := range keys {
		if len(k.input) > keyspace.MaxKeySize {
			return "", nil, usageError("a key has %d bytes and the limit is %d", len(k.input), keyspace.MaxKeySize)
		}
		if o.exact {
			keys[i].variants = k.variants[:1]
		}
	}
	return cache, keys, nil
}

func (o *options) parseRedisKeyArgs() (cache string, keys []keyArg, err error) {
	if o.parts {
		return "", nil, usageError("--parts requires a cache name before the key parts")
	}
	if o.prefix == "" {
		o.prefix, _, _ = strings.Cut(o.args[0], keyspace.EntryNamespace)
	}
	for i, arg := range o.args {
		parsed, ok := keyspace.ParseEntryKey(o.prefix, arg)
		if i == 0 {
			cache = parsed.Cache
		}
		if i == 0 && o.scope == "" {
			o.scope = parsed.Scope
		}
		switch {
		case !ok || !cacheNamePattern.MatchString(parsed.Cache):
			return "", nil, usageError("%q is neither a cache name nor a Redis key of the form PREFIXlevee:CACHE:KEY: check --prefix, or pass the cache name first", arg)
		case parsed.Cache != cache || parsed.Scope != o.scope:
			return "", nil, usageError("%q belongs to another cache or scope: all keys must have the same cache and scope", arg)
		}
		keys = append(keys, keyArg{arg, []string{parsed.KeyString}})
	}
	return cache, keys, nil
}

// fieldNamePattern matches the "Name:" that fmt's %+v prints before a field value.
var fieldNamePattern = regexp.MustCompile(`(^| )[\pL_][\pL\pN_]*:`)

// listKeyVariants returns the key strings that input may represent, starting with input.
func listKeyVariants(input string) []string {
	variants := slices.Concat(listPartVariants(input), joinPartVariants(strings.Split(input, ":"), strings.NewReplacer()))
	if last := len(input) - 1; last > 1 && (input[0] == '{' && input[last] == '}' || input[0] == '[' && input[last] == ']') {
		inner := input[1:last]
		variants = append(variants, listCompositeVariants(strings.Split(inner, " "))...)
		if fields := fieldNamePattern.Split(inner, -1); len(fields) > 1 && fields[0] == "" {
			variants = append(variants, listCompositeVariants(fields[1:])...)
		}
	}
	return deduplicate(variants)
}

var partEscaper = strings.NewReplacer(":", "%3A", "%", "%25")

// listCompositeVariants joins parts as the default Config.Key does.
func listCompositeVariants(parts []string) []string {
	if len(parts) == 1 {
		return listPartVariants(parts[0])
	}
	return joinPartVariants(parts, partEscaper)
}

// maxVariantCount is enough for a key of four UUIDs, each in upper case.
const maxVariantCount = 81

// joinPartVariants returns the Cartesian product of the variants of parts, each joined
// with ":", truncated to maxVariantCount.
func joinPartVariants(parts []string, escaper *strings.Replacer) []string {
	joined, separator := []string{""}, ""
	for _, part := range parts {
		var extended []string
		for _, variant := range listPartVariants(part) {
			for _, prefix := range joined {
				extended = append(extended, prefix+separator+escaper.Replace(variant))
			}
		}
		joined, separator = extended[:min(len(extended), maxVariantCount)], ":"
	}
	return joined
}

// uuidPattern is used instead of uuid.Parse, which rejects a partly dashed UUID and would
// treat the string key "urn:uuid:..." as a variant of another key.
var uuidPattern = regexp.MustCompile(`^([0-9a-f]{8})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{12})$`)

// listPartVariants returns part and, if it parses as a UUID or a time, its stored forms.
func listPartVariants(part string) []string {
	variants := []string{part}
	if groups := uuidPattern.FindStringSubmatch(strings.ToLower(part)); groups != nil {
		variants = append(variants, strings.Join(groups[1:], ""), strings.Join(groups[1:], "-"))
	}
	wallClock, _, _ := strings.Cut(part, " m=") // time.Time.String adds the monotonic clock
	for _, layout := range []string{time.RFC3339Nano, "2006-01-02 15:04:05.999999999 -0700 MST"} {
		if t, err := time.Parse(layout, wallClock); err == nil {
			variants = append(variants, t.UTC().Format(time.RFC3339Nano))
		}
	}
	return deduplicate(variants)
}

// deduplicate keeps the first occurrence of each variant, in order.
func deduplicate(variants []string) (unique []string) {
	for _, variant := range variants {
		if !slices.Contains(unique, variant) {
			unique = append(unique, variant)
		}
	}
	return unique
}
