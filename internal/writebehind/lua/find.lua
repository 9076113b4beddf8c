-- Reads the change of id. A call needs two keys to be merged on a Cluster.
-- keys: dataKey indexKey
-- args: id
-- returns: {header, body}, nil if there is none, or 0 if the command's reply is full
local remainingBytes = MAX_CHUNK_BYTES
-- For each call:
if remainingBytes <= 0 then return 0 end
checkLayout(indexKey, dataKey)
local change = redis.call('HMGET', dataKey, 'h' .. id, 'b' .. id)
if not change[1] then return end
local body = change[2] or ''
remainingBytes = remainingBytes - #body
return {change[1], body}
