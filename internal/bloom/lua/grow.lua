-- Extends the staging bitmap to size bytes.
-- keys: liveKey stagingKey logKey scratchKey1 scratchKey2
-- args: buildID size
-- returns: 1, or nil if buildID does not own the staging bitmap
if not ownsStaging(buildID) then return end
local length = HEADER_SIZE + tonumber(size)
if redis.call('STRLEN', stagingKey) < length then redis.call('SETRANGE', stagingKey, length - 1, '\0') end
return 1
