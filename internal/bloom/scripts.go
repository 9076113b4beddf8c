package bloom

import (
	"embed"

	"github.com/levee-cache/levee/internal/entry"
	"github.com/levee-cache/levee/internal/lua"
)

const (
	// The add log is truncated to retainedLogRecords when it reaches twice as many.
	retainedLogRecords = 4096
	// fillSampleSize is the number of bytes from which the fill ratio is estimated.
	fillSampleSize = 64 << 10
)

// The results of checkScript.
const (
	resultNotReady int64 = iota
	resultMayExist
	resultRejected
)

//go:embed lua/*.lua
var luaFiles embed.FS

var luaDir = lua.Dir{Files: luaFiles, Constants: map[string]any{
	"HEADER_SIZE": headerSize, "RETAINED_LOG_SIZE": retainedLogRecords * recordSize, "FILL_SAMPLE_SIZE": fillSampleSize,
	"SERIES_MODULUS": int64(seriesModulus), "SERIES_MULTIPLIER": seriesMultiplier, "LEASE_TTL": entry.LeaseTTL.Milliseconds(),
	"STAGING": stateStaging, "READY": stateReady, "INVALID": stateInvalid, "FALSE_NEGATIVE": stateFalseNegative,
	"NOT_READY": resultNotReady, "MAY_EXIST": resultMayExist, "REJECTED": resultRejected,
}}

var (
	checkBitopScript = newScript("check_bitop")
	checkScript      = newScript("check")
	addScript        = newScript("add")
	resetScript      = newScript("reset")
	disableScript    = newScript("disable")
	statusScript     = newScript("status")
	acquireScript    = newScript("acquire")
	renewScript      = newScript("renew")
	releaseScript    = newScript("release")
	growScript       = newScript("grow")
	readLogScript    = newScript("read_log")
	mergeScript      = newScript("merge")
	swapScript       = newScript("swap")
)

var library = luaDir.Source("library")

func newScript(name string) *lua.Script { return luaDir.PerCacheScript(name, library) }
