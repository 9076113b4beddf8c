-- Library for version 1 of the tag format. The counter and each tag hold
-- '1:<epoch>:<count>'. A lost counter starts a new epoch, which invalidates every earlier
-- entry. While a tag is being written it holds a marker, and so does the key writers. A
-- tag's double-delete key holds '1:<deadline>'.

-- Returns the key's string, and its epoch and count if it is a version.
local function readVersion(key)
  local raw = redis.pcall('GET', key)
  if type(raw) == 'string' then return raw, string.match(raw, '^1:(%d+):(%d+)$') end
end

local function extendTTL(key, ttl)
  if ttl == '0' then return redis.call('PERSIST', key) end
  local remainingTTL = redis.call('PTTL', key)
  if remainingTTL >= 0 and remainingTTL < tonumber(ttl) then redis.call('PEXPIRE', key, ttl) end
end

local function incrementCounter(counter, increment)
  local _, epoch, count = readVersion(counter)
  if not epoch then return end
  local version = '1:' .. epoch .. ':' .. formatInteger(tonumber(count) + increment)
  redis.call('SET', counter, version, 'KEEPTTL')
  return version
end
