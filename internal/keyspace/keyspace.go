// Package keyspace defines the names of a cache's Redis keys and channels.
package keyspace

import (
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"
)

// MaxKeySize is the maximum length in bytes of a key string, a tag or a scope.
const MaxKeySize = 16 << 10

// The namespace of each kind of key, which follows Config.Prefix.
const (
	CommonNamespace = "levee"
	EntryNamespace  = CommonNamespace + ":"
	TagNamespace    = CommonNamespace + "-tags:"
	BloomNamespace  = CommonNamespace + "-bloom:"
	QueueNamespace  = CommonNamespace + "-queue:"
)

// A Layout builds the Redis keys of one cache.
type Layout struct {
	// Prefix and Name are the cache's Config.Prefix and Config.Name.
	Prefix, Name string
	// Channel carries the cache's invalidation messages. Every entry's key starts with it.
	Channel string
	// TagCounter is the key of the tag counter. TagWriters holds a write marker while any
	// tag does.
	TagCounter, TagWriters string

	unscopedPrefix, tagPrefix string
}

// New returns the Layout of the cache with the given Config.Prefix and Config.Name.
func New(prefix, name string) *Layout {
	// The hash tag puts all tag keys in one Cluster slot, so that a script can update the
	// counter and a tag atomically.
	channel, tagPrefix := prefix+EntryNamespace+name, prefix+TagNamespace+"{"+name+"}:"
	return &Layout{
		Prefix: prefix, Name: name, Channel: channel, TagCounter: tagPrefix + "counter", TagWriters: tagPrefix + "writers",
		unscopedPrefix: channel + ":", tagPrefix: tagPrefix,
	}
}

// EntryPrefix returns what precedes the key string in the Redis keys of scope, which is
// empty for a cache without Config.Scope.
func (l *Layout) EntryPrefix(scope string) string {
	if scope == "" {
		return l.unscopedPrefix
	}
	return l.AllScopesPrefix() + escapeScope(scope) + ":"
}

// AllScopesPrefix returns the common prefix of all scoped entries. No cache name contains "@".
func (l *Layout) AllScopesPrefix() string { return l.Channel + "@" }

// EntryPrefixOf returns the EntryPrefix of the scope that redisKey belongs to.
func (l *Layout) EntryPrefixOf(redisKey string) string {
	return redisKey[:len(l.Channel)+strings.IndexByte(redisKey[len(l.Channel):], ':')+1]
}

// BloomPrefix returns the prefix of the Bloom filter's keys, which share a Cluster slot.
func (l *Layout) BloomPrefix() string { return l.Prefix + BloomNamespace + "{" + l.Name + "}:" }

// QueuePrefix returns the prefix of the keys of one write-behind partition, which share
// a Cluster slot.
func (l *Layout) QueuePrefix(partition int) string {
	return l.Prefix + QueueNamespace + "{" + l.Name + ":" + strconv.Itoa(partition) + "}:"
}

var scopeEscaper = strings.NewReplacer("%", "%25", ":", "%3A", "{", "%7B", "}", "%7D")

// escapeScope removes separators and Cluster hash tags from scope. The result is valid
// UTF-8, because miniredis panics on a SCAN pattern that is not.
func escapeScope(scope string) string {
	if !utf8.ValidString(scope) {
		return url.QueryEscape(scope)
	}
	return scopeEscaper.Replace(scope)
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// ScanPattern returns the SCAN pattern of the keys that start with prefix.
func ScanPattern(prefix string) string { return globEscaper.Replace(prefix) + "*" }
