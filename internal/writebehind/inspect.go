package writebehind

import (
	"context"
	"time"
)

// Info describes a queued change without decoding it.
type Info struct {
	Change
	State      string    // "waiting", "failed", or "written" during ReplicaLag
	Deleted    bool      // the change is a Destroy
	AcceptedAt time.Time // by Redis's clock
	RetryAt    time.Time // of a failed change
}

// Inspect returns the queued change of id, or nil if there is none.
func (q *Queue) Inspect(ctx context.Context, id string) (*Info, error) {
	p := &q.partitions[partitionIndex(id)]
	reply, err := q.runScript(ctx, inspectScript, []string{p.dataKey, p.indexKey}, id)
	fields, found := reply.([]any)
	if !found {
		return nil, err
	}
	info := &Info{Change: parseChange(id, fields[0].(string), fields[1].(string)), State: "waiting"}
	info.Deleted = len(info.Body) > 1 && info.Body[1] == operationDestroy
	info.AcceptedAt = time.UnixMicro(info.Version)
	switch score := fields[2].(int64); {
	case score >= writtenBase:
		info.State = "written"
	case score >= failedBase:
		info.State, info.RetryAt = "failed", time.UnixMilli(score-failedBase)
	}
	return info, nil
}
