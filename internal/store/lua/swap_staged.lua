-- Is swap.lua for a large entry, which a preceding SET has stored under stagingKey.
-- keys: key stagingKey
-- args: expected ttl
-- returns: 1, or the entry that did not match, or nil if stagingKey was evicted
local head = redis.pcall('GETRANGE', key, 0, #expected - 1)
local isString = type(head) == 'string'
local current, hasWaiters = stripWaiterFlag(isString and head or '')
if current ~= expected then
  redis.call('UNLINK', stagingKey)
  return isString and redis.call('GET', key) or ''
end
if redis.call('EXISTS', stagingKey) == 0 then return end
redis.call('RENAME', stagingKey, key)
if ttl == '0' then redis.call('PERSIST', key) else redis.call('PEXPIRE', key, ttl) end
if hasWaiters then publishWakeup(key) end
return 1
