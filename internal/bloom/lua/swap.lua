-- Makes a finished staging bitmap live.
-- keys: liveKey stagingKey logKey scratchKey1 scratchKey2
-- args: buildID keyCount
-- returns: 1, or nil if buildID has no complete staging bitmap
local live, staging = readHeader(liveKey), readCompleteHeader(stagingKey)
if live and live.buildID == buildID then return 1 end
if not staging or staging.buildID ~= buildID then return end
redis.call('UNLINK', liveKey)
redis.call('RENAME', stagingKey, liveKey)
redis.call('PERSIST', liveKey)
local headerSuffix = string.format('%013.0f %013.0f\n', tonumber(keyCount), now)
redis.call('SETRANGE', liveKey, HEADER_SIZE - #headerSuffix, headerSuffix)
setState(liveKey, READY)
return 1
