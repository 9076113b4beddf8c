package main

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/levee-cache/levee/internal/codec"
	"github.com/levee-cache/levee/internal/entry"
)

// quoteIfUnsafe quotes text if it is ambiguous or could contain terminal control sequences.
func quoteIfUnsafe(text string) string {
	isPrintable := utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) })
	if isPrintable && text != "" && text[0] != '"' && text == strings.TrimSpace(text) {
		return text
	}
	return strconv.Quote(text)
}

func millisToTime(millis int64) time.Time {
	if millis == 0 || millis == entry.NoDeadline {
		return time.Time{}
	}
	return time.UnixMilli(millis).UTC()
}

// formatRelativeTime formats t with its offset from now.
func formatRelativeTime(t, now time.Time) string {
	switch {
	case t.IsZero():
		return "never"
	case t.After(now):
		return fmt.Sprintf("%s (in %v)", t.Format(time.RFC3339), roundDuration(t.Sub(now)))
	}
	return fmt.Sprintf("%s (%v ago)", t.Format(time.RFC3339), roundDuration(now.Sub(t)))
}

func roundDuration(d time.Duration) time.Duration {
	if d < 10*time.Second {
		return d.Round(time.Millisecond)
	}
	return d.Round(time.Second)
}

// writeTime writes nothing for the zero time.
func writeTime(w io.Writer, label string, t, now time.Time) {
	if !t.IsZero() {
		fmt.Fprintf(w, "%s\t%s\n", label, formatRelativeTime(t, now))
	}
}

// A storedValue holds the bytes that a codec produced. At most one field is set, and none
// without --values.
type storedValue struct {
	Text   *string `json:"value,omitempty"`
	Binary []byte  `json:"value_base64,omitempty"`
}

func (o *options) extractValue(payload string) storedValue {
	data, _ := codec.Split(payload)
	if !o.values || data == "" {
		return storedValue{}
	}
	data = data[1:] // the first byte identifies the format
	if !utf8.ValidString(data) || strings.ContainsFunc(data, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }) {
		return storedValue{Binary: []byte(data)}
	}
	return storedValue{Text: &data}
}

func (v storedValue) writeValue(w io.Writer, indent string) {
	switch {
	case v.Text != nil:
		fmt.Fprintf(w, "%svalue\t%s\n", indent, quoteIfUnsafe(*v.Text))
	case v.Binary != nil:
		fmt.Fprintf(w, "%svalue\t%q\n", indent, v.Binary)
	}
}
