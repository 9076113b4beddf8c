-- Makes a tag last for at least ttl. A missing tag may have been evicted just after an
-- invalidation, so it is created with the counter's current value.
-- keys: counter tag doubleDeleteKey
-- args: ttl
-- returns: '' while the tag is marked; otherwise its version, a space, and the value of doubleDeleteKey
local currentCounter, epoch = readVersion(counter)
local version, tagEpoch = readVersion(tag)
if not epoch or (version and string.sub(version, 1, #MARKER) == MARKER) then return '' end
if tagEpoch ~= epoch then
  version = currentCounter
  redis.call('SET', tag, version, 'PX', 1 + tonumber(ttl))
end
extendTTL(tag, ttl)
extendTTL(counter, ttl)
return version .. ' ' .. (readVersion(doubleDeleteKey) or '')
