package writebehind

import (
	"context"
	"iter"
	"slices"

	"github.com/levee-cache/levee/internal/wait"
)

// failedPageSize is how many bodies Failed holds in memory at a time.
const failedPageSize = 16

// Failed yields the changes in the failed list, ordered by ID.
func (q *Queue) Failed(ctx context.Context) iter.Seq2[Change, error] {
	return func(yield func(Change, error) bool) {
		var ids []string
		for id, err := range q.scanIDs(ctx, failedBase, writtenBase) {
			if err != nil {
				yield(Change{}, err)
				return
			}
			ids = append(ids, id)
		}
		slices.Sort(ids)
		for page := range slices.Chunk(slices.Compact(ids), failedPageSize) {
			changes, lookupErrs := make([]Change, len(page)), make([]error, len(page))
			q.Find(ctx, page, func(i int, change Change, err error) { changes[i], lookupErrs[i] = change, err })
			for i, change := range changes {
				if lookupErrs[i] != nil {
					yield(Change{}, lookupErrs[i])
					return
				}
				// A change with no Failure has been written or superseded since the scan.
				if change.Failure != "" && !yield(change, nil) {
					return
				}
			}
		}
	}
}

// resolveFailed applies action, "retry" or "discard", to a failed change. It waits while a
// flusher may be retrying the change.
func (q *Queue) resolveFailed(ctx context.Context, id string, version int64, action string) error {
	p := &q.partitions[partitionIndex(id)]
	for {
		busyReply, err := q.runScript(ctx, resolveScript, []string{p.indexKey, p.dataKey, p.leaseKey}, id, version, action)
		if err != nil {
			return err
		}
		if busyReply == nil {
			_, _ = q.readStatuses(ctx) // updates Stats
			return nil
		}
		if err := wait.Sleep(ctx, contendedPollInterval); err != nil {
			return err
		}
	}
}
