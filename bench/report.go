package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
)

// A table is a header row followed by data rows, for the terminal or for Markdown.
type table [][]string

func (t table) print(out io.Writer) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, line := range t {
		fmt.Fprintln(w, strings.Join(line, "\t"))
	}
	w.Flush()
}

func (t table) formatMarkdown() string {
	line := func(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }
	text := line(t[0]) + strings.Repeat("|---", len(t[0])) + "|\n"
	for _, cells := range t[1:] {
		text += line(cells)
	}
	return text
}

// buildDetailTable lists every implementation in r, with the primary metric and the
// metrics in only. If only is empty, it lists all metrics.
func buildDetailTable(r result, only ...metric) table {
	metrics := r.listMetrics()
	if len(only) > 0 {
		metrics = append([]metric{r.primaryMetric}, only...)
	}
	t := table{{"Implementation"}}
	for _, m := range metrics {
		t[0] = append(t[0], m.String())
	}
	for _, s := range r.series {
		line := []string{s.name, formatWithSpread(s, r.primaryMetric)}
		if s.role >= lowerBound {
			line[0] += " (lower bound)"
		}
		for _, m := range metrics[1:] {
			line = append(line, formatMedian(s, m))
		}
		t = append(t, line)
	}
	return t
}

// buildSummaryTable compares levee with the best peer, one row per case.
func buildSummaryTable(results []result) table {
	t := table{{"Workload", "Unit", "levee", "Best peer", "Peer result", "Ratio", "Targets"}}
	for _, r := range results {
		leveeSeries, _ := r.findBest(r.primaryMetric, underTest)
		peer, _ := r.findBest(r.primaryMetric, anyPeer)
		ratioText := ""
		if ratio, ok := r.computeRatio(r.primaryMetric, anyPeer); ok {
			ratioText = formatRatio(ratio)
		}
		t = append(t, []string{r.title, r.primaryMetric.String(), formatWithSpread(leveeSeries, r.primaryMetric), peer.name, formatWithSpread(peer, r.primaryMetric),
			ratioText, strings.Join(formatTargetResults(r), "; ")})
	}
	return t
}

func formatTargetResults(r result) []string {
	return makeSlice(len(r.targets), func(n int) string { return r.targets[n].formatResult(r) })
}

func formatMedian(s series, m metric) string {
	if !s.hasMetric(m) {
		return ""
	}
	return formatValue(s.median(m))
}

// formatWithSpread formats the median of m, and its spread if there were several rounds.
func formatWithSpread(s series, m metric) string {
	if len(s.values[m]) < 2 {
		return formatMedian(s, m)
	}
	return fmt.Sprintf("%s ±%.0f%%", formatMedian(s, m), 100*s.spread(m))
}

// formatValue keeps about three significant digits.
func formatValue(value float64) string {
	switch {
	case value >= 999_500:
		return formatValue(value/1e6) + "M"
	case value >= 10_000:
		return formatValue(value/1e3) + "k"
	case value >= 100:
		return fmt.Sprintf("%.0f", value)
	case value >= 10:
		return fmt.Sprintf("%.1f", value)
	}
	return fmt.Sprintf("%.2f", value)
}

func printCases(out io.Writer, cases []benchmarkCase) {
	table(makeSlice(len(cases), func(n int) []string { return []string{cases[n].id, cases[n].title} })).print(out)
}

func printResult(out io.Writer, r result, elapsed time.Duration) {
	fmt.Fprintf(out, "%s: %s (took %.1f s)\n", r.id, r.title, elapsed.Seconds())
	buildDetailTable(r).print(out)
	if ratio, ok := r.computeRatio(r.primaryMetric, anyPeer); ok {
		fmt.Fprintf(out, "→ %s the best peer\n", formatRatio(ratio))
	}
	for _, targetResult := range formatTargetResults(r) {
		fmt.Fprintln(out, "→", targetResult)
	}
	fmt.Fprintln(out)
}

func printSummary(out io.Writer, results []result) {
	if len(results) > 1 {
		buildSummaryTable(results).print(out)
	}
}
