-- Creates a staging bitmap that will replace the live build replacedID. isFirst is 1 for a
-- cache's first filter, before which no key was logged.
--
-- The new build's ID includes the server's time. A delayed duplicate of the command could
-- otherwise recreate an evicted staging bitmap, without the keys that were added to it.
-- keys: liveKey stagingKey logKey scratchKey1 scratchKey2
-- args: token replacedID hashCount size isFirst
-- returns: the new build's ID, or nil if another process is building or has replaced replacedID
local live, staging = readCompleteHeader(liveKey), readLeasedHeader()
if staging then return string.sub(staging.buildID, 1, #token) == token and staging.buildID end
if (live and live.buildID or '') ~= replacedID then return end
local buildID = token .. timestamp
local line = string.format('B1 %s %02.0f %09.0f %s %s %013.0f %013.0f\n', STAGING, tonumber(hashCount), tonumber(size), buildID, readServerID(), 0, 0)
redis.call('SET', stagingKey, line, 'PX', LEASE_TTL)
if isFirst == '1' then
  local log = redis.pcall('GET', logKey)
  if type(log) ~= 'string' then log = '' end
  if #log < RETAINED_LOG_SIZE then redis.call('SET', logKey, formatRecord(0, 0, 0) .. log) end
end
return buildID
