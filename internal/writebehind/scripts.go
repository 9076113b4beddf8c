package writebehind

import (
	"embed"
	"fmt"

	"github.com/levee-cache/levee/internal/lua"
	"github.com/levee-cache/levee/internal/store"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// Versions and sequence numbers are in microseconds, and lease deadlines in milliseconds.
var luaDir = lua.Dir{Files: luaFiles, Constants: map[string]any{
	"FAILED_BASE": int64(failedBase), "WRITTEN_BASE": int64(writtenBase), "MAX_CHUNK_BYTES": maxChunkBytes,
	"LEASE_TTL": leaseTTL.Milliseconds(), "RETRYABLE": string(rangeRetryable), "ENQUEUE_WINDOW": enqueueWindow.Microseconds(),
	"LOG_RETENTION": logRetention.Microseconds(), "SEQUENCE_RETENTION": sequenceRetention.Microseconds(),
	"REPLAY_GRACE_PERIOD": replayGracePeriod.Microseconds(), "REPLAY_WINDOW": replayWindow.Microseconds(),
	"ACCEPTED": string(codeAccepted), "SUPERSEDED": string(codeSuperseded), "EXPIRED": string(codeExpired), "FULL": string(codeFull),
}}

var library = luaDir.Source("library")

var (
	versionScript = luaDir.Script("version")
	inspectScript = luaDir.Script("inspect")
	scanScript    = luaDir.Script("scan")
	barrierScript = luaDir.Script("barrier")
	renewScript   = luaDir.Script("renew", library)
	ackScript     = luaDir.Script("ack", library)
	resolveScript = luaDir.Script("resolve", library)
	statusScript  = luaDir.Script("status", library)
	sweepScript   = luaDir.Script("sweep", library)
	replayScript  = luaDir.Script("replay", library)
)

// queueScripts are the scripts that depend on a queue's configuration.
type queueScripts struct {
	enqueue, find, fetch *lua.Script
}

func newQueueScripts(cfg QueueConfig) queueScripts {
	var layoutError string
	// Including cfg.Name makes the scripts unique to this queue, so the error fails no other
	// queue's calls.
	if cfg.KeyLayout != "" {
		layoutError = fmt.Sprintf("the write-behind queue of %q holds changes whose keys have their fields in another order: "+
			"drain it with the application version that saved them", cfg.Name)
	}
	dir := luaDir.With(map[string]any{"LAYOUT": cfg.KeyLayout, "LAYOUT_ERROR": layoutError})
	layoutLibrary := dir.Source("layout")
	return queueScripts{
		enqueue: store.NewMarkerScript(cfg.ReplicaLag, dir.Source("enqueue"), library, layoutLibrary),
		find:    luaDir.Script("find", layoutLibrary),
		fetch:   luaDir.Script("fetch", library, layoutLibrary),
	}
}
