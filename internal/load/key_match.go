package load

import (
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/levee-cache/levee/guard"
)

// matchKeyVariants finds records for the absent items of a batch, where the database's
// collation matched a variant of the requested key. It returns the items that are
// ambiguous unless they are loaded individually.
func (l *Loader) matchKeyVariants(items []*guard.Item, byKeyString map[string]any) (ambiguous []*guard.Item) {
	requested, requestedNormalized := make(map[string]bool, len(items)), make(map[string]bool, len(items))
	for _, item := range items {
		keyString := l.cfg.Records.formatKey(item.Key)
		requested[keyString], requestedNormalized[normalizeKey(keyString)] = true, true
	}
	byNormalized := make(map[string]string, len(byKeyString))
	var unrequested []string
	for keyString := range byKeyString {
		byNormalized[normalizeKey(keyString)] = keyString
		if !requested[keyString] {
			unrequested = append(unrequested, keyString)
		}
	}
	// If the loader returns unrelated keys, an extra row is not evidence of a case-insensitive match.
	returnsExtraRows := slices.ContainsFunc(unrequested, func(keyString string) bool { return !requestedNormalized[normalizeKey(keyString)] })
	for _, item := range items {
		if !item.Absent {
			continue
		}
		keyString := l.cfg.Records.formatKey(item.Key)
		if record, found := byKeyString[keyString]; found {
			setValue(item, record)
			continue
		}
		normalized := normalizeKey(keyString)
		isAccentVariant := func(variant string) bool { return equalIgnoringAccents(normalized, normalizeKey(variant)) }
		variant, hasVariant := byNormalized[normalized]
		switch {
		case len(items) == 1:
			if len(unrequested) == 1 && isAccentVariant(unrequested[0]) {
				l.setUncachedValue(item, byKeyString[unrequested[0]])
			}
		case hasVariant && !requested[variant] && !returnsExtraRows: // a collation that distinguishes the two would not have returned it
			l.setUncachedValue(item, byKeyString[variant])
		case hasVariant || slices.ContainsFunc(unrequested, isAccentVariant):
			ambiguous = append(ambiguous, item)
		}
	}
	return ambiguous
}

// setUncachedValue sets a value that must not be cached, because writes to its real key would
// not invalidate it.
func (l *Loader) setUncachedValue(item *guard.Item, record any) {
	setValue(item, record)
	item.TTL = -1
	l.warnKeyMismatch()
}

// NewKeyMismatchWarning returns a function that logs, once, that the key function in field is missing.
func NewKeyMismatchWarning(logger *slog.Logger, field string) func() {
	return sync.OnceFunc(func() {
		logger.Warn("levee: loader returned a key that differs from the requested key, so the record is not cached; " +
			"set " + field + " to a function that normalizes keys, such as strings.ToLower")
	})
}

func containsString(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return containsString(t.Elem())
	case reflect.Struct:
		for f := range t.Fields() {
			if containsString(f.Type) {
				return true
			}
		}
	default:
	}
	return t.Kind() == reflect.String
}

// normalizeKey removes the differences that collations commonly ignore: case, padding, and the
// punctuation of a UUID.
func normalizeKey(keyString string) string {
	parts := strings.Split(strings.ToLower(strings.ToUpper(keyString)), ":")
	for i, part := range parts {
		part = strings.TrimSpace(part)
		if digits := strings.Trim(strings.ReplaceAll(part, "-", ""), "{}"); len(digits) == 32 && strings.Trim(digits, "0123456789abcdef") == "" {
			part = digits
		}
		parts[i] = part
	}
	return strings.Join(parts, ":")
}

// equalIgnoringAccents reports whether a and b differ only where one has a non-ASCII Latin letter.
func equalIgnoringAccents(a, b string) bool {
	as, bs := []rune(a), []rune(b)
	if len(as) != len(bs) {
		return false
	}
	for i := range as {
		latin := unicode.Is(unicode.Latin, as[i]) && unicode.Is(unicode.Latin, bs[i])
		if as[i] != bs[i] && (!latin || max(as[i], bs[i]) < utf8.RuneSelf) {
			return false
		}
	}
	return true
}
