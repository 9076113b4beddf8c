package bloom

import (
	"fmt"
	"math"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/levee-cache/levee/internal/policy"
)

func TestParseHeader(t *testing.T) {
	const line = "B1 r 07 001198133 ABCDEFGH1700000000000000 0a1b2c3d 0000001000000 1700000000123\n"
	assert.Len(t, line, headerSize)
	assert.Equal(t, header{state: stateReady, buildID: "ABCDEFGH1700000000000000", keyCount: 1_000_000, finishedAt: 1_700_000_000_123}, parseHeader(line))
	assert.Zero(t, parseHeader("B2"+line[2:]))
	assert.Zero(t, parseHeader(""))
}

func TestParseLog(t *testing.T) {
	formatRecord := func(time int) string { return fmt.Sprintf("1%013d%015d%015d", time, time, 7) }
	for name, test := range map[string]struct {
		log          string
		hashes       []keyHash
		completeFrom int64
	}{
		"empty":                    {"", nil, 900},
		"covers the period":        {formatRecord(100) + formatRecord(499) + formatRecord(500) + formatRecord(600), []keyHash{{600, 7}, {500, 7}}, 499},
		"starts within the period": {formatRecord(700), []keyHash{{700, 7}}, 700},
		"follows corrupt data":     {formatRecord(100) + "?" + formatRecord(700), []keyHash{{700, 7}}, 700},
		"unknown version":          {"2" + formatRecord(100)[1:], nil, 900},
	} {
		hashes, completeFrom := parseLog(test.log, 500, 900)
		assert.Equal(t, test.hashes, hashes, name)
		assert.Equal(t, test.completeFrom, completeFrom, name)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("B1 r 07 001198133 ABCDEFGH1700000000000000 0a1b2c3d 0000001000000 1700000000123\n")
	f.Add("10000000000600000000000000001000000000000002")
	f.Fuzz(func(t *testing.T, input string) {
		if parseHeader(input) != (header{}) {
			assert.Equal(t, "B1", input[:2])
		}
		hashes, _ := parseLog(input, 0, 1)
		assert.LessOrEqual(t, len(hashes), len(input)/recordSize)
		for _, hash := range hashes {
			assert.LessOrEqual(t, max(hash.start, hash.step), uint64(seriesModulus))
		}
	})
}

func TestParametersMeetFalsePositiveRate(t *testing.T) {
	const trialCount = 100_000
	for _, keyCount := range []int{1, 200, 20_000} {
		for _, rate := range []float64{policy.MaxBloomRate, 0.25, 0.01, 1e-7} {
			filled := newBitmap(computeParameters(int64(keyCount), rate))
			for i := range keyCount {
				filled.add(hashKey("levee:row:" + strconv.Itoa(i)))
			}
			falsePositives := 0
			for i := range trialCount {
				if filled.contains(hashKey("levee:row:" + strconv.Itoa(keyCount+i))) {
					falsePositives++
				}
			}
			assert.LessOrEqual(t, float64(falsePositives), math.Ceil(1.2*rate*trialCount), "%d keys at rate %v", keyCount, rate)
		}
	}
}

func TestMaxBloomBytesAllowsForHeader(t *testing.T) {
	const maxRedisStringSize = 512 << 20
	assert.Equal(t, maxRedisStringSize-headerSize, policy.MaxBloomBytes)
}

func TestLargestBitmapFitsRedisString(t *testing.T) {
	for _, rate := range []float64{policy.MinBloomRate, 0.01, policy.MaxBloomRate} {
		params := computeParameters(policy.MaxBloomCapacity(rate), rate)
		assert.InDelta(t, 512<<20-headerSize-4, params.size, 4)
		assert.Less(t, params.hashCount, 100, "the header has two digits for hashCount")
	}
}

func (b bitmap) contains(hash keyHash) bool {
	for range b.hashCount {
		if bit := hash.start % uint64(len(b.bytes)*8); b.bytes[bit/8]&(0x80>>(bit%8)) == 0 {
			return false
		}
		hash.start = (hash.start*seriesMultiplier + hash.step) % seriesModulus
	}
	return true
}
