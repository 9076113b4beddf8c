-- Replaces an entry if it starts with expected, or is missing and expected is empty.
-- ANY_UNMARKED matches any entry without writers. raw is then a lease, and gets the
-- server's timestamp as in acquire.lua.
-- keys: key
-- args: expected raw ttl
-- returns: 1, or the entry that did not match
local entries, changed = redis.call('MGET', unpack(KEYS)), {}
-- For each call:
local current, hasWaiters = changed[key] or entries[index] or '', false
if expected == ANY_UNMARKED then
  current, hasWaiters = stripWaiterFlag(current)
  if #current > HEAD_SIZE and string.sub(current, 1, #MARKER) == MARKER then return current end
  raw = raw .. timestamp
elseif current ~= expected then
  current, hasWaiters = stripWaiterFlag(current)
  if expected == '' or string.sub(current, 1, #expected) ~= expected then return current end
end
setEntry(key, raw, ttl)
changed[key] = raw
if hasWaiters then publishWakeup(key) end
return 1
