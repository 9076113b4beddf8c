-- Tries the commands that every cache needs, and deletes its key.
-- keys: key
-- args:
-- returns: 1 if PUBLISH on the cache's channel is permitted, and otherwise 0

-- Adds the command's name, which some servers' errors omit.
local function tryCommand(command, ...)
  local result = redis.pcall(command, ...)
  if type(result) == 'table' and result.err then
    error(result.err .. ' (' .. command .. ')', 0)
  end
end

tryCommand('DEL', key) -- after one write, a script may continue even if Redis is out of memory
tryCommand('SET', key, '1', 'PX', 1000)
tryCommand('GET', key)
tryCommand('MGET', key)
tryCommand('GETRANGE', key, 0, 0)
tryCommand('PEXPIRE', key, 1000)
tryCommand('PTTL', key)
tryCommand('DEL', key)
if channel == '' or type(redis.pcall('PUBLISH', channel, '')) == 'number' then return 1 end
return 0
