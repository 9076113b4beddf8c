-- Library for the queue's scripts.
local nowMicros = tonumber(timestamp)

local function countBelow(indexKey, score) return redis.call('ZCOUNT', indexKey, '-inf', '(' .. formatInteger(score)) end

local function parseVersion(header) return string.match(header or '', '^%d*') end

-- Returns the token of the last lease and its deadline, which is 0 once it is released.
local function readLease(leaseKey)
  local token, deadline = string.match(redis.call('GET', leaseKey) or '', '^(%S+) (%d+)$')
  return token or '', tonumber(deadline) or 0
end

-- After one write, here the DEL, a script may continue even if Redis is out of memory.
local function setLease(leaseKey, token, deadline)
  redis.call('DEL', leaseKey)
  redis.call('SET', leaseKey, token .. ' ' .. formatInteger(deadline))
end

-- Advances a stream's sequence number only if it has reached previous, so after a data loss
-- it stays at the last batch that this server has.
local function advanceSequence(sequencesKey, token, previous, sequence)
  if (tonumber(redis.call('ZSCORE', sequencesKey, token)) or 0) >= tonumber(previous) then
    redis.call('ZADD', sequencesKey, 'GT', sequence, token)
  end
end

local function wasReplayedWithin(sequencesKey, durationMicros)
  return math.abs(nowMicros - (tonumber(redis.call('ZSCORE', sequencesKey, 'replayed')) or 0)) < durationMicros
end

-- The log lets a change that has left the queue still supersede older ones. A record starts
-- with an entry of version 0, whose ID is maxVersion.
local function appendToLog(logKey, maxVersion, entries)
  redis.call('ZADD', logKey, formatInteger(math.max(nowMicros, tonumber(maxVersion))), '0 ' .. #maxVersion .. ' ' .. maxVersion .. entries)
end

-- Returns nil for a record without that first entry.
local function parseMaxVersion(record)
  local size, start = string.match(string.sub(record, 1, 5), '^0 (%d+) ()')
  return size and tonumber(string.sub(record, start, start + size - 1))
end

-- Returns the highest version of each ID in the records from minScore on. It skips records
-- whose versions are all below minVersion.
local function readLog(logKey, minScore, minVersion)
  local versions = {}
  for _, record in ipairs(redis.call('ZRANGEBYSCORE', logKey, minScore, '+inf')) do
    local offset = 1
    if (parseMaxVersion(record) or minVersion) < minVersion then offset = #record + 1 end
    while offset <= #record do
      local version, size = string.match(string.sub(record, offset, offset + 31), '^(%d+) (%d+) ')
      local idStart = offset + #version + #size + 2
      offset = idStart + tonumber(size)
      local id = string.sub(record, idStart, offset - 1)
      if version ~= '0' then versions[id] = math.max(versions[id] or 0, tonumber(version)) end
    end
  end
  return versions
end
