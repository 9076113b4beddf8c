-- Issues a version: the server's time in microseconds, or the last version plus one if that
-- is higher. Merged calls share a version, because concurrent changes have no order. A call
-- needs two keys to be merged on a Cluster.
-- keys: clockKey indexKey
-- args:
-- returns: the version
local versions, nowMicros = {}, tonumber(timestamp)
local nowDigits = formatInteger(nowMicros)
-- For each call:
if not versions[clockKey] then
  local lastVersion = tonumber(redis.call('SET', clockKey, nowDigits, 'GET')) or 0
  versions[clockKey] = math.max(nowMicros, lastVersion + 1)
  if versions[clockKey] > nowMicros then redis.call('SET', clockKey, formatInteger(versions[clockKey])) end
end
return versions[clockKey]
