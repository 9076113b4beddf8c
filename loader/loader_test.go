package loader_test

import (
	"context"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/loader"
)

func TestFuncLoadsMultipleKeys(t *testing.T) {
	numbers := loader.Func(func(_ context.Context, text string) (int, error) { return strconv.Atoi(text) })
	assert.Equal(t, 1, numbers.MaxBatch())
	found, err := numbers.Load(t.Context(), []string{"1", "2"})
	require.NoError(t, err)
	assert.Equal(t, map[string]int{"1": 1, "2": 2}, found)
	_, err = numbers.Load(t.Context(), []string{"1", "x"})
	assert.ErrorIs(t, err, strconv.ErrSyntax)
}

func TestRowsDiscardsRowsOnError(t *testing.T) {
	var loadErr error
	numbers := loader.Rows(func(context.Context, []string) ([]int, error) { return []int{2, 1}, loadErr }, strconv.Itoa)
	found, err := numbers.Load(t.Context(), []string{"1", "2", "3"})
	require.NoError(t, err)
	assert.Equal(t, map[string]int{"1": 1, "2": 2}, found)

	loadErr = assert.AnError
	found, err = numbers.Load(t.Context(), []string{"1"})
	require.ErrorIs(t, err, loadErr)
	assert.Empty(t, found)
}

func TestNilFunctionsReturnNilLoaders(t *testing.T) {
	assert.Nil(t, loader.Batch[int, int](nil))
	assert.Nil(t, loader.Rows[string](nil, strconv.Itoa))
}
