package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"time"
)

const (
	historyRowCount = 200
	// Most operations use the hot rows, where races occur. The other rows are written so
	// rarely that the next invalidation does not mask a lost one.
	historyHotRowCount = 8
	// historyLag is the maximum staleness of a process with a local tier.
	historyLag = time.Second
)

// A historyModel is a versioned table that also tracks, for each row, the minimum
// version that a read may return.
type historyModel struct {
	rows [historyRowCount]historyRow
}

type historyRow struct {
	mu sync.Mutex
	// A deletion also increments version, so that a stale not-found result is detected.
	version, lastDeletion int

	returnedVersions  map[*historyProcess]int // per process, the last write that returned
	deliveredVersion  int                     // the last write that returned and reached Redis
	recentDeliveries  []historyDelivery       // deliveries within the last historyLag
	propagatedVersion int                     // the last delivery older than historyLag
}

type historyDelivery struct {
	version     int
	deliveredAt time.Time
}

// A historyWrite is one committed change.
type historyWrite struct{ id, version int }

func (model *historyModel) lockRow(id int) *historyRow {
	r := &model.rows[id]
	r.mu.Lock()
	return r
}

// historySecondaryKey returns the secondary key of r, which alternates between two
// values every three versions.
func historySecondaryKey(r row) int { return r.ID + r.Version/3%2*historyRowCount }

// sleepRandomly widens the race windows between concurrent operations.
func sleepRandomly() {
	switch n := rand.IntN(100); {
	case n < 2:
		time.Sleep(rand.N(10 * time.Millisecond))
	case n < 20:
		time.Sleep(rand.N(time.Millisecond))
	default:
		runtime.Gosched()
	}
}

func (model *historyModel) loadMany(_ context.Context, ids []int) (map[int]row, error) {
	found := map[int]row{}
	for _, id := range ids {
		r := model.lockRow(id)
		if r.version != r.lastDeletion {
			found[id] = row{ID: id, Version: r.version}
		}
		r.mu.Unlock()
	}
	sleepRandomly()
	if rand.IntN(30) == 0 {
		return nil, errDatabase
	}
	return found, nil
}

func (model *historyModel) loadOne(ctx context.Context, id int) (row, error) {
	found, err := model.loadMany(ctx, []int{id})
	if _, ok := found[id]; err == nil && !ok {
		err = errNoRow
	}
	return found[id], err
}

func (model *historyModel) loadBySecondaryKey(ctx context.Context, secondaryKey int) (row, error) {
	r, err := model.loadOne(ctx, secondaryKey%historyRowCount)
	if err == nil && historySecondaryKey(r) != secondaryKey {
		return row{}, errNoRow
	}
	return r, err
}

func (model *historyModel) commit(id int, deleted bool) historyWrite {
	sleepRandomly()
	defer sleepRandomly()
	r := model.lockRow(id)
	defer r.mu.Unlock()
	if r.version++; deleted {
		r.lastDeletion = r.version
	}
	return historyWrite{id, r.version}
}

// recordReturned raises the minimum version for the process writer to that of w.
func (model *historyModel) recordReturned(w historyWrite, writer *historyProcess) {
	r := model.lockRow(w.id)
	defer r.mu.Unlock()
	if r.returnedVersions == nil {
		r.returnedVersions = map[*historyProcess]int{}
	}
	r.returnedVersions[writer] = max(r.returnedVersions[writer], w.version)
}

// recordDelivered raises the minimum version for the other processes: immediately, or
// after historyLag if they have a local tier.
func (model *historyModel) recordDelivered(w historyWrite) {
	r := model.lockRow(w.id)
	defer r.mu.Unlock()
	r.deliveredVersion = max(r.deliveredVersion, w.version)
	r.recentDeliveries = append(r.recentDeliveries, historyDelivery{w.version, time.Now()})
}

// minVersion returns the minimum version of row id for a read that reader starts now.
func (model *historyModel) minVersion(id int, reader *historyProcess) int {
	r := model.lockRow(id)
	defer r.mu.Unlock()
	for len(r.recentDeliveries) > 0 && time.Since(r.recentDeliveries[0].deliveredAt) > historyLag {
		r.propagatedVersion, r.recentDeliveries = max(r.propagatedVersion, r.recentDeliveries[0].version), r.recentDeliveries[1:]
	}
	if reader.local {
		return max(r.returnedVersions[reader], r.propagatedVersion)
	}
	return max(r.returnedVersions[reader], r.deliveredVersion)
}

// validateRead returns an error if a read that began at minVersion cannot have this result.
func (model *historyModel) validateRead(id, minVersion int, actual row, found bool) error {
	r := model.lockRow(id)
	defer r.mu.Unlock()
	switch {
	case !found && r.lastDeletion < minVersion:
		return fmt.Errorf("row %d was not found, but its last deletion at version %d precedes the minimum version %d", id, r.lastDeletion, minVersion)
	case found && (actual.ID != id || actual.Version < minVersion || actual.Version > r.version):
		return fmt.Errorf("row %d was %+v, expected a version from %d to %d", id, actual, minVersion, r.version)
	}
	return nil
}

// validateLookup is validateRead for a read by secondary key.
func (model *historyModel) validateLookup(secondaryKey, minVersion int, actual row, found bool) error {
	id := secondaryKey % historyRowCount
	if found && historySecondaryKey(actual) != secondaryKey {
		return fmt.Errorf("lookup of secondary key %d returned %+v, which has a different secondary key", secondaryKey, actual)
	}
	if !found && model.hadOtherSecondaryKey(id, secondaryKey, minVersion) {
		return nil
	}
	return model.validateRead(id, minVersion, actual, found)
}

func (model *historyModel) hadOtherSecondaryKey(id, secondaryKey, minVersion int) bool {
	r := model.lockRow(id)
	defer r.mu.Unlock()
	for version := minVersion; version <= r.version; version++ {
		if historySecondaryKey(row{ID: id, Version: version}) != secondaryKey {
			return true
		}
	}
	return false
}
