package writebehind

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestValidateDurability(t *testing.T) {
	for info, expected := range map[string]string{
		"maxmemory:0 maxmemory_policy:allkeys-lru aof_enabled:1 connected_slaves:0":    "durable",
		"maxmemory:9 maxmemory_policy:volatile-lru aof_enabled:0 connected_slaves:2":   "durable",
		"maxmemory_policy:noeviction connected_slaves:1":                               "durable",
		"maxmemory:9 maxmemory_policy:allkeys-random aof_enabled:1 connected_slaves:1": "volatile",
		"maxmemory:9 maxmemory_policy:allkeys-lfu":                                     "volatile",
		"aof_enabled:0 connected_slaves:0":                                             "volatile",
		"maxmemory_policy:allkeys-lru aof_enabled:1":                                   "volatile",
		"maxmemory:9 maxmemory_policy:eviction connected_slaves:1":                     "volatile",
		"maxmemory:9 maxmemory_policy:lru connected_slaves:1":                          "volatile",
		"maxmemory:0 connected_slaves:0":                                               "unknown",
		"":                                                                             "unknown",
	} {
		actual := "unknown"
		if conclusive, err := validateDurability(strings.ReplaceAll("#Server "+info, " ", "\r\n")); err != nil {
			actual = "volatile"
		} else if conclusive {
			actual = "durable"
		}
		assert.Equal(t, expected, actual, info)
	}
}
