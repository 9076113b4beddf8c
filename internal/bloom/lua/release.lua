-- Deletes a build's staging bitmap.
-- keys: liveKey stagingKey logKey scratchKey1 scratchKey2
-- args: buildID
-- returns: 1, or nil if buildID does not own the staging bitmap
if not ownsStaging(buildID) then return end
return redis.call('UNLINK', stagingKey)
