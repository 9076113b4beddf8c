-- ORs bytes into the staging bitmap at offset. The scratch keys exist only within this script.
-- keys: liveKey stagingKey logKey scratchKey1 scratchKey2
-- args: buildID offset bytes
-- returns: 2, or nil if buildID does not own the staging bitmap
if not ownsStaging(buildID) then return end
local start = HEADER_SIZE + tonumber(offset)
redis.call('SET', scratchKey1, bytes)
redis.call('SET', scratchKey2, redis.call('GETRANGE', stagingKey, start, start + #bytes - 1))
redis.call('BITOP', 'OR', scratchKey1, scratchKey1, scratchKey2)
redis.call('SETRANGE', stagingKey, start, redis.call('GET', scratchKey1))
return redis.call('DEL', scratchKey1, scratchKey2)
