package local

import (
	"testing"
)

// promoteItem reads the item with hash until it is in directMapped.
func promoteItem(t *testing.T, items *table, hash uint64) *header {
	t.Helper()
	for range 1000 * sampleRate {
		if h := items.get(hash); h != nil && items.bucket(hash).Load() == h {
			return h
		}
	}
	t.Fatalf("item %d was not promoted to directMapped after %d reads", hash, 1000*sampleRate)
	return nil
}

func TestRemovalClearsDirectMappedBucket(t *testing.T) {
	for name, remove := range map[string]func(*table){
		"replaced": func(items *table) { items.all.Set(7, &header{}) },
		"closed":   func(items *table) { items.all.InvalidateAll() },
	} {
		t.Run(name, func(t *testing.T) {
			items := newTable(Limits{MaxEntries: 10})
			items.all.Set(7, &header{})
			promoted := promoteItem(t, items, 7)
			remove(items)
			if items.bucket(7).Load() == promoted {
				t.Error("the removed item is still in directMapped")
			}
		})
	}
}

// A replacingEvicter replaces each item before GetIfPresent returns it.
type replacingEvicter struct{ evicter }

func (r replacingEvicter) GetIfPresent(hash uint64) (*header, bool) {
	defer r.Set(hash, &header{})
	return r.evicter.GetIfPresent(hash)
}

func TestItemRemovedDuringGetIsNotPromoted(t *testing.T) {
	items := newTable(Limits{MaxEntries: 10})
	items.all.Set(7, &header{})
	items.all = replacingEvicter{items.all}
	for range 100 * sampleRate {
		if found := items.get(7); items.bucket(7).Load() == found {
			t.Fatal("a removed item is in directMapped")
		}
	}
}

func TestDirectMappedHitsAreSampledForEviction(t *testing.T) {
	items := newTable(Limits{MaxEntries: 10})
	items.all.Set(7, &header{})
	promoteItem(t, items, 7)
	const hitCount = 1000 * sampleRate
	sampledCount := 0
	for range hitCount {
		if items.lookupDirect(7) == nil {
			sampledCount++
		}
	}
	if sampledCount < 500 || sampledCount > 2000 {
		t.Errorf("%d of %d hits were forwarded to otter, expected about 1000", sampledCount, hitCount)
	}
}
