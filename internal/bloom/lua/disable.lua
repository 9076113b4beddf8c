-- Disables a build that rejects the key of an existing record.
-- keys: liveKey stagingKey logKey scratchKey1 scratchKey2
-- args: buildID start step
-- returns: 1 if that build was live and rejected the key, or nil
local live, staging = readCompleteHeader(liveKey), readCompleteHeader(stagingKey)
if not live or live.buildID ~= buildID or live.state ~= READY then return end
if forEachBit(live, start, step, isBitSet) then return end
redis.call('PERSIST', liveKey)
setState(liveKey, FALSE_NEGATIVE)
if staging then forEachBit(staging, start, step, setBit) end
return 1
