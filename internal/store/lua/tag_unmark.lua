-- Invalidates a tag, and removes the tokens, which may be empty, from their markers.
-- keys: counter writers tag doubleDeleteKey
-- args: token writersToken delay maxLoadDuration
-- returns: 1
local remainingTTL = redis.call('PTTL', tag)
local deleted = unmark(tag, token) and redis.call('DEL', tag) == 1
if unmark(writers, writersToken) then redis.call('DEL', writers) end
local currentCounter = incrementCounter(counter, 1)
-- A tag that existed is recreated. Otherwise the next load could not be stored if any
-- other tag were invalidated during it.
if deleted and currentCounter then
  redis.call('SET', tag, currentCounter, 'PX', formatInteger(remainingTTL > 0 and remainingTTL or LEASE_TTL))
end
if delay ~= '0' then
  local totalDelay = REPLICA_LAG + tonumber(delay)
  redis.call('SET', doubleDeleteKey, '1:' .. formatInteger(now + totalDelay), 'PX', formatInteger(totalDelay + tonumber(maxLoadDuration)))
end
return 1
