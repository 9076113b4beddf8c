package keyspace

import (
	"fmt"
	"slices"
	"strings"

	"github.com/levee-cache/levee/internal/errs"
)

// EncodeTags returns users' tags in their stored form, sorted and deduplicated. If any
// exceeds MaxKeySize, it returns the others and an error.
func EncodeTags(scope string, tags []string) (encoded []string, err error) {
	prefix := formatTagScope(scope) + "t:"
	for _, tag := range tags {
		if len(tag) > MaxKeySize {
			err = fmt.Errorf("%w: a tag has %d bytes and the limit is %d; hash it", errs.ErrInvalidKey, len(tag), MaxKeySize)
			continue
		}
		encoded = append(encoded, prefix+tag)
	}
	slices.Sort(encoded)
	return slices.Compact(encoded), err
}

// DecodeTags is the inverse of [EncodeTags]. It omits the [NegativeEntryTag].
func DecodeTags(encoded []string) (tags []string) {
	for _, tag := range encoded {
		if strings.HasPrefix(tag, "@") {
			_, tag, _ = strings.Cut(tag, ":")
		}
		if tag, isUserTag := strings.CutPrefix(tag, "t:"); isUserTag {
			tags = append(tags, tag)
		}
	}
	return tags
}

// NegativeEntryTag returns the encoded tag of every negative entry in scope. It is
// invalidated together with any other tag, because a nonexistent record has no value
// from which to compute its tags.
func NegativeEntryTag(scope string) string { return formatTagScope(scope) + "a" }

func formatTagScope(scope string) string {
	if scope == "" {
		return ""
	}
	return "@" + escapeScope(scope) + ":"
}

// TagKeys returns the Redis keys of encoded tags.
func (l *Layout) TagKeys(encoded []string) (keys []string) {
	for _, tag := range encoded {
		keys = append(keys, l.tagPrefix+tag)
	}
	return keys
}

// IsTagKey reports whether redisKey belongs to a tag rather than to an entry.
func (l *Layout) IsTagKey(redisKey string) bool { return strings.HasPrefix(redisKey, l.tagPrefix) }

// DoubleDeleteKey returns the key that holds the double-delete deadline of tagKey.
func (l *Layout) DoubleDeleteKey(tagKey string) string {
	return l.tagPrefix + "r:" + tagKey[len(l.tagPrefix):]
}
