-- Retries or discards a change, if version is still in the failed list. It does nothing
-- while a flusher may be retrying the change: if that write committed after a discard, the
-- previous row would stay cached.
-- keys: indexKey dataKey leaseKey
-- args: id version action
-- returns: 1 if it must be called again, or nil
local score = tonumber(redis.call('ZSCORE', indexKey, id)) or 0
if score < FAILED_BASE or score >= WRITTEN_BASE then return end
if parseVersion(redis.call('HGET', dataKey, 'h' .. id)) ~= version then return end
local token, deadline = readLease(leaseKey)
if deadline > now and string.sub(token, 1, 1) == RETRYABLE then return 1 end
redis.call('ZREM', indexKey, id)
if action == 'retry' then
  redis.call('ZADD', indexKey, version, id)
else
  redis.call('HDEL', dataKey, 'h' .. id, 'b' .. id)
end
