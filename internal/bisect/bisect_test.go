package bisect

import (
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func newItems(count int) []int {
	items := make([]int, count)
	for i := range items {
		items[i] = i
	}
	return items
}

// runSearch searches the items 0 to count-1, checks that each is resolved correctly, once
// and in order, and returns the number of calls.
func runSearch(t *testing.T, count int, isFailing func(item int) bool) (callCount int) {
	t.Helper()
	items, resolved := newItems(count), []int{}
	unresolved := Run(items, func(group []int) Result {
		callCount++
		require.NotEmpty(t, group)
		if !slices.ContainsFunc(group, isFailing) {
			resolved = append(resolved, group...)
			return Succeeded
		}
		if len(group) == 1 {
			resolved = append(resolved, group[0])
		}
		return Failed
	})
	require.Empty(t, unresolved)
	require.Equal(t, items, resolved)
	return callCount
}

func TestRunResolvesEveryFailurePattern(t *testing.T) {
	for count := range 11 {
		for mask := range 1 << count {
			callCount := runSearch(t, count, func(item int) bool { return mask>>item&1 == 1 })
			assert.LessOrEqual(t, callCount, 2*count, "%d items, mask %b", count, mask)
		}
	}
}

func TestRunMakesTwoCallsAfterTransientFailure(t *testing.T) {
	for _, count := range []int{2, 3, 499, 500} {
		assert.Equal(t, 2, runSearch(t, count, func(int) bool { return false }), "%d items", count)
	}
}

func TestRunFindsOneFailingItemInLogarithmicCalls(t *testing.T) {
	const count = 500
	for failing := range count {
		callCount := runSearch(t, count, func(item int) bool { return item == failing })
		assert.LessOrEqual(t, callCount, 2*bits.Len(count), "item %d", failing)
	}
}

// The lower bounds are 8.1, 4.7 and 1 calls per failing item.
func TestRunAdaptsToFailureRate(t *testing.T) {
	const count = 10_000
	ranks := rand.New(rand.NewPCG(1, 2)).Perm(count)
	for failingCount, maxCallsPerItem := range map[int]float64{count / 100: 9.5, count / 10: 5.7, count: 1.01} {
		callCount := runSearch(t, count, func(item int) bool { return ranks[item] < failingCount })
		assert.Less(t, float64(callCount)/float64(failingCount), maxCallsPerItem, "%d failing items", failingCount)
	}
}

func TestRunReturnsUnresolvedItemsAfterAbort(t *testing.T) {
	var groups [][]int
	results := []Result{Succeeded, Failed, Failed, Failed, Aborted}
	unresolved := Run(newItems(8), func(group []int) Result {
		groups = append(groups, group)
		return results[len(groups)-1]
	})
	assert.Equal(t, [][]int{{0, 1, 2, 3}, {4, 5, 6, 7}, {4, 5}, {4}, {5, 6, 7}}, groups)
	assert.Equal(t, []int{5, 6, 7}, unresolved)
}

func TestRunResolvesItemsWhoseFailureDoesNotRecur(t *testing.T) {
	succeeded, callCount := []int{}, 0
	Run(newItems(100), func(group []int) Result {
		if callCount++; callCount <= 2 {
			return Failed
		}
		succeeded = append(succeeded, group...)
		return Succeeded
	})
	assert.Equal(t, newItems(100), succeeded)
}
