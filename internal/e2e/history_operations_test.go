package e2e

import (
	"context"
	"errors"
	"math/rand/v2"

	"github.com/stretchr/testify/assert"

	"github.com/levee-cache/levee"
)

// pickRow returns a random row id, drawn from the hot rows with probability hotPercent.
func pickRow(random *rand.Rand, hotPercent int) int {
	if random.IntN(100) < hotPercent {
		return random.IntN(historyHotRowCount)
	}
	return random.IntN(historyRowCount)
}

func (h *historyRun) runOperation(p *historyProcess, random *rand.Rand) {
	defer h.totals.operations.Add(1)
	id := pickRow(random, 50)
	ctx, cache, key := h.resolveRow(p, id)
	minVersion := h.relaxMinVersion(h.model.minVersion(id, p))
	switch n := random.IntN(100); {
	case n < 5:
		h.write(p, random)
	case n < 10:
		h.getMany(p, id, pickRow(random, 50), pickRow(random, 50), pickRow(random, 0))
	case n < 22:
		actual, ok, err := cache.Peek(ctx, key)
		if ok || errors.Is(err, errNoRow) || err != nil && !h.Faulty {
			h.checkRead("Peek", id, minVersion, actual, err)
		}
	case n < 25:
		// A later read detects any stale value that Touch extends or restores.
		if _, err := cache.Touch(ctx, key); !h.Faulty {
			assert.NoError(h.t, err)
		}
	case n < 37:
		actual, err := cache.GetOrLoad(ctx, key, func(ctx context.Context) (row, error) { return h.model.loadOne(ctx, id) })
		h.checkRead("GetOrLoad", id, minVersion, actual, err)
	case n < 40:
		tx, end := levee.Begin(ctx)
		actual, err := cache.Get(levee.Cached(tx), key)
		h.checkRead("Cached", id, minVersion, actual, end(err))
	case n < 60 && h.Index:
		secondaryKey := id + random.IntN(2)*historyRowCount
		actual, err := cache.index.Get(ctx, secondaryKey)
		h.reportResult("Index.Get", err, func() error {
			return h.model.validateLookup(secondaryKey, h.relaxMinVersion(minVersion), actual, err == nil)
		})
	default:
		actual, err := cache.Get(ctx, key)
		h.checkRead("Get", id, minVersion, actual, err)
	}
}

// relaxMinVersion returns 0 while staleAllowed is set, and otherwise minVersion. It is
// applied both at the start and at the end of a read.
func (h *historyRun) relaxMinVersion(minVersion int) int {
	if h.staleAllowed.Load() {
		return 0
	}
	return minVersion
}

// getMany reads row first and, for each of others, a nearby row in the same cache and scope.
func (h *historyRun) getMany(p *historyProcess, first int, others ...int) {
	ids := []int{first}
	for _, other := range others {
		if id := other - other%h.rowsPerKey() + first%h.rowsPerKey(); id < historyRowCount {
			ids = append(ids, id)
		}
	}
	var keys, minVersions []int
	for _, id := range ids {
		keys, minVersions = append(keys, id/h.rowsPerKey()), append(minVersions, h.relaxMinVersion(h.model.minVersion(id, p)))
	}
	ctx, cache, _ := h.resolveRow(p, first)
	rows, err := cache.GetMany(ctx, keys)
	for i, id := range ids {
		switch actual, found := rows[keys[i]]; {
		case found:
			h.checkRead("GetMany", id, minVersions[i], actual, nil)
		case err == nil:
			h.checkRead("GetMany", id, minVersions[i], actual, errNoRow)
		default:
			h.checkRead("GetMany", id, minVersions[i], actual, err)
		}
	}
}

func (h *historyRun) checkRead(method string, id, minVersion int, actual row, err error) {
	h.reportResult(method, err, func() error { return h.model.validateRead(id, h.relaxMinVersion(minVersion), actual, err == nil) })
}

// reportResult fails the test if validate fails, or if err is neither errDatabase nor
// errNoRow. A Redis fault must not fail a read.
func (h *historyRun) reportResult(method string, err error, validate func() error) {
	if errors.Is(err, errDatabase) {
		return
	}
	if err == nil || errors.Is(err, errNoRow) {
		h.totals.reads.Add(1)
		if err = validate(); err != nil {
			h.totals.stale.Add(1)
		}
	}
	if err != nil && !h.t.Failed() {
		h.t.Errorf("%s with seed %d and %+v: %v", method, h.seed, h.historySetup, err)
	}
}

func (h *historyRun) write(p *historyProcess, random *rand.Rand) {
	if !h.writeLock.TryRLock() {
		return
	}
	defer h.writeLock.RUnlock()
	w, err := h.commitChange(p, random)
	h.totals.writes.Add(1)
	h.model.recordReturned(w, p)
	if h.Faulty && errors.Is(err, levee.ErrPending) {
		h.totals.pending.Add(1)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.pending = append(p.pending, w)
	} else if assert.NoError(h.t, err) {
		h.model.recordDelivered(w)
	}
}

// commitChange commits a change to one row, through a randomly selected write or
// invalidation method.
func (h *historyRun) commitChange(p *historyProcess, random *rand.Rand) (w historyWrite, err error) {
	id := pickRow(random, 90)
	ctx, cache, key := h.resolveRow(p, id)
	ctx = context.WithValue(ctx, historyCommitKey{}, &w)
	commit := func() { w = h.model.commit(id, random.IntN(5) == 0) }
	invalidate := func(ctx context.Context) error { return cache.Invalidate(ctx, key) }
	if h.Tags && random.IntN(2) == 0 {
		invalidate = func(ctx context.Context) error { return cache.InvalidateTags(ctx, historyTag(key)) }
	}
	switch n := random.IntN(2000); {
	case n == 0:
		commit()
		err = cache.Clear(ctx)
	case n < 400:
		commit()
		err = invalidate(ctx)
	case n < 600:
		err = levee.Tx(ctx, func(ctx context.Context) error {
			defer commit()
			return invalidate(ctx)
		})
	case n < 800:
		tx, end := levee.Begin(ctx)
		err = invalidate(tx)
		commit()
		actual, readErr := cache.Get(levee.Cached(tx), key)
		h.checkRead("Cached after a change", id, w.version, actual, readErr)
		err = end(err)
	case n < 1000:
		err = cache.Destroy(ctx, key)
	case n < 1200:
		_, err = cache.Create(ctx, func(context.Context) (int, row, error) {
			w = h.model.commit(id, false)
			return key, row{ID: id, Version: w.version}, nil
		})
	default:
		_, err = cache.Save(ctx, key, row{})
	}
	return w, err
}
