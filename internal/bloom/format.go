package bloom

import (
	"fmt"
	"strconv"
)

// Version 1 of the stored format. A bitmap is a header line followed by its bits:
//
//	B1 <state> <hashCount:2> <size:9> <buildID:24> <serverID:8> <keyCount:13> <finishedAt:13>\n
//
// The add log is a sequence of records, oldest first:
//
//	1<addedAt:13><start:15><step:15>
//
// Times are the server's, in Unix milliseconds.
const (
	headerSize = 80
	recordSize = 44
)

// The states of a bitmap.
const (
	stateStaging       = "d"
	stateReady         = "r"
	stateInvalid       = "v" // rebuilt immediately
	stateFalseNegative = "x" // rebuilt after RebuildInterval
)

// A header describes a bitmap. The zero value means that there is none.
type header struct {
	state      string
	buildID    string
	keyCount   int64 // from the build's scans
	finishedAt int64
}

func parseHeader(line string) (h header) {
	var params parameters
	var serverID string
	if _, err := fmt.Sscanf(line, "B1 %s %d %d %s %s %d %d\n", &h.state, &params.hashCount, &params.size, &h.buildID, &serverID, &h.keyCount, &h.finishedAt); err != nil {
		return header{}
	}
	return h
}

// parseLog returns the hashes that were added at or after since, and the time from which log
// is complete. It parses backward, because the records may follow corrupt data.
func parseLog(log string, since, now int64) (hashes []keyHash, completeFrom int64) {
	completeFrom = now
	for end := len(log); end >= recordSize && completeFrom >= since; end -= recordSize {
		record := log[end-recordSize : end]
		addedAt, addedAtErr := strconv.ParseUint(record[1:14], 10, 63)
		start, startErr := strconv.ParseUint(record[14:29], 10, 47)
		step, stepErr := strconv.ParseUint(record[29:], 10, 47)
		if record[0] != '1' || addedAtErr != nil || startErr != nil || stepErr != nil {
			break
		}
		completeFrom = int64(addedAt)
		if completeFrom >= since {
			hashes = append(hashes, keyHash{start, step})
		}
	}
	return hashes, completeFrom
}
