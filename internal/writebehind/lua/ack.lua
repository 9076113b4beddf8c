-- Acknowledges changes, and releases the lease if release is 1. A written change stays
-- readable for retentionMillis. failure is empty for a written change, and otherwise
-- "<retry delay in milliseconds> <error>".
-- keys: indexKey dataKey logKey leaseKey
-- args: token release retentionMillis maxVersion logEntries (id version failure)...
-- returns: nil
local indexKey, dataKey, logKey, leaseKey = unpack(KEYS)
local token, release, retentionMillis = ARGV[1], ARGV[2] == '1', tonumber(ARGV[3])
local lastToken, deadline = readLease(leaseKey)
if lastToken ~= token or deadline == 0 then return end
setLease(leaseKey, token, release and 0 or deadline)
if #ARGV == 5 then return end
appendToLog(logKey, ARGV[4], ARGV[5])

local headerFields, scores, deletedIDs, deletedFields, versionByHeader, n = {}, {}, {}, {}, {}, 0
local function setScore(id, score)
  scores[#scores + 1] = formatInteger(score)
  scores[#scores + 1] = id
end
for i = 1, (#ARGV - 5) / 3 do headerFields[i] = 'h' .. ARGV[3 * i + 3] end
local headers = redis.call('HMGET', dataKey, unpack(headerFields))
for i = 1, #headerFields do
  local id, version, failure, header = ARGV[3 * i + 3], ARGV[3 * i + 4], ARGV[3 * i + 5], headers[i] or '0 0'
  versionByHeader[header] = versionByHeader[header] or parseVersion(header)
  if versionByHeader[header] ~= version then
    -- The key has a newer change. Raising its score above version keeps a hot key from
    -- blocking Drain.
    if headers[i] then setScore(id, tonumber(version) + 1) end
  elseif failure == '' and retentionMillis == 0 then
    n = n + 1
    deletedIDs[n], deletedFields[2 * n - 1], deletedFields[2 * n] = id, headerFields[i], 'b' .. id
  else
    local retryDelay, errorSuffix = string.match(failure, '^(%d*)(.*)')
    redis.call('HSET', dataKey, headerFields[i], string.match(header, '^%d* ?%d*') .. errorSuffix)
    setScore(id, now + (failure == '' and WRITTEN_BASE + retentionMillis or FAILED_BASE + tonumber(retryDelay)))
  end
end
if #scores > 0 then redis.call('ZADD', indexKey, 'XX', unpack(scores)) end
if n > 0 then
  redis.call('ZREM', indexKey, unpack(deletedIDs))
  redis.call('HDEL', dataKey, unpack(deletedFields))
end
