package main

import (
	"io"
	"regexp"
	"strings"
	"sync"
)

const redacted = "xxxxx"

// Both patterns are greedy, because a password that is not percent-encoded may contain
// any character.
var (
	userInfoPattern      = regexp.MustCompile(`(?s)://.*@`)
	queryPasswordPattern = regexp.MustCompile(`(?i)([?&]password=)\S*`)
)

// A redactor removes passwords from messages, which may quote a misplaced argument
// or a server's echo of a command. It is safe for concurrent use.
type redactor struct {
	mu        sync.Mutex
	w         io.Writer
	passwords []string
}

func (r *redactor) addPassword(password string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if password != "" {
		r.passwords = append(r.passwords, password)
	}
}

// Write must be called with one complete message.
func (r *redactor) Write(message []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	text := userInfoPattern.ReplaceAllString(string(message), "://"+redacted+"@")
	text = queryPasswordPattern.ReplaceAllString(text, "${1}"+redacted)
	// Redis echoes the start of an unknown command, which may be AUTH, truncated at any offset.
	if before, _, found := strings.Cut(text, ", with args beginning with"); found {
		text = before + "\n"
	}
	for _, password := range r.passwords {
		text = strings.ReplaceAll(text, password, redacted)
	}
	_, err := io.WriteString(r.w, text)
	return len(message), err
}
