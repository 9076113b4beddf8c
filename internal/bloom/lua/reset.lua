-- Invalidates the live bitmap, and deletes the staging bitmap.
-- keys: liveKey stagingKey logKey scratchKey1 scratchKey2
-- args:
-- returns: nil
resetFilter()
