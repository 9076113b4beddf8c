-- Reads the change of id, and its score.
-- keys: dataKey indexKey
-- args: id
-- returns: {header, body, score}, or nil if there is none
local change = redis.call('HMGET', dataKey, 'h' .. id, 'b' .. id)
if not change[1] then return end
return {change[1], change[2] or '', tonumber(redis.call('ZSCORE', indexKey, id)) or 0}
