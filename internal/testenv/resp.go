package testenv

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
)

var errNotRESP = errors.New("testenv: the stream is not RESP")

const (
	maxLength = 512 << 20 // of a string or an aggregate, as in Redis
	readSize  = 64 << 10
)

// Command is a command's name and arguments, as a client sent them.
type Command []string

// Is reports whether the command has one of the names, in any case.
func (c Command) Is(names ...string) bool {
	return len(c) > 0 && slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, c[0]) })
}

// Contains reports whether text occurs in the command's name or in an argument.
func (c Command) Contains(text string) bool {
	return slices.ContainsFunc(c, func(arg string) bool { return strings.Contains(arg, text) })
}

// frame is one complete RESP2 or RESP3 value.
type frame []byte

// parseStrings returns the strings that an aggregate starts with, up to limit.
func (f frame) parseStrings(limit int) Command {
	var out Command
	_, rest, _ := bytes.Cut(f, []byte("\n"))
	for len(out) < limit && len(rest) > 0 && rest[0] == '$' {
		size, _, err := measureElement(rest)
		if err != nil || size == 0 {
			break
		}
		_, body, _ := bytes.Cut(rest[:size], []byte("\n"))
		out, rest = append(out, string(body[:max(len(body)-2, 0)])), rest[size:]
	}
	return out
}

func (f frame) parseCommand() Command { return f.parseStrings(maxLength) }

// measureElement returns the size of the first element of b, excluding nested elements, and
// the count of those. size is 0 if the element is incomplete.
func measureElement(b []byte) (size, nestedCount int, err error) {
	size = bytes.IndexByte(b, '\n') + 1
	switch {
	case size == 0:
		return 0, 0, nil
	case size < 3:
		return 0, 0, errNotRESP
	case strings.IndexByte("+-:_,#(", b[0]) >= 0:
		return size, 0, nil
	}
	n, err := strconv.Atoi(string(b[1 : size-2]))
	if err != nil || n < -1 || n > maxLength {
		return 0, 0, errNotRESP
	}
	if n == -1 { // RESP2's null
		return size, 0, nil
	}
	switch b[0] {
	case '$', '=', '!':
		if size += n + 2; size > len(b) {
			return 0, 0, nil
		}
		return size, 0, nil
	case '*', '~', '>':
		return size, n, nil
	case '%':
		return size, 2 * n, nil
	case '|': // attributes, then the value that they describe
		return size, 2*n + 1, nil
	}
	return 0, 0, errNotRESP
}

// framer splits a stream into frames.
type framer struct {
	src               io.Reader
	buf               []byte // starts at the incomplete frame
	scannedBytes      int    // bytes of that frame already measured
	remainingElements int    // elements needed to complete it
	frames            []frame
}

// read waits for a frame, and returns all that are complete. The frames are never
// overwritten, but the slice that lists them is reused.
func (f *framer) read() ([]frame, error) {
	f.frames = f.frames[:0]
	for len(f.frames) == 0 {
		if len(f.buf) == cap(f.buf) {
			f.buf = slices.Grow(f.buf, max(readSize, len(f.buf)))
		}
		n, err := f.src.Read(f.buf[len(f.buf):cap(f.buf)])
		if n == 0 && err != nil {
			return nil, err
		}
		f.buf = f.buf[:len(f.buf)+n]
		if err := f.scan(); err != nil {
			return nil, err
		}
	}
	return f.frames, nil
}

func (f *framer) scan() error {
	for {
		size, nestedCount, err := measureElement(f.buf[f.scannedBytes:])
		if size == 0 {
			return err
		}
		f.scannedBytes += size
		if f.remainingElements = max(f.remainingElements-1, 0) + nestedCount; f.remainingElements == 0 {
			f.frames = append(f.frames, f.buf[:f.scannedBytes:f.scannedBytes])
			f.buf, f.scannedBytes = f.buf[f.scannedBytes:], 0
		}
	}
}
