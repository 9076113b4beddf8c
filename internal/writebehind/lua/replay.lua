-- Enqueues lost changes with their original versions, regardless of capacity. isWritten is
-- 1 for a change that is known to be in the database, and logEntries lists those.
-- keys: indexKey dataKey logKey clockKey sequencesKey
-- args: token previous sequence minVersion maxVersion logEntries (id header body isWritten)...
-- returns: the number of changes that are too old to be ordered against later ones
local indexKey, dataKey, logKey, clockKey, sequencesKey = unpack(KEYS)
local token, previous, sequence, minVersion, maxVersion, logEntries = unpack(ARGV, 1, 6)

-- After one write, a script may continue even if Redis is out of memory.
redis.call('PERSIST', clockKey)
if (tonumber(redis.call('GET', clockKey)) or 0) <= tonumber(maxVersion) then redis.call('SET', clockKey, maxVersion) end
redis.call('ZADD', sequencesKey, timestamp, 'replayed')

local loggedVersions = readLog(logKey, minVersion, 0)
local maxSweptVersion = tonumber(redis.call('ZSCORE', sequencesKey, 'forgotten')) or nowMicros - SEQUENCE_RETENTION
local unorderableCount = 0
for i = 7, #ARGV, 4 do
  local id, header, body, isWritten = unpack(ARGV, i, i + 3)
  local version = parseVersion(header)
  local queuedVersion = tonumber(parseVersion(redis.call('HGET', dataKey, 'h' .. id)))
  local shouldEnqueue = math.max(queuedVersion or 0, loggedVersions[id] or 0) < tonumber(version)
  if shouldEnqueue and not queuedVersion then
    if tonumber(version) <= maxSweptVersion then
      -- A later change may have been written, and swept from the log.
      shouldEnqueue = false
      if isWritten == '0' then unorderableCount = unorderableCount + 1 end
    elseif isWritten == '1' then
      -- It is written again only if an older change has overwritten it.
      shouldEnqueue = loggedVersions[id]
    end
  end
  if shouldEnqueue then
    redis.call('HSET', dataKey, 'h' .. id, header, 'b' .. id, body)
    redis.call('ZADD', indexKey, 'LT', version, id)
  end
end
if logEntries ~= '' then appendToLog(logKey, maxVersion, logEntries) end
advanceSequence(sequencesKey, token, previous, sequence)
return unorderableCount
