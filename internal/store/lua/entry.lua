-- Library for scripts that change entries.

local function publishWakeup(key) redis.pcall('PUBLISH', channel .. WAITERS_SUFFIX, WAKEUP .. key) end

-- An empty raw deletes the entry. A ttl of '0' means no expiry.
local function setEntry(key, raw, ttl)
  if raw == '' then redis.call('DEL', key)
  elseif ttl == '0' then redis.call('SET', key, raw)
  else redis.call('SET', key, raw, 'PX', ttl) end
end

-- Returns raw without its waiter flag, and whether the flag was set.
local function stripWaiterFlag(raw)
  if string.sub(raw, 1, #WAITER_MAGIC) ~= WAITER_MAGIC then return raw, false end
  return MAGIC .. string.sub(raw, #WAITER_MAGIC + 1), true
end
