package store

import (
	"embed"
	"strconv"
	"sync"
	"time"

	"github.com/levee-cache/levee/internal/clock"
	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/lua"
	"github.com/levee-cache/levee/internal/pubsub"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// alreadyAcquired is acquire.lua's result for the second occurrence of a key in one command.
const alreadyAcquired = -1

var luaDir = lua.Dir{Files: luaFiles, Constants: map[string]any{
	"MAGIC": entry.Magic, "WAITER_MAGIC": entry.WaiterMagic,
	"VALUES": entry.ValuesPrefix, "LEASE": entry.LeasePrefix, "MARKER": entry.MarkerPrefix, "TOMBSTONE": entry.MarkerPrefix + entry.DoubleDeletePending,
	"HEAD_SIZE": entry.MarkerHeadSize, "TOKEN_SIZE": entry.TokenSize, "WRITER_SIZE": entry.TokenSize + entry.DeadlineSize,
	"SINGLE_WRITER": entry.SingleWriter, "CONTENDED": entry.Contended, "DOUBLE_DELETE_PENDING": entry.DoubleDeletePending,
	"LEASE_TTL": entry.LeaseTTL.Milliseconds(), "LEASE_TTL_STRING": strconv.FormatInt(entry.LeaseTTL.Milliseconds(), 10),
	"ANY_UNMARKED": anyUnmarked, "ALREADY_ACQUIRED": alreadyAcquired, "WAITERS_SUFFIX": pubsub.WaitersSuffix, "WAKEUP": string(pubsub.Wakeup),
}}

var entryLibrary, tagLibrary = luaDir.Source("entry"), luaDir.Source("tags")

var (
	acquireScript       = luaDir.With(map[string]any{"IGNORE_OOM": false}).Script("acquire")
	getOrAcquireScript  = luaDir.With(map[string]any{"IGNORE_OOM": true}).Script("acquire")
	swapScript          = luaDir.PerCacheScript("swap", entryLibrary)
	stagedSwapScript    = luaDir.PerCacheScript("swap_staged", entryLibrary)
	requestWakeupScript = luaDir.Script("request_wakeup")
	counterScript       = luaDir.Script("tag_counter", tagLibrary)
	ensureTagScript     = luaDir.Script("tag_ensure", tagLibrary)
	// publishScript only publishes its call's Message.
	publishScript = lua.NewScript("-- keys: key\n")
)

// NewMarkerScript returns a script that can use lua/marker.lua, for markers that outlast
// their last writer by replicaLag.
func NewMarkerScript(replicaLag time.Duration, source string, libraries ...string) *lua.Script {
	markerLibrary := luaDir.With(map[string]any{"REPLICA_LAG": clock.Millis(replicaLag)}).Source("marker")
	return lua.NewPerCacheScript(source, append([]string{entryLibrary, markerLibrary}, libraries...)...)
}

// markerScripts are the scripts that depend on a cache's replica lag.
type markerScripts struct{ mark, unmark, markTag, unmarkTag *lua.Script }

// markerScriptsByLag saves each cache the milliseconds that building them takes.
var markerScriptsByLag sync.Map

func getMarkerScripts(replicaLag time.Duration) markerScripts {
	if cached, ok := markerScriptsByLag.Load(replicaLag); ok {
		return cached.(markerScripts)
	}
	dir := luaDir.With(map[string]any{"REPLICA_LAG": clock.Millis(replicaLag)})
	scripts := markerScripts{
		mark:      NewMarkerScript(replicaLag, dir.Source("mark")),
		unmark:    NewMarkerScript(replicaLag, dir.Source("unmark")),
		markTag:   NewMarkerScript(replicaLag, dir.Source("tag_mark"), tagLibrary),
		unmarkTag: NewMarkerScript(replicaLag, dir.Source("tag_unmark"), tagLibrary),
	}
	markerScriptsByLag.Store(replicaLag, scripts)
	return scripts
}
