-- Enqueues changes that share a partition and a version. If entry keys are given, it
-- replaces the cache entry of each change that it accepts.
-- keys: indexKey dataKey logKey clockKey sequencesKey entryKey...
-- args: header capacity count token previous sequence id... body... (raw ttl)...
-- returns: {a status code for each change, the number of changes in the partition}
local indexKey, dataKey, logKey, clockKey, sequencesKey = unpack(KEYS, 1, 5)
checkLayout(indexKey, dataKey)
local header, capacity, count = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local versionDigits = parseVersion(header)
local version = tonumber(versionDigits)
local isExpired = version < nowMicros - ENQUEUE_WINDOW
local changeCount = countBelow(indexKey, WRITTEN_BASE)

-- Each call increments the clock. If it still equaled version, no other call has run since
-- the version was issued, not even a duplicate. After a failover it can be lower.
local clock, isSuperseded = redis.call('INCR', clockKey), {}
if clock <= version then redis.call('SET', clockKey, formatInteger(version + 1)) end
if clock ~= version + 1 then
  local loggedVersions, headerFields = isExpired and {} or readLog(logKey, versionDigits, version), {}
  for i = 1, count do headerFields[i] = 'h' .. ARGV[6 + i] end
  for i, queuedHeader in ipairs(redis.call('HMGET', dataKey, unpack(headerFields))) do
    isSuperseded[i] = math.max(tonumber(parseVersion(queuedHeader)) or 0, loggedVersions[ARGV[6 + i]] or 0) >= version
  end
end

-- An id that is already waiting or failed uses no additional capacity.
local function reserveCapacity(id)
  if (tonumber(redis.call('ZSCORE', indexKey, id)) or WRITTEN_BASE) < WRITTEN_BASE then return true end
  capacity = capacity - 1
  return changeCount <= capacity
end

local hasCapacity, codes, fields, scores, n = changeCount + count <= capacity, {}, {}, {}, 0
for i = 1, count do
  local id = ARGV[6 + i]
  if isSuperseded[i] then
    codes[i] = SUPERSEDED
  elseif isExpired then
    codes[i] = EXPIRED
  elseif hasCapacity or reserveCapacity(id) then
    codes[i] = ACCEPTED
    fields[4 * n + 1], fields[4 * n + 2] = 'h' .. id, header
    fields[4 * n + 3], fields[4 * n + 4] = 'b' .. id, ARGV[6 + count + i]
    scores[2 * n + 1], scores[2 * n + 2] = versionDigits, id
    n = n + 1
  else
    codes[i] = FULL
  end
end
if n > 0 then
  redis.call('HSET', dataKey, unpack(fields))
  if LAYOUT ~= '' then redis.call('HSET', dataKey, 'layout', LAYOUT) end
  changeCount = changeCount + redis.call('ZADD', indexKey, 'LT', unpack(scores))
  for i = 1, #KEYS - 5 do
    local argIndex = 5 + 2 * (count + i)
    if codes[i] == ACCEPTED then overwrite(KEYS[5 + i], ARGV[argIndex], ARGV[argIndex + 1]) end
  end
end
advanceSequence(sequencesKey, ARGV[4], ARGV[5], ARGV[6])
return {table.concat(codes), changeCount}
