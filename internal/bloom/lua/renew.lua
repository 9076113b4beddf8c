-- Extends a build's lease.
-- keys: liveKey stagingKey logKey scratchKey1 scratchKey2
-- args: buildID
-- returns: 1, or nil if buildID does not own the staging bitmap
if not ownsStaging(buildID) then return end
return redis.call('PEXPIRE', stagingKey, LEASE_TTL)
