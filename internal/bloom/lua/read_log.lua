-- Reads the add log, and creates it if it does not exist.
-- keys: liveKey stagingKey logKey scratchKey1 scratchKey2
-- args: buildID
-- returns: the log, or nil if buildID does not own the staging bitmap
if not ownsStaging(buildID) then return end
local log = redis.pcall('GET', logKey)
if type(log) == 'string' then return log end
appendToLog(formatRecord(now, 0, 0))
return ''
