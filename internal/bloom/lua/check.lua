-- Checks one key against the live bitmap. stagingKey is unused, but a call needs two keys
-- to be merged on a Cluster.
-- keys: liveKey stagingKey
-- args: start step
-- returns: NOT_READY, MAY_EXIST or REJECTED
local live = readCompleteHeader(liveKey)
-- For each call:
if not live or live.state ~= READY then return NOT_READY end
return forEachBit(live, start, step, isBitSet) and MAY_EXIST or REJECTED
