package bloom

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/lua"
	"github.com/levee-cache/levee/internal/wait"
)

// The maximum number of bytes that one script call processes.
const (
	growChunkSize  = 1 << 20
	mergeChunkSize = 128 << 10
)

var (
	errBuildInProgress  = errors.New("another process is building the filter")
	errCapacityExceeded = errors.New("key count exceeds capacity")
	errBuildLeaseLost   = errors.New("the staging bitmap was evicted or cleared, or its lease expired")
)

// A build is one attempt to build a bitmap and make it live.
type build struct {
	*Filter
	queuedKeys  KeyScanner // nil without write-behind
	capacity    int64
	scanTimeout time.Duration
	replacedID  string // of the live build, or ""
	isFirst     bool   // this process has never observed a live bitmap

	id       string
	bitmap   bitmap
	keyCount int64 // from the scans that have finished
}

func (b *build) run() error {
	params := computeParameters(b.capacity, b.cfg.Rate)
	reply := b.runScript(b.cfg.LifecycleCtx, acquireScript, rand.Text()[:8], b.replacedID, params.hashCount, params.size, b.isFirst)
	b.id, _ = reply.Value.(string)
	if b.id == "" {
		return cmp.Or(reply.Err, errBuildInProgress)
	}
	b.bitmap = newBitmap(params)
	ctx, cancel := context.WithCancelCause(b.cfg.LifecycleCtx)
	defer cancel(nil)
	go b.renewLease(ctx, cancel)

	for _, runStage := range []func(context.Context) error{b.growStaging, b.addLoggedKeys, b.addScannedKeys, b.mergeIntoStaging} {
		if err := runStage(ctx); err != nil {
			b.runScript(b.cfg.LifecycleCtx, releaseScript, b.id) // if this fails, the lease expires
			return cmp.Or(context.Cause(ctx), err)
		}
	}
	// A renewal that follows the swap finds no staging bitmap, and cancels ctx.
	return b.runUnderLease(b.cfg.LifecycleCtx, swapScript, b.keyCount).Err
}

// runUnderLease runs a script that returns nil if this build no longer owns the staging bitmap.
func (b *build) runUnderLease(ctx context.Context, script *lua.Script, args ...any) conn.Reply {
	reply := b.runScript(ctx, script, append([]any{b.id}, args...)...)
	if reply.Err == nil && reply.Value == nil {
		reply.Err = errBuildLeaseLost
	}
	return reply
}

func (b *build) renewLease(ctx context.Context, cancel context.CancelCauseFunc) {
	for wait.Sleep(ctx, entry.RenewInterval) == nil {
		if err := b.runUnderLease(ctx, renewScript).Err; errors.Is(err, errBuildLeaseLost) {
			cancel(err)
		}
	}
}

// growStaging extends the staging bitmap to its full size, after which Add updates it.
func (b *build) growStaging(ctx context.Context) (err error) {
	for size := 0; size < len(b.bitmap.bytes) && err == nil; size += growChunkSize {
		err = b.runUnderLease(ctx, growScript, min(size+growChunkSize, len(b.bitmap.bytes))).Err
	}
	return err
}

// addLoggedKeys adds the keys that were logged within the last entry.LeaseTTL, whose writes
// may be in progress. If the log does not cover that period, it waits until the unlogged
// writes have either ended or added their keys again.
func (b *build) addLoggedKeys(ctx context.Context) error {
	// The time is read before the log, so that the period is at least entry.LeaseTTL.
	since := b.cfg.Conn.Skew(b.keys[0]).Now() - entry.LeaseTTL.Milliseconds()
	reply := b.runUnderLease(ctx, readLogScript)
	if reply.Err != nil {
		return reply.Err
	}
	hashes, completeFrom := parseLog(reply.Value.(string), since, reply.Skew.Now())
	for _, hash := range hashes {
		b.bitmap.add(hash)
	}
	return wait.Sleep(ctx, time.Duration(min(completeFrom-since, entry.LeaseTTL.Milliseconds()))*time.Millisecond)
}

// mergeIntoStaging ORs b.bitmap into the staging bitmap, which keeps the bits that Add has set.
func (b *build) mergeIntoStaging(ctx context.Context) (err error) {
	bytes := b.bitmap.bytes
	for offset := 0; offset < len(bytes) && err == nil; offset += mergeChunkSize {
		err = b.runUnderLease(ctx, mergeScript, offset, bytes[offset:min(offset+mergeChunkSize, len(bytes))]).Err
	}
	return err
}
