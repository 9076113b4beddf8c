-- Deletes up to limit expired written changes and log records, and the expired sequence
-- numbers. It keeps the log if keepLog is 1, or while a replay may need it.
-- keys: indexKey dataKey logKey sequencesKey
-- args: limit keepLog
-- returns: 1 if more may have expired, or 0
local ids = redis.call('ZRANGEBYSCORE', indexKey, formatInteger(WRITTEN_BASE), '(' .. formatInteger(WRITTEN_BASE + now), 'LIMIT', 0, limit)
for _, id in ipairs(ids) do redis.call('HDEL', dataKey, 'h' .. id, 'b' .. id) end
if #ids > 0 then redis.call('ZREM', indexKey, unpack(ids)) end

local records = {}
if keepLog == '0' and not wasReplayedWithin(sequencesKey, REPLAY_WINDOW) then
  records = redis.call('ZRANGEBYSCORE', logKey, '-inf', formatInteger(nowMicros - LOG_RETENTION), 'WITHSCORES', 'LIMIT', 0, limit)
end
if #records > 0 then
  local maxSweptVersion = 0
  for i = 1, #records, 2 do maxSweptVersion = math.max(maxSweptVersion, parseMaxVersion(records[i]) or tonumber(records[i + 1])) end
  redis.call('ZREMRANGEBYRANK', logKey, 0, #records / 2 - 1)
  redis.call('ZADD', sequencesKey, 'GT', formatInteger(maxSweptVersion), 'forgotten')
  redis.call('ZREMRANGEBYSCORE', sequencesKey, '-inf', formatInteger(nowMicros - SEQUENCE_RETENTION))
end
return math.max(#ids, #records / 2) == tonumber(limit) and 1 or 0
