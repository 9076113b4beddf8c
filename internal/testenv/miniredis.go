package testenv

import (
	"github.com/alicebob/miniredis/v2"
)

// StartMiniredis runs an in-process Redis until the test ends. Its keys expire in real time,
// as well as by FastForward.
func StartMiniredis(t TB) *miniredis.Miniredis {
	t.Helper()
	m := miniredis.NewMiniRedis()
	m.ClockTTL(true)
	Must(t, "start miniredis", m.StartAddr(LoopbackAddr(ReservePort(t))))
	t.Cleanup(m.Close)
	return m
}
