package main

import (
	"context"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/levee-cache/levee/internal/writebehind"
)

type queueStats struct {
	Waiting      int   `json:"waiting"`
	Failed       int   `json:"failed"`
	OldestMillis int64 `json:"oldest_age_ms"` // among waiting changes
}

// A changeInfo is a queued Save or Destroy.
type changeInfo struct {
	Key        string    `json:"key"`
	State      string    `json:"state"`
	Deleted    bool      `json:"deleted"`
	Version    int64     `json:"version"`
	AcceptedAt time.Time `json:"accepted_at"`
	RetryAt    time.Time `json:"retry_at,omitzero"`
	Error      string    `json:"error,omitempty"`
	Size       int       `json:"size"`
	storedValue
}

type queueReport struct {
	Cache string `json:"cache"`
	queueStats
	Changes []*changeInfo `json:"changes"`
	// Truncated is true if --limit omitted changes.
	Truncated bool `json:"truncated"`
}

func runQueue(ctx context.Context, a *app) (report, error) {
	if len(a.args) > 1 {
		return nil, a.wrongArgsError()
	}
	cache, err := a.parseCacheArg()
	if err != nil {
		return nil, err
	}
	if err := a.openClients(ctx); err != nil {
		return nil, err
	}
	queue, err := a.openQueue(cache)
	if err != nil {
		return nil, err
	}
	stats, err := readQueueStats(ctx, queue)
	if err != nil {
		return nil, err
	}
	r := &queueReport{Cache: cache, queueStats: *stats, Changes: []*changeInfo{}}
	if err := a.listChanges(ctx, queue, r); err != nil {
		return nil, err
	}
	if r.Waiting+r.Failed > 0 {
		return r, nil
	}
	// Distinguish a drained queue from one that does not exist.
	found, err := a.scanCaches(ctx, cache)
	if err == nil && !found.getOrCreate(cache).hasQueue {
		err = notFoundError("no queue found for cache %q with prefix %q: check both, and --queue-redis", cache, a.prefix)
	}
	return r, err
}

func readQueueStats(ctx context.Context, queue *writebehind.Queue) (*queueStats, error) {
	stats, err := queue.ReadStats(ctx)
	return &queueStats{stats.Waiting, stats.Failed, stats.OldestAge.Milliseconds()}, err
}

func (a *app) listChanges(ctx context.Context, queue *writebehind.Queue, r *queueReport) error {
	listed := map[string]bool{}
	for id, err := range a.iterateChangeIDs(ctx, queue) {
		if err != nil {
			return err
		}
		change, err := a.readChange(ctx, queue, id)
		switch {
		case err != nil:
			return err
		case change == nil, listed[id]:
		case a.limit > 0 && len(r.Changes) == a.limit:
			r.Truncated = true
			return nil
		default:
			listed[id], r.Changes = true, append(r.Changes, change)
		}
	}
	return nil
}

// iterateChangeIDs yields the IDs of failed changes and then, with --waiting, of all changes.
func (a *app) iterateChangeIDs(ctx context.Context, queue *writebehind.Queue) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for change, err := range queue.Failed(ctx) {
			if !yield(change.ID, err) {
				return
			}
		}
		if a.waiting {
			queue.IDs(ctx)(yield)
		}
	}
}

// readChange returns nil if a key has no queued change.
func (a *app) readChange(ctx context.Context, queue *writebehind.Queue, id string) (*changeInfo, error) {
	info, err := queue.Inspect(ctx, id)
	if info == nil {
		return nil, err
	}
	payload := info.Payload()
	return &changeInfo{
		Key: id, State: info.State, Deleted: info.Deleted, Version: info.Version, Error: info.Failure,
		AcceptedAt: info.AcceptedAt.UTC(), RetryAt: info.RetryAt.UTC(), Size: len(payload), storedValue: a.extractValue(payload),
	}, nil
}

func (s *queueStats) formatSummary() string {
	summary := fmt.Sprintf("%d waiting, %d failed", s.Waiting, s.Failed)
	if s.Waiting > 0 {
		summary += fmt.Sprintf(", oldest age %v", roundDuration(time.Duration(s.OldestMillis)*time.Millisecond))
	}
	return summary
}

func (r *queueReport) writeText(w io.Writer) {
	fmt.Fprintf(w, "%s: %s\n", r.Cache, r.formatSummary())
	for _, change := range r.Changes {
		fmt.Fprintf(w, "\n%s\n  change\t%s\n", quoteIfUnsafe(change.Key), change.formatSummary())
		change.writeDetails(w, "  ", time.Now())
	}
	if r.Truncated {
		fmt.Fprintln(w, "\nOutput truncated: increase --limit.")
	}
}

func (c *changeInfo) formatSummary() string {
	if c.Deleted {
		return "Destroy, " + c.State
	}
	return fmt.Sprintf("Save of %d bytes, %s", c.Size, c.State)
}

func (c *changeInfo) writeDetails(w io.Writer, indent string, now time.Time) {
	fmt.Fprintf(w, "%sversion\t%d\n", indent, c.Version)
	writeTime(w, indent+"accepted", c.AcceptedAt, now)
	writeTime(w, indent+"next retry", c.RetryAt, now)
	if c.Error != "" {
		fmt.Fprintf(w, "%serror\t%s\n", indent, quoteIfUnsafe(c.Error))
	}
	c.writeValue(w, indent)
}
