package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func fakeResults() []result {
	return []result{
		{
			benchmarkCase{id: "better", title: "Better & escaped", targets: []target{
				minRatioTarget(rate, library, 3), minRatioTarget(rate, autoPipelined, 2), minRatioTarget(p99, anyPeer, 1), maxValueTarget(p99, 1), minRatioTarget(rate, baseline, 5),
			}},
			[]series{
				{leveeCache, map[metric][]float64{rate: {330_000, 270_000, 300_000}, p99: {2}}},
				{goZero, map[metric][]float64{rate: {90_000, 110_000}, p99: {8}}},
				{handWrittenPipelined, map[metric][]float64{rate: {150_001}, p99: {4}}},
				{bareMGET, map[metric][]float64{rate: {2e6}, p99: {1}}},
			},
		},
		{
			benchmarkCase{id: "worse", title: "Worse", primaryMetric: entryBytes},
			[]series{{leveeCache, map[metric][]float64{entryBytes: {400}}}, {handWrittenPlain, map[metric][]float64{entryBytes: {100}}}},
		},
	}
}

func TestTargetResults(t *testing.T) {
	assert.Equal(t, []string{
		"3× best library: met (3.00×)",
		"2× AutoPipeline: MISSED (1.99×)",
		"p99 ms ≤ best peer: met (2.00×)",
		"p99 ms ≤ 1: MISSED (2.00)",
		"5× WriteThrough: not measured",
	}, formatTargetResults(fakeResults()[0]))
}

func TestWriteDoc(t *testing.T) {
	path := filepath.Join(t.TempDir(), "performance.md")
	page := "# Title\n"
	for _, name := range []string{"machine", "targets", "service", "others"} {
		require.NoError(t, os.WriteFile(path, []byte(page), 0o600))
		require.ErrorContains(t, writeDoc(path, "", nil), "<!-- bench:"+name+" -->")
		page += "<!-- bench:" + name + " -->\nobsolete\n<!-- /bench:" + name + " -->\nAfter " + name + ".\n"
	}
	require.NoError(t, os.WriteFile(path, []byte(page), 0o600))
	write := func() string {
		require.NoError(t, writeDoc(path, "Two cores.", fakeResults()))
		return string(mustValue(os.ReadFile(path)))
	}
	page = write()
	assert.Equal(t, page, write())
	assert.NotContains(t, page, "obsolete")
	assert.Contains(t, page, "# Title\n<!-- bench:machine -->\n\nTwo cores.\n\n<!-- /bench:machine -->\nAfter machine.\n")
	assert.Contains(t, page, "| Better & escaped | ops/s | 300k ±10% | hand-written, AutoPipeline | 150k | 1.99× | 3× best library")
	assert.Contains(t, page, "| Worse | bytes/entry | 400 | hand-written | 100 | 0.25× |\n")
	assert.Contains(t, buildDetailTable(fakeResults()[0]).formatMarkdown(), "| bare MGET (lower bound) | 2.00M | 1.00 |\n")

	var svg struct {
		Bars []struct {
			X     float64 `xml:"x,attr"`
			Width float64 `xml:"width,attr"`
			Fill  string  `xml:"fill,attr"`
		} `xml:"rect"`
	}
	require.NoError(t, xml.Unmarshal(mustValue(os.ReadFile(filepath.Join(filepath.Dir(path), "performance.svg"))), &svg))
	require.Len(t, svg.Bars, 2)
	better, worse := svg.Bars[0], svg.Bars[1]
	assert.Equal(t, []string{betterColor, worseColor}, []string{better.Fill, worse.Fill})
	assert.InDelta(t, better.X, worse.X+worse.Width, 0.2, "both start at 1×")
	assert.InDelta(t, 2*better.Width, worse.Width, 0.2, "the bar for 1/4× is twice as wide as the bar for 2×")
}
