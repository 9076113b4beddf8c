-- Requests a wakeup at an entry's next change. If Redis is out of memory, the waiter polls.
-- keys: key
-- args: versionPrefix
-- returns: 1 if the entry still starts with versionPrefix
if redis.pcall('GETRANGE', key, 1, #versionPrefix - 1) ~= string.sub(versionPrefix, 2) then return end
redis.pcall('SETRANGE', key, '0', string.sub(WAITER_MAGIC, 1, 1))
return 1
