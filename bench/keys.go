package main

import (
	"fmt"
	"strconv"
)

// A keyType maps record indexes to keys and back.
type keyType[K comparable] struct {
	key    func(i int) K
	index  func(K) int
	format func(K) string // for peers, whose keys are strings
}

// firstID gives every id seven digits.
const firstID = 1_000_000

func recordID(i int) int64 { return int64(firstID + i) }

var intKeys = keyType[int64]{
	key:    recordID,
	index:  func(id int64) int { return int(id - firstID) },
	format: func(id int64) string { return strconv.FormatInt(id, 10) },
}

// stringKeys look like UUIDs.
var stringKeys = keyType[string]{
	key: func(i int) string { return fmt.Sprintf("%08x-7c1e-4b9a-a3f2-%012d", newSeededRand(i).Uint32(), i) },
	index: func(key string) int {
		i, _ := strconv.Atoi(key[len(key)-12:]) // a wrong index fails checkID
		return i
	},
	format: func(key string) string { return key },
}

type tenantKey struct {
	Tenant string
	ID     int64
}

var structKeys = keyType[tenantKey]{
	key:    func(i int) tenantKey { return tenantKey{"tenant-" + strconv.Itoa(i%50), recordID(i)} },
	index:  func(key tenantKey) int { return intKeys.index(key.ID) },
	format: func(key tenantKey) string { return key.Tenant + ":" + intKeys.format(key.ID) },
}
