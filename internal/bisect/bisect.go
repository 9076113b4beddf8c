// Package bisect finds the items that make a batch operation fail, and applies the
// operation to all the others.
package bisect

// A Result is the result of applying the operation to one group of items.
type Result int

const (
	// Succeeded resolves every item of the group.
	Succeeded Result = iota
	// Failed resolves a group of one item as failing. A larger group is split.
	Failed
	// Aborted ends the search, as when the failure does not depend on the items.
	Aborted
)

// Run calls try with non-empty subslices of items, which have failed as one batch, until
// each item has succeeded in a group or failed alone. It resolves the items in order, and
// returns those that are unresolved after Aborted.
//
// A transient failure of the batch costs two calls, and each failing item about
// log2(len(items)), or fewer if they are common.
func Run[T any](items []T, try func(group []T) Result) (unresolved []T) {
	var (
		start       int // items[:start] are resolved
		failingEnd  int // if above start, items[start:failingEnd] contain a failing item
		failedCount int
		groupSize   = (len(items) + 1) / 2
	)
	for start < len(items) {
		end := min(start+groupSize, len(items))
		if start < failingEnd {
			end = start + max((failingEnd-start)/2, 1)
		}
		switch result := try(items[start:end]); {
		case result == Aborted:
			return items[start:]
		case result == Succeeded:
			start, groupSize = end, min(2*groupSize, len(items))
		case end-start > 1:
			failingEnd = end
		default:
			start, failingEnd = end, 0
			failedCount++
			// The mean distance between failing items. Trying all remaining items instead
			// makes BenchmarkWriteBehindWithFailingRows/bad-500-of-5000 take 60% more calls.
			groupSize = start / failedCount
		}
	}
	return nil
}
