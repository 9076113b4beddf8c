package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// The chart has no background, so these colors must be legible on light and dark themes.
const (
	textColor   = "#747d88"
	betterColor = "#2f81d6"
	worseColor  = "#d9622b"

	chartWidth, plotLeft, plotRight = 900, 350, 840
	chartTop, barSpacing            = 64, 20
)

type bar struct {
	title string
	ratio float64
}

// renderChart returns an SVG of levee's ratio to the best peer in each case that has a
// peer. Bars start at 1× on a logarithmic axis.
func renderChart(results []result) string {
	var bars []bar
	minExponent, maxExponent := -1.0, 2.0 // the axis limits, as powers of two
	for _, r := range results {
		if ratio, ok := r.computeRatio(r.primaryMetric, anyPeer); ok {
			bars = append(bars, bar{r.title, ratio})
			minExponent, maxExponent = min(minExponent, math.Floor(math.Log2(ratio))), max(maxExponent, math.Ceil(math.Log2(ratio)))
		}
	}
	x := func(ratio float64) float64 {
		return plotLeft + (math.Log2(ratio)-minExponent)/(maxExponent-minExponent)*(plotRight-plotLeft)
	}
	bottom := chartTop + barSpacing*len(bars)

	var svg strings.Builder
	writeElement := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	writeElement(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="%[3]s">`,
		chartWidth, bottom+28, textColor)
	const caption = "levee relative to the best peer in each benchmark: right of 1× is better"
	writeElement(`<title>%s</title>`, caption)
	writeElement(`<text x="%d" y="22" text-anchor="middle" font-size="16" font-weight="bold">%s</text>`, chartWidth/2, caption)
	for power := minExponent; power <= maxExponent; power++ {
		tick, opacity := math.Exp2(power), 0.3
		label := fmt.Sprintf("%g×", tick)
		if power < 0 {
			label = fmt.Sprintf("1/%g×", 1/tick)
		} else if power == 0 {
			opacity = 1
		}
		writeElement(`<path d="M%.1f %dV%d" stroke="%s" stroke-opacity="%g"/>`, x(tick), chartTop-6, bottom+2, textColor, opacity)
		for _, y := range []int{chartTop - 12, bottom + 18} {
			writeElement(`<text x="%.1f" y="%d" text-anchor="middle">%s</text>`, x(tick), y, label)
		}
	}
	for n, b := range bars {
		y, color := chartTop+barSpacing*n, betterColor
		if b.ratio < 1 {
			color = worseColor
		}
		left, right := x(min(b.ratio, 1)), x(max(b.ratio, 1))
		writeElement(`<text x="%d" y="%d" text-anchor="end">%s</text>`, plotLeft-12, y+12, html.EscapeString(b.title))
		writeElement(`<rect x="%.1f" y="%d" width="%.1f" height="14" fill="%s"/>`, left, y, right-left, color)
		writeElement(`<text x="%.1f" y="%d" fill="%s" font-weight="bold">%s</text>`, right+5, y+12, color, formatRatio(b.ratio))
	}
	writeElement(`</svg>`)
	return svg.String()
}
