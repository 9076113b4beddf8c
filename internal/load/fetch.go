package load

import (
	"context"
	"errors"
	"slices"

	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/errs"
)

// ErrNotCached is the error for a miss that has no loader.
var ErrNotCached = errors.New("levee: the key is not cached and Config.Read is nil: set it, or use GetOrLoad or Peek")

// fetch makes one call to loadFunc, or to the cache's loader if that is nil, and updates
// the counters. c is nil under Tx or Bypass. It returns the items whose outcome is
// ambiguous unless they are loaded individually.
func (l *Loader) fetch(ctx context.Context, c *call, loadFunc Func, items []*guard.Item) (ambiguous []*guard.Item, err error) {
	for _, item := range items {
		if err := l.cfg.Records.checkKey(item.Key); err != nil {
			return nil, err
		}
	}
	defer errs.Recover(&err) // for the observer
	var endObservation func(error)
	if l.cfg.Observe != nil {
		isRefresh, callers := c.getCallerInfo()
		ctx, endObservation = l.cfg.Observe(ctx, len(items), isRefresh, callers)
	}
	counters := l.cfg.Counters
	counters.Loads.Add(1)
	counters.LoadedKeys.Add(uint64(len(items)))
	start := clock.Now()
	err = errs.ErrGoexit // unless the loader returns or panics
	defer func() {
		counters.LoadNanos.Add(uint64(clock.Now() - start))
		failure := err
		if errors.Is(err, ErrRetry) {
			failure = nil
		}
		if failure != nil {
			counters.LoadErrors.Add(1)
		}
		if endObservation != nil {
			endObservation(failure)
		}
	}()
	defer errs.Recover(&err)

	if loadFunc != nil {
		value, err := loadFunc(ctx)
		return nil, l.applySingleResult(items, value, err)
	}
	if len(items) == 1 {
		if value, ok, err := l.cfg.Records.loadOne(ctx, items[0].Key); ok {
			return nil, l.applySingleResult(items, value, err)
		}
	}
	return l.fetchMany(ctx, items)
}

func (l *Loader) applySingleResult(items []*guard.Item, value any, err error) error {
	absent, err := l.cfg.NotFound.Classify(err)
	if err != nil {
		return err
	}
	for _, item := range items {
		if absent {
			setAbsent(item)
		} else {
			setValue(item, value)
		}
	}
	return nil
}

func (l *Loader) fetchMany(ctx context.Context, items []*guard.Item) (ambiguous []*guard.Item, err error) {
	byKeyString, err := l.cfg.Records.loadMany(ctx, items)
	absent, err := l.cfg.NotFound.Classify(err)
	switch {
	case absent && len(items) > 1: // a not-found error from a batch does not identify the key
		return items, nil
	case absent:
		setAbsent(items[0])
	case byKeyString != nil:
		return l.matchKeyVariants(items, byKeyString), nil
	}
	return nil, err
}

func setValue(item *guard.Item, value any) { item.Value, item.Absent, item.Err = value, false, nil }

func setAbsent(item *guard.Item) { item.Value, item.Absent, item.Err = nil, true, nil }

// FailItems sets the Err of each item, unless err is nil.
func FailItems(items []*guard.Item, err error) {
	if err == nil {
		return
	}
	for _, item := range items {
		item.Err = err
	}
}

// getCallerInfo reports whether no caller waits for c, and returns the context of each of its reads.
func (c *call) getCallerInfo() (isRefresh bool, callers []context.Context) {
	if c == nil {
		return false, nil
	}
	isRefresh = true
	var previous *Read
	for i := range c.loads {
		if read := c.loads[i].flight.read; read != previous {
			isRefresh, callers, previous = isRefresh && read.isBackground(), append(callers, read.callerCtx), read
		}
	}
	return isRefresh, callers
}

// LoadDirect loads items in the caller's goroutine, with ctx and without the guards.
// Batches run sequentially, because ctx may carry a transaction.
func (l *Loader) LoadDirect(ctx context.Context, loadFunc Func, items []*guard.Item) {
	if l.cfg.ReadQueue != nil {
		items = l.cfg.ReadQueue(ctx, items)
	}
	for batch := range slices.Chunk(items, l.maxBatch) {
		ambiguous, err := l.fetch(ctx, nil, loadFunc, batch)
		FailItems(batch, err)
		for single := range slices.Chunk(ambiguous, 1) {
			_, err := l.fetch(ctx, nil, loadFunc, single)
			FailItems(single, err)
		}
	}
}
