-- Adds one key to both bitmaps and the add log. It never creates or extends a bitmap.
-- keys: liveKey stagingKey logKey
-- args: start step
-- returns: 1

-- After one write, a script may continue even if Redis is out of memory.
redis.call('PERSIST', logKey)
local live, staging = readCompleteHeader(liveKey), readCompleteHeader(stagingKey)
-- For each call:
if live then forEachBit(live, start, step, setBit) end
if staging then forEachBit(staging, start, step, setBit) end
appendToLog(formatRecord(now, start, step))
return 1
