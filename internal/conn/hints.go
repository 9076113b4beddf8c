package conn

import (
	"context"
	"time"

	"github.com/levee-cache/levee/internal/pubsub"
)

// A hint is an integer with a name and a TTL, which processes share through the default
// node's server state. Its name is a kind, followed by a cache's channel or key prefix.
const (
	// publishDeniedHint means that some process writes but cannot publish. While it
	// exists, every probe empties the cache's local tier.
	publishDeniedHint    = "silent:"
	publishDeniedHintTTL = 3 * probeInterval
	// valueSizeHint is the size of the cache's largest recent entry, for processes that have
	// not seen one. TestInvalidatingLargeValuesResourceBounds requires it.
	valueSizeHint    = "largest:"
	valueSizeHintTTL = time.Hour
)

var hintScript = luaDir.PerCacheScript("hint")

// PutHint stores a hint for ttl, and publishes message on the cache's waiters channel.
func (c *Conn) PutHint(ctx context.Context, name string, value int64, ttl time.Duration, message string) error {
	args := []any{name, value, ttl.Milliseconds(), message}
	return c.Run(ctx, Call{Script: hintScript, Keys: []string{c.state.defaultNode.stateKey}, Args: args}).Err
}

// Hints returns the hints from the last probe. The caller must not modify the map.
func (c *Conn) Hints() map[string]int64 {
	if hints := c.state.hints.Load(); hints != nil {
		return *hints
	}
	return nil
}

// OnHints registers fn, which receives [Conn.Hints] after each probe and must not block.
func (c *Conn) OnHints(fn func(hints map[string]int64)) { c.onHints.Store(&fn) }

// appendHints appends this process's hints to a probe's arguments.
func (s *clientState) appendHints(args []any) []any {
	for _, c := range s.listConns() {
		if c.publishDenied.Load() {
			args = append(args, publishDeniedHint+c.cfg.Channel, 1, publishDeniedHintTTL.Milliseconds())
			s.bus.WarnPublishDenied(c.cfg.Channel + pubsub.WaitersSuffix)
		}
		if size := c.unsharedValueSize.Swap(0); size > 0 {
			args = append(args, valueSizeHint+c.cfg.Channel, size, valueSizeHintTTL.Milliseconds())
		}
	}
	return args
}

// applyHints takes the alternating names and values that a probe returned.
func (s *clientState) applyHints(fields []any) {
	hints := map[string]int64{}
	for ; len(fields) >= 2; fields = fields[2:] {
		name, _ := fields[0].(string)
		hints[name] = asInt64(fields[1])
	}
	s.hints.Store(&hints)
	for _, c := range s.listConns() {
		c.applyValueSizeHint(hints)
		if hints[publishDeniedHint+c.cfg.Channel] > 0 {
			s.bus.ResetListeners(c.cfg.Channel)
		}
		if fn := c.onHints.Load(); fn != nil {
			(*fn)(hints)
		}
	}
}

func (c *Conn) applyValueSizeHint(hints map[string]int64) {
	storeMax(&c.valueSize, hints[valueSizeHint+c.cfg.Channel])
}
