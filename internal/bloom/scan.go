package bloom

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/levee-cache/levee/internal/errs"
	"github.com/levee-cache/levee/internal/policy"
	"github.com/levee-cache/levee/internal/wait"
)

var errScanTimeout = errors.New("key iterator timed out")

// addScannedKeys adds every key that exists. To miss none, it proceeds in the order in which
// a record propagates: the write-behind queue, the database, and its replicas.
func (b *build) addScannedKeys(ctx context.Context) error {
	if b.queuedKeys != nil {
		if err := b.runScan(ctx, b.queuedKeys); err != nil {
			return fmt.Errorf("the write-behind queue: %w", err)
		}
	}
	if err := wait.Sleep(ctx, b.cfg.ReplicaLag); err != nil {
		return err
	}
	if err := b.runScan(ctx, b.cfg.Keys); err != nil {
		return fmt.Errorf("BloomConfig.Keys: %w", err)
	}
	if b.keyCount > b.capacity && b.capacity < policy.MaxBloomCapacity(b.cfg.Rate) {
		return errCapacityExceeded
	}
	return nil
}

// runScan adds keys in a separate goroutine, because the iterator can hang, panic or call
// runtime.Goexit. After an error, that goroutine may still be writing to b.bitmap.
func (b *build) runScan(ctx context.Context, scanKeys KeyScanner) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var yieldedCount atomic.Int64
	var addedCount int64
	done := errs.Go(func() (err error) {
		addedCount, err = b.addKeys(ctx, scanKeys(ctx), &yieldedCount)
		return err
	})
	for previousCount := int64(0); ; {
		select {
		case err := <-done:
			b.keyCount += addedCount
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(b.scanTimeout):
			if yieldedCount.Load() == previousCount {
				return fmt.Errorf("%w after %v", errScanTimeout, b.scanTimeout)
			}
			previousCount = yieldedCount.Load()
		}
	}
}

func (b *build) addKeys(ctx context.Context, keys iter.Seq2[string, error], yieldedCount *atomic.Int64) (addedCount int64, _ error) {
	for key, err := range keys {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return addedCount, err
		}
		yieldedCount.Add(1)
		if key != "" {
			b.bitmap.add(hashKey(key))
			addedCount++
		}
	}
	return addedCount, ctx.Err() // a canceled iterator may stop without yielding an error
}
