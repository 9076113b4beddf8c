-- Checks that the server supports BITOP, which a build requires. It leaves no keys.
-- keys: liveKey stagingKey logKey scratchKey1 scratchKey2
-- args:
-- returns: the error reply, or nil
redis.call('DEL', scratchKey1) -- after one write, a script may continue even if Redis is out of memory
redis.call('SET', scratchKey1, '1')
local result = redis.pcall('BITOP', 'OR', scratchKey1, scratchKey1, scratchKey1)
redis.call('DEL', scratchKey1)
return type(result) == 'table' and result.err
