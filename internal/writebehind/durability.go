package writebehind

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/conn"
	"github.com/levee-cache/levee/internal/errs"
)

// durabilityRetryInterval is how long Saves reuse the result of a failed durability check.
const durabilityRetryInterval = time.Second

var errVolatile = errors.New("Redis could lose the write-behind queue") //nolint:staticcheck // a proper noun

// A durabilityCheck verifies Redis's eviction and persistence settings. It is repeated until
// it has passed once.
type durabilityCheck struct {
	passed  atomic.Bool
	group   singleflight.Group
	logOnce sync.Once

	// These are accessed only inside group.
	rejection  error
	rejectedAt time.Duration
}

// checkDurabilityAtOpen ignores an unreachable Redis, which waitForDurabilityCheck checks later.
func (q *Queue) checkDurabilityAtOpen() error {
	if err := q.checkDurability(context.Background()); errors.Is(err, errVolatile) {
		return err
	}
	return nil
}

// waitForDurabilityCheck returns an error until a Redis that was down at Open passes the check.
func (q *Queue) waitForDurabilityCheck(ctx context.Context) error {
	check := &q.durability
	if check.passed.Load() {
		return nil
	}
	done := check.group.DoChan("", func() (any, error) {
		if check.rejection != nil && clock.Now()-check.rejectedAt < durabilityRetryInterval {
			return nil, check.rejection
		}
		err := q.checkDurability(context.Background())
		if errors.Is(err, errVolatile) {
			check.logOnce.Do(func() {
				q.cfg.Logger.Error("levee: write-behind durability check failed; rejecting changes", "error", err)
			})
			err = fmt.Errorf("%w: %w", errs.ErrUnavailable, err)
			check.rejection, check.rejectedAt = err, clock.Now()
		}
		return nil, err
	})
	select {
	case result := <-done:
		return result.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// checkDurability uses INFO, because hosted servers often disable CONFIG.
func (q *Queue) checkDurability(ctx context.Context) error {
	if q.durability.passed.Load() {
		return nil
	}
	masters, err := q.cfg.Conn.ListMasters(ctx)
	if err != nil {
		return classifyError(ctx, err)
	}
	allConclusive := true
	for _, master := range masters {
		info, err := conn.RunWithTimeout(ctx, q.cfg.Conn.Timeout(), func(ctx context.Context) (string, error) {
			return master.Info(ctx).Result()
		})
		var errorReply redis.Error
		if err != nil && (errors.Is(err, errs.ErrUnavailable) || !errors.As(err, &errorReply)) {
			return err
		}
		conclusive, err := validateDurability(info)
		if err != nil {
			return err
		}
		allConclusive = allConclusive && conclusive
	}
	if !allConclusive {
		q.cfg.Logger.Warn("levee: INFO does not report maxmemory_policy or persistence; write-behind durability is unverified: " +
			"check that Redis has the policy noeviction or volatile-*, and AOF or a replica")
	}
	q.durability.passed.Store(true)
	return nil
}

// validateDurability checks a reply to INFO. conclusive is false if that lacks a required field.
func validateDurability(info string) (conclusive bool, err error) {
	fields := map[string]string{}
	for line := range strings.Lines(info) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		fields[name] = value
	}
	const alternatives = "set WriteBehindConfig.Queue to another Redis, or set WriteBehindConfig.AllowVolatile"
	policy, maxMemory, aofEnabled, replicaCount := fields["maxmemory_policy"], fields["maxmemory"], fields["aof_enabled"], fields["connected_slaves"]
	canEvict := policy != "" && policy != "noeviction" && !strings.HasPrefix(policy, "volatile-")
	switch {
	case canEvict && maxMemory != "0":
		return true, fmt.Errorf("%w: maxmemory-policy is %s: change it to noeviction or volatile-*, %s", errVolatile, policy, alternatives)
	case aofEnabled == "0" && replicaCount == "0":
		return true, fmt.Errorf("%w: it has neither AOF nor a replica: set appendonly yes or add a replica, %s", errVolatile, alternatives)
	}
	return (maxMemory == "0" || policy != "" && !canEvict) && (aofEnabled == "1" || replicaCount != "" && replicaCount != "0"), nil
}
