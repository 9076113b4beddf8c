-- Reads a page of the IDs whose scores are in [minScore, endScore).
-- keys: indexKey
-- args: cursor minScore endScore count
-- returns: {the next cursor, id...}
if redis.call('ZCOUNT', indexKey, minScore, '(' .. endScore) == 0 then return {'0'} end
local page = redis.call('ZSCAN', indexKey, cursor, 'COUNT', count)
local reply = {page[1]}
for i = 1, #page[2], 2 do
  local score = tonumber(page[2][i + 1])
  if score >= tonumber(minScore) and score < tonumber(endScore) then reply[#reply + 1] = page[2][i] end
end
return reply
