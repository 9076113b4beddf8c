package conn

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/errs"
)

func wrapUnavailable(cause error) error { return fmt.Errorf("%w: %w", errs.ErrUnavailable, cause) }

// isServerError reports whether err came from a server, and contains any of
// substrings. An error from inside a script has its code in the middle.
func isServerError(err error, substrings ...string) bool {
	if err == nil {
		return false
	}
	serverErr, ok := errors.AsType[redis.Error](err)
	return ok && slices.ContainsFunc(substrings, func(s string) bool { return strings.Contains(serverErr.Error(), s) })
}

// isCommandError reports whether a healthy server rejected one command.
func isCommandError(err error) bool {
	return isServerError(err, "") && !isServerError(err,
		"READONLY", "LOADING", "BUSY", "MASTERDOWN", "CLUSTERDOWN", "MISCONF", "NOREPLICAS", "NOAUTH", "WRONGPASS", "MOVED", "max number of clients")
}

// isPermissionError reports whether a server denies or lacks a command, so that retries fail too.
func isPermissionError(err error) bool {
	return !isServerError(err, "OOM ") && isServerError(err, "NOPERM", "ACL failure", "The user executing the script", "no permissions",
		"nknown command", "nknown Redis command", "nknown redis command", "not allowed", "nsupported command", "not supported")
}

// IsCrossSlot reports whether a server rejected a call, without running it, because
// its keys are in several slots. [Conn.IsSingleServer] is false from then on.
func IsCrossSlot(err error) bool {
	return isServerError(err, "CROSSSLOT", "same slot", "same hash slot")
}

// replicaErrorText is a probe's error on a read-only server.
const replicaErrorText = "the server is a replica"

var errRoutesByFirstKey = errors.New("the address is a proxy that sends each script to the shard of its first key, " +
	"as twemproxy and Envoy do, so invalidations would miss: connect to one server, or to a Cluster with a ClusterClient")

// asConfigError returns why a cache cannot work with the server that returned err,
// or nil if err may be transient.
func asConfigError(err error) error {
	cause, _ := errors.AsType[redis.Error](err)
	switch {
	case errors.Is(err, errRoutesByFirstKey):
		return errRoutesByFirstKey
	case isServerError(err, "READONLY", replicaErrorText):
		return errors.New("the client reaches a read-only replica, which can serve stale data: point it at the master, without ReplicaOnly or ReadOnly")
	case errors.Is(err, errClusterNode):
		return errClusterNode
	case isPermissionError(err):
		return fmt.Errorf("the server denies a command or key that the cache needs (see \"What Redis must allow\" in docs/operations.md): %w", cause)
	}
	return nil
}

var errClusterNode = errors.New("the client reaches one node of a Cluster: use a ClusterClient")

// variablePartPattern matches what differs between two errors of one kind, such as a
// quoted key or a script's hash.
var variablePartPattern = regexp.MustCompile(`(?s)'.*|[0-9a-f]{40}|[0-9]+`)

func classifyCommandError(err error) string {
	if isServerError(err, "OOM ") {
		return "OOM" // its text differs inside a script
	}
	return variablePartPattern.ReplaceAllString(err.Error(), "")
}

// recordCommandError counts err, and logs the first error of each kind. After a permission
// error, c is unhealthy until checkPermissions passes again.
func (c *Conn) recordCommandError(err error) {
	c.cfg.Counters.RedisErrors.Add(1)
	if isPermissionError(err) {
		c.deniedAt.Store(int64(clock.Now()))
		c.permissionsChecked.Store(false)
	}
	if _, logged := c.loggedErrors.LoadOrStore(classifyCommandError(err), true); !logged {
		c.cfg.Logger.Warn("levee: Redis returned an error", "error", err)
	}
}
