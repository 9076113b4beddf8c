package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/levee-cache/levee"
)

var errNotFound = errors.New("no such record")

// A source is the database behind a cache.
type source[V any] interface {
	Load(ctx context.Context, i int) (V, error)
	LoadMany(ctx context.Context, indexes []int, found func(i int, value V)) error
	Save(ctx context.Context, i int, value V) (V, error)
	SaveMany(ctx context.Context, changes []levee.Change[int, V]) error
}

// A memorySource responds after delay, which may be zero. Indexes past the end of
// values are not found, and saves are only counted.
type memorySource[V any] struct {
	values       []V
	delay        time.Duration
	loads, saves atomic.Int64 // of records
}

func (m *memorySource[V]) Load(_ context.Context, i int) (value V, err error) {
	m.loads.Add(1)
	time.Sleep(m.delay)
	if i >= len(m.values) {
		return value, errNotFound
	}
	return m.values[i], nil
}

func (m *memorySource[V]) LoadMany(_ context.Context, indexes []int, found func(int, V)) error {
	m.loads.Add(int64(len(indexes)))
	time.Sleep(m.delay)
	for _, i := range indexes {
		if i < len(m.values) {
			found(i, m.values[i])
		}
	}
	return nil
}

func (m *memorySource[V]) Save(_ context.Context, _ int, value V) (V, error) {
	m.saves.Add(1)
	return value, nil
}

func (m *memorySource[V]) SaveMany(_ context.Context, changes []levee.Change[int, V]) error {
	m.saves.Add(int64(len(changes)))
	return nil
}

// makeSlice returns fn(0) to fn(n-1).
func makeSlice[T any](n int, fn func(int) T) []T {
	items := make([]T, n)
	for i := range items {
		items[i] = fn(i)
	}
	return items
}

// selectItems returns the items at indexes.
func selectItems[T any](items []T, indexes []int) []T {
	return makeSlice(len(indexes), func(n int) T { return items[indexes[n]] })
}
