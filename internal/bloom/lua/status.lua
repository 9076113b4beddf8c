-- Describes the filter. It resets one whose build began on another server, because a
-- failover or a snapshot may have lost its last keys. If either server's ID is unknown, it
-- compares the build's age with sinceServerChange, in microseconds.
-- keys: liveKey stagingKey logKey scratchKey1 scratchKey2
-- args: sinceServerChange
-- returns: {live header, staging header, bits set, bits sampled}
local function isFromOtherServer(header)
  local serverID = readServerID()
  if serverID ~= unknownServerID and header.serverID ~= unknownServerID then return header.serverID ~= serverID end
  local startedAt = tonumber(string.sub(header.buildID, -#timestamp))
  return startedAt and tonumber(timestamp) - startedAt > tonumber(sinceServerChange)
end

local live = readCompleteHeader(liveKey)
if live and live.state ~= INVALID and isFromOtherServer(live) then
  resetFilter()
  redis.call('UNLINK', logKey)
  live = readCompleteHeader(liveKey)
end
local staging = readLeasedHeader()
local stagingLine = staging and staging.line or ''
if not live then return {'', stagingLine, 0, 1} end
local sampleSize = math.min(live.size, FILL_SAMPLE_SIZE)
return {live.line, stagingLine, redis.call('BITCOUNT', liveKey, HEADER_SIZE, HEADER_SIZE + sampleSize - 1), sampleSize * 8}
