package main

import (
	"context"
	"errors"
	"fmt"
)

// A memoryFixture is one instance of an implementation, backed by a memorySource.
type memoryFixture[V any] struct {
	*benchmarkRun
	*client[V]
	valueType[V]
	source *memorySource[V]
}

// newMemoryWorkload returns a workload that calls prepare with each implementation's
// memoryFixture.
func newMemoryWorkload[K comparable, V any](kt keyType[K], vt valueType[V], prepare func(*memoryFixture[V]) iteration) workload {
	return func(run *benchmarkRun) func(implementation) iteration {
		values := makeSlice(run.recordCount(), vt.value)
		return func(impl implementation) iteration {
			src := &memorySource[V]{values: values}
			return prepare(&memoryFixture[V]{run, newFixture(run, impl, kt, vt, src).openClient(), vt, src})
		}
	}
}

// expectCounts runs fn, and fails the case unless the numbers of records loaded and
// saved equal loads and saves.
func (f *memoryFixture[V]) expectCounts(label string, loads, saves int, fn func()) {
	if actualLoads, actualSaves := f.countSourceOps(fn); actualLoads != loads || actualSaves != saves {
		f.Fatalf("%s made %d loads and %d saves, expected %d and %d", label, actualLoads, actualSaves, loads, saves)
	}
}

func (f *memoryFixture[V]) countSourceOps(fn func()) (loads, saves int) {
	fn()
	f.waitForBackground()
	return int(f.source.loads.Swap(0)), int(f.source.saves.Swap(0))
}

// verifyAll reads every existing record, compares it in full with the source, and
// checks that the number of records loaded equals loads.
func (f *memoryFixture[V]) verifyAll(loads int) {
	values := f.source.values
	f.expectCounts("reading every record", loads, 0, func() {
		loadGenerator{keySequences: shuffledKeys(f.verifierCount(), len(values)), newOp: statelessOp(func(ctx context.Context, i int) error {
			var actual V
			if err := f.get(ctx, i, &actual); err != nil {
				return err
			}
			if !f.equal(actual, values[i]) {
				return fmt.Errorf("record %d differs from the source", i)
			}
			return nil
		})}.run(f.ctx)
	})
}

// readAll reads every record once, without checking the load count.
func (f *memoryFixture[V]) readAll(newOp func(int) op) {
	f.countSourceOps(func() {
		loadGenerator{keySequences: shuffledKeys(f.verifierCount(), f.keyCount), newOp: newOp}.run(f.ctx)
	})
}

// verifierCount is enough callers to fill a cache quickly, but few enough to limit the
// memory that large values use.
func (f *memoryFixture[V]) verifierCount() int { return min(64, f.keyCount/8+1) }

// newReadOp returns an op that reads a record and checks its id.
func (f *memoryFixture[V]) newReadOp(int) op {
	read, id := f.read, f.id
	padded := new(struct {
		value V
		_     [128]byte // prevents false sharing between callers
	})
	return func(ctx context.Context, i int) error {
		if err := read(ctx, i, &padded.value); err != nil {
			return err
		}
		return checkID(id(&padded.value), i)
	}
}

// newNotFoundOp returns an op that reads the i-th nonexistent record.
func (f *memoryFixture[V]) newNotFoundOp(int) op {
	dst := new(V)
	return func(ctx context.Context, i int) error {
		if err := f.read(ctx, len(f.source.values)+i, dst); !errors.Is(err, errNotFound) {
			return errors.Join(fmt.Errorf("nonexistent record %d did not return errNotFound", i), err)
		}
		return nil
	}
}

// newBatchReadOp returns a newOp function whose ops read size records, starting at
// index i of a random permutation.
func (f *memoryFixture[V]) newBatchReadOp(size int) func(int) op {
	order := newSeededRand(5).Perm(f.keyCount)
	order = append(order, order[:size]...)
	return func(int) op {
		dst := make([]V, size)
		return func(ctx context.Context, i int) error {
			indexes := order[i : i+size]
			err := f.getMany(ctx, indexes, dst)
			for n := 0; n < size && err == nil; n++ {
				err = checkID(f.id(&dst[n]), indexes[n])
			}
			return err
		}
	}
}

func checkID(id int64, i int) error {
	if id != recordID(i) {
		return wrongRecordError{id, recordID(i)}
	}
	return nil
}

type wrongRecordError struct{ actual, expected int64 }

func (w wrongRecordError) Error() string {
	return fmt.Sprintf("returned record %d, expected %d", w.actual, w.expected)
}
