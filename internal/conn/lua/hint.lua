-- Stores a hint in a server state, in the format of probe.lua, and publishes message.
-- keys: stateKey
-- args: name value ttl message
-- returns: 1
redis.call('HDEL', stateKey, 'note:' .. name) -- after one write, a script may continue even if Redis is out of memory
redis.call('HSET', stateKey, 'note:' .. name, value .. ' ' .. formatInteger(now + tonumber(ttl)))
redis.pcall('PUBLISH', channel .. WAITERS_SUFFIX, message)
return 1
