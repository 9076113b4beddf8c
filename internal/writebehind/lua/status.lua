-- Describes a partition, and reads the sequence number of each stream's token.
-- expiredCount counts what a sweep would delete.
-- keys: indexKey logKey leaseKey sequencesKey
-- args: token...
-- returns: {lease token, isBusy, waitingCount, minScore, age in microseconds, failedCount,
--   retryableCount, expiredCount, sequence...}
local indexKey, logKey, leaseKey, sequencesKey = unpack(KEYS)
local expiredCount = redis.call('ZCOUNT', logKey, '-inf', formatInteger(nowMicros - LOG_RETENTION))
local minScore = tonumber(redis.call('ZRANGE', indexKey, 0, 0, 'WITHSCORES')[2])
local status = {'', 0, 0, FAILED_BASE, 0, 0, 0, expiredCount}
if minScore then
  local token, deadline = readLease(leaseKey)
  local isBusy = deadline > now or wasReplayedWithin(sequencesKey, REPLAY_GRACE_PERIOD)
  local waitingCount, changeCount = countBelow(indexKey, FAILED_BASE), countBelow(indexKey, WRITTEN_BASE)
  local retryableCount = countBelow(indexKey, FAILED_BASE + now + 1) - waitingCount
  expiredCount = expiredCount + countBelow(indexKey, WRITTEN_BASE + now) - changeCount
  status = {token, isBusy and 1 or 0, waitingCount, minScore, math.max(nowMicros - minScore, 0), changeCount - waitingCount, retryableCount, expiredCount}
end
for i, token in ipairs(ARGV) do status[8 + i] = tonumber(redis.call('ZSCORE', sequencesKey, token)) or 0 end
return status
