package main

import (
	"fmt"
	"math"
)

// A target is levee's minimum ratio to the best implementation in peers or, if peers is
// zero, an upper limit on the metric.
type target struct {
	metric metric
	peers  role
	bound  float64
}

func minRatioTarget(m metric, peers role, factor float64) target { return target{m, peers, factor} }
func maxValueTarget(m metric, limit float64) target              { return target{metric: m, bound: limit} }

var peerLabels = map[role]string{
	anyPeer:       "best peer",
	library:       "best library",
	handWritten:   "hand-written code",
	autoPipelined: "AutoPipeline",
	lowerBound:    "bare otter",
	baseline:      "WriteThrough",
}

func (t target) String() string {
	switch {
	case t.peers == 0:
		return fmt.Sprintf("%s ≤ %g", t.metric, t.bound)
	case t.metric == rate:
		return fmt.Sprintf("%g× %s", t.bound, peerLabels[t.peers])
	case t.bound == 1:
		return fmt.Sprintf("%s ≤ %s", t.metric, peerLabels[t.peers])
	}
	return fmt.Sprintf("%s ≤ 1/%g of %s", t.metric, t.bound, peerLabels[t.peers])
}

// formatResult reports whether r meets the target, with the measured value.
func (t target) formatResult(r result) string {
	status := map[bool]string{true: "met", false: "MISSED"}
	if leveeSeries, ok := r.findBest(t.metric, underTest); ok && t.peers == 0 {
		actual := leveeSeries.median(t.metric)
		return fmt.Sprintf("%s: %s (%s)", t, status[actual <= t.bound], formatValue(actual))
	}
	if actual, ok := r.computeRatio(t.metric, t.peers); ok {
		return fmt.Sprintf("%s: %s (%s)", t, status[actual >= t.bound], formatRatio(actual))
	}
	return fmt.Sprintf("%s: not measured", t)
}

// formatRatio rounds ratio down, so that a value just below a target never prints as
// the target.
func formatRatio(ratio float64) string {
	if ratio >= 10 {
		return fmt.Sprintf("%.1f×", math.Floor(ratio*10)/10)
	}
	return fmt.Sprintf("%.2f×", math.Floor(ratio*100)/100)
}
