-- Reads entries, and acquires the lease of each that is missing or a tombstone.
-- keys: key
-- args:
-- returns: the entry; or, with the lease, the milliseconds until the double-delete deadline
--   (0 for none); or ALREADY_ACQUIRED if an earlier call in this command acquired it.
--
-- The lease includes the server's timestamp. Otherwise a late duplicate of this command
-- could restore a lease that a write has revoked, and an old row could be stored under it.
local entries, acquired = redis.call('MGET', unpack(KEYS)), {}
local lease = LEASE .. nonce .. timestamp
-- For each call:
local raw, doubleDeleteDelay = entries[index], 0
if acquired[key] then return ALREADY_ACQUIRED end
if raw and raw ~= '' then
  -- A retried command finds its own lease, which only one of its calls may hold.
  if #raw == #lease and string.sub(raw, 2, #LEASE + #nonce) == string.sub(lease, 2, #LEASE + #nonce) then acquired[key] = true end
  if #raw ~= HEAD_SIZE or string.sub(raw, 2, #TOMBSTONE) ~= string.sub(TOMBSTONE, 2) then return raw end
  if string.sub(raw, #TOMBSTONE + 1) > timestamp then return raw end -- within the replica lag
  doubleDeleteDelay = math.max(redis.call('PTTL', key), 0)
end
local result = redis.pcall('SET', key, lease, 'PX', LEASE_TTL_STRING)
if type(result) == 'table' and result.err then
  -- Running out of memory must not fail the hits that share this command.
  if IGNORE_OOM and string.find(result.err, 'OOM ', 1, true) then return raw or '' end
  error(result.err, 0)
end
acquired[key] = true
return doubleDeleteDelay
