-- Invalidates an entry, and removes token, which may be empty, from its marker.
-- keys: key
-- args: token delay
-- returns: 1
local pendingDeletes = {}
afterCalls = function()
  local keys = {}
  for key in pairs(pendingDeletes) do keys[#keys + 1] = key end
  if #keys > 0 then redis.call('DEL', unpack(keys)) end
end
-- For each call:
if pendingDeletes[key] then
  redis.call('DEL', key)
  pendingDeletes[key] = nil
end
if delay == '0' then
  pendingDeletes[key] = unmark(key, token)
  return 1
end
local marker = getAndSet(key, tombstone, addReplicaLag(delay))
if #marker <= HEAD_SIZE then return 1 end
local wasOnlyWriter = #marker == HEAD_SIZE + WRITER_SIZE and string.sub(marker, HEAD_SIZE + 1, HEAD_SIZE + TOKEN_SIZE) == token
if not wasOnlyWriter then removeWriter(marker, key, token, delay) end
return 1
