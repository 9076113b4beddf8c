-- Writes, counts or removes the keys that detectEndpointType uses.
-- keys: key...
-- args: operation
-- returns: how many of the keys existed

if ARGV[1] == 'count' then return redis.call('EXISTS', unpack(KEYS)) end

-- The keys are not replicated, so a read that finds one reached the master.
pcall(function() redis.set_repl(redis.REPL_NONE) end)
-- After this write, the script may continue even if Redis is out of memory.
local found = redis.call('DEL', unpack(KEYS))
if ARGV[1] == 'write' then
  for _, key in ipairs(KEYS) do redis.call('SET', key, '1', 'PX', 60000) end
end
return found
