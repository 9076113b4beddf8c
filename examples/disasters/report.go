package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// bucketWidth is the time that one column of a chart covers.
const bucketWidth = 50 * time.Millisecond

// printReport prints both results as a table, and charts their queries on one scale.
func printReport(out io.Writer, sc scenario, plain, levee result) {
	printRow := func(label string, format func(result) string) {
		fmt.Fprintf(out, "  %-28s%10s%10s\n", label, format(plain), format(levee))
	}
	fmt.Fprintf(out, "  %-28s%10s%10s\n", fmt.Sprint(len(plain.latencies), " requests"), "plain", "levee")
	printRow("database queries", func(r result) string { return fmt.Sprint(len(r.queries)) })
	printRow(fmt.Sprint("peak queries in ", bucketWidth), func(r result) string { return fmt.Sprint(slices.Max(r.countPerBucket(sc.duration))) })
	printRow("median latency", func(r result) string { return r.formatLatency(0.5) })
	printRow("99th percentile latency", func(r result) string { return r.formatLatency(0.99) })
	if sc.updateAt > 0 {
		printRow("stale reads", func(r result) string { return fmt.Sprint(r.staleReads) })
		printRow("stale entries found", func(r result) string { return fmt.Sprint(r.auditMismatches) })
	}

	plainCounts, leveeCounts := plain.countPerBucket(sc.duration), levee.countPerBucket(sc.duration)
	maxCount := max(slices.Max(plainCounts), slices.Max(leveeCounts), 1)
	fmt.Fprintf(out, "\n  plain  %s  queries over time\n  levee  %s\n         0%*v\n", formatChart(plainCounts, maxCount), formatChart(leveeCounts, maxCount), len(plainCounts)-1, sc.duration)
}

// countPerBucket counts queries by start time. The last bucket includes those after duration.
func (r result) countPerBucket(duration time.Duration) []int {
	counts := make([]int, duration/bucketWidth)
	for _, offset := range r.queries {
		counts[min(max(int(offset/bucketWidth), 0), len(counts)-1)]++
	}
	return counts
}

func (r result) formatLatency(quantile float64) string {
	sorted := slices.Sorted(slices.Values(r.latencies))
	return fmt.Sprintf("%.1f ms", sorted[int(quantile*float64(len(sorted)-1))].Seconds()*1000)
}

// formatChart rounds up, so that a single query is visible.
func formatChart(counts []int, maxCount int) string {
	bars := []rune("·▁▂▃▄▅▆▇█")
	var line strings.Builder
	for _, n := range counts {
		line.WriteRune(bars[(n*(len(bars)-1)+maxCount-1)/maxCount])
	}
	return line.String()
}
