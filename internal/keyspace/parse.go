package keyspace

import (
	"net/url"
	"strconv"
	"strings"
)

// An EntryKey holds the components of an entry's Redis key.
type EntryKey struct{ Cache, Scope, KeyString string }

// ParseEntryKey is the inverse of [Layout.EntryPrefix]. It returns false if redisKey is
// not the key of an entry under prefix.
func ParseEntryKey(prefix, redisKey string) (EntryKey, bool) {
	rest, found := strings.CutPrefix(redisKey, prefix+EntryNamespace)
	cacheAndScope, keyString, _ := strings.Cut(rest, ":")
	cache, escapedScope, _ := strings.Cut(cacheAndScope, "@")
	scope, _ := url.PathUnescape(escapedScope)
	// Rebuilding the key detects a missing ":" and any escape that levee does not write.
	return EntryKey{cache, scope, keyString}, found && cache != "" && New(prefix, cache).EntryPrefix(scope)+keyString == redisKey
}

// An AuxiliaryKey holds the components of the Redis key of a tag, a Bloom filter or a
// write-behind queue. Suffix follows the Cluster hash tag.
type AuxiliaryKey struct{ Namespace, Cache, Suffix string }

// ParseAuxiliaryKey returns false if redisKey is not a key of TagNamespace,
// BloomNamespace or QueueNamespace under prefix.
func ParseAuxiliaryKey(prefix, redisKey string) (AuxiliaryKey, bool) {
	namespace, rest, _ := strings.Cut(strings.TrimPrefix(redisKey, prefix), "{")
	hashTag, suffix, _ := strings.Cut(rest, "}:")
	cache, partitionString, _ := strings.Cut(hashTag, ":")
	var keyPrefix string
	switch layout := New(prefix, cache); namespace {
	case TagNamespace:
		keyPrefix = layout.tagPrefix
	case BloomNamespace:
		keyPrefix = layout.BloomPrefix()
	case QueueNamespace:
		partition, _ := strconv.Atoi(partitionString) // an invalid number fails the comparison below
		keyPrefix = layout.QueuePrefix(partition)
	default:
		return AuxiliaryKey{}, false
	}
	return AuxiliaryKey{namespace, cache, suffix}, cache != "" && keyPrefix+suffix == redisKey
}
