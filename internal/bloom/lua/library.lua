-- Library for the filter's scripts.

-- These are per-cache scripts, so every call has the same keys as the first.
local liveKey, stagingKey, logKey = KEYS[1], KEYS[2], KEYS[3]
local unknownServerID = '00000000'

-- Returns the fields of a bitmap's header, or nil if key holds no bitmap.
local function readHeader(key)
  local line = redis.pcall('GETRANGE', key, 0, HEADER_SIZE - 1)
  if type(line) ~= 'string' then return nil end
  local state, hashCount, size, buildID, serverID = string.match(line, '^B1 (%a) (%d%d) (0*[1-9]%d*) (%w+) (%w+) %d+ %d+\n$')
  return state and {key = key, line = line, state = state, hashCount = tonumber(hashCount), size = tonumber(size), buildID = buildID, serverID = serverID}
end

-- Is readHeader for a bitmap that must have its full size.
local function readCompleteHeader(key)
  local header = readHeader(key)
  return header and redis.call('STRLEN', key) == HEADER_SIZE + header.size and header
end

-- Returns the staging bitmap's header, if a build holds its lease.
local function readLeasedHeader()
  return redis.call('PTTL', stagingKey) > 0 and readHeader(stagingKey)
end

local function ownsStaging(buildID)
  local staging = readHeader(stagingKey)
  return staging and staging.buildID == buildID
end

local function setState(key, state) redis.call('SETRANGE', key, 3, state) end

-- Calls visit for each bit of one key, and returns false as soon as visit does.
local function forEachBit(header, start, step, visit)
  local x, bitCount = tonumber(start), header.size * 8
  step = tonumber(step)
  for _ = 1, header.hashCount do
    if not visit(header.key, HEADER_SIZE * 8 + x % bitCount) then return false end
    x = (x * SERIES_MULTIPLIER + step) % SERIES_MODULUS
  end
  return true
end
local function isBitSet(key, offset) return redis.call('GETBIT', key, offset) == 1 end
local function setBit(key, offset) return redis.call('SETBIT', key, offset, '1') end

local function formatRecord(addedAt, start, step)
  return string.format('1%013.0f%015.0f%015.0f', addedAt, tonumber(start), tonumber(step))
end

-- The log is complete from its first record on, even after a truncation or an eviction.
local function appendToLog(record)
  local size = redis.pcall('APPEND', logKey, record)
  if type(size) ~= 'number' then
    redis.call('SET', logKey, record)
  elseif size >= 2 * RETAINED_LOG_SIZE then
    redis.call('SET', logKey, redis.call('GETRANGE', logKey, -RETAINED_LOG_SIZE, -1))
  end
end

-- Returns the start of the server's run_id, or unknownServerID if INFO is not permitted.
local function readServerID()
  local info = redis.pcall('INFO', 'server')
  return type(info) == 'string' and string.match(info, 'run_id:(%w%w%w%w%w%w%w%w)') or unknownServerID
end

local function resetFilter()
  redis.call('UNLINK', stagingKey)
  if readHeader(liveKey) then setState(liveKey, INVALID) end
end
