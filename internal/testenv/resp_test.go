package testenv

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

var sampleFrames = []string{
	"+OK\r\n", "-ERR no\r\n", ":1\r\n", "$-1\r\n", "*-1\r\n", "*0\r\n", "$0\r\n\r\n", "$4\r\n\r\n*1\r\n",
	"_\r\n", ",1.5\r\n", "#t\r\n", "(12\r\n", "=5\r\ntxt:a\r\n", "!2\r\nno\r\n", "~1\r\n:1\r\n",
	"*2\r\n*1\r\n:1\r\n%1\r\n+k\r\n*0\r\n", "|1\r\n+ttl\r\n:3\r\n+value\r\n", ">2\r\n$1\r\na\r\n_\r\n",
}

func splitFrames(src io.Reader) (all []string) {
	in := framer{src: src}
	for frames, err := in.read(); err == nil; frames, err = in.read() {
		for _, f := range frames {
			all = append(all, string(f))
		}
	}
	return all
}

func TestFramerSplitsEveryType(t *testing.T) {
	expected := append([]string{"$200000\r\n" + strings.Repeat("x", 200000) + "\r\n"}, sampleFrames...)
	stream := strings.Join(expected, "")
	require.Equal(t, expected, splitFrames(strings.NewReader(stream)))
	require.Equal(t, expected, splitFrames(iotest.OneByteReader(strings.NewReader(stream))))
}

// However a stream is fragmented, its concatenated frames are a prefix of it.
func FuzzFramer(f *testing.F) {
	for _, sample := range sampleFrames {
		f.Add(sample + sample)
	}
	f.Fuzz(func(t *testing.T, stream string) {
		frames := splitFrames(iotest.OneByteReader(strings.NewReader(stream)))
		require.True(t, strings.HasPrefix(stream, strings.Join(frames, "")))
		for _, encoded := range frames {
			require.Equal(t, []string{encoded}, splitFrames(strings.NewReader(encoded)))
			for _, arg := range frame(encoded).parseCommand() {
				require.Contains(t, encoded, arg)
			}
		}
	})
}
