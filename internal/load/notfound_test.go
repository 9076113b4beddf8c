package load

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/levee-cache/levee/internal/errs"
)

func TestNotFoundClassify(t *testing.T) {
	errOrder, errCustomer := errors.New("no order"), errors.New("no customer")
	orders, customers := NotFound{Err: errOrder}, NotFound{Err: errCustomer}
	byPredicate := NotFound{Is: func(err error) bool { return err.Error() == "no order" }}
	errNested := fmt.Errorf("the order's customer: %w", customers.NewError())
	for name, tc := range map[string]struct {
		notFound         NotFound
		err              error
		expectedNotFound bool
	}{
		"matches Err":                           {orders, fmt.Errorf("query: %w", errOrder), true},
		"matches Is":                            {byPredicate, errOrder, true},
		"ErrNotFound":                           {orders, errs.ErrNotFound, true},
		"unrelated error":                       {orders, errCustomer, false},
		"nested cache, outer cache has Err":     {orders, errNested, false},
		"nested cache, outer cache has Is":      {byPredicate, errNested, false},
		"nested cache without Err":              {orders, NotFound{}.NewError(), false},
		"nested cache with the same Err":        {customers, errNested, true},
		"nested cache, outer cache has neither": {NotFound{}, errNested, true},
	} {
		isNotFound, failure := tc.notFound.Classify(tc.err)
		assert.Equal(t, tc.expectedNotFound, isNotFound, name)
		assert.Equal(t, tc.expectedNotFound, failure == nil, name)
		assert.NotErrorIs(t, failure, errs.ErrNotFound, name)
	}
	_, failure := orders.Classify(errNested)
	assert.ErrorIs(t, failure, errCustomer)
}
