-- Acquires a partition's lease, and reads its oldest changes in the score range that token
-- selects. A new lease requires that the last one is previousToken's, so that a delayed
-- duplicate of the command cannot lock the partition again.
-- keys: indexKey dataKey leaseKey sequencesKey
-- args: token previousToken offset count
-- returns: {(id header body)...}, or nil if the lease was not acquired
checkLayout(indexKey, dataKey)
local lastToken, deadline = readLease(leaseKey)
local isOwnedByCaller = lastToken == token and deadline > 0
local isAvailable = lastToken == previousToken and deadline <= now
if not (isOwnedByCaller or isAvailable) or wasReplayedWithin(sequencesKey, REPLAY_GRACE_PERIOD) then return end
setLease(leaseKey, token, now + LEASE_TTL)

local startRank, endRank = 0, countBelow(indexKey, FAILED_BASE)
if string.sub(token, 1, 1) == RETRYABLE then startRank, endRank = endRank, countBelow(indexKey, FAILED_BASE + now + 1) end
startRank = startRank + tonumber(offset)
endRank = math.min(endRank, startRank + tonumber(count))
if startRank >= endRank then return {} end

local ids, headerFields = redis.call('ZRANGE', indexKey, startRank, endRank - 1), {}
for i = 1, #ids do headerFields[i] = 'h' .. ids[i] end
local headers = redis.call('HMGET', dataKey, unpack(headerFields))
local remainingBytes, bodyFields, sizeByHeader = MAX_CHUNK_BYTES, {}, {}
for i = 1, #ids do
  local header = headers[i] or ''
  bodyFields[i] = 'b' .. ids[i]
  sizeByHeader[header] = sizeByHeader[header] or tonumber(string.match(header, ' (%d+)') or 0)
  remainingBytes = remainingBytes - #ids[i] - sizeByHeader[header]
  if remainingBytes <= 0 then break end
end
local changes = {}
for i, body in ipairs(redis.call('HMGET', dataKey, unpack(bodyFields))) do
  changes[3 * i - 2], changes[3 * i - 1], changes[3 * i] = ids[i], headers[i] or '', body or ''
end
return changes
