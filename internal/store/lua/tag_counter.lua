-- Adds increment to the tag counter, and returns it.
-- keys: counter writers
-- args: ttl increment
-- returns: the counter
--
-- While any tag is marked, each read also increments the counter. If the writer crashes,
-- the version that replaces its marker is then higher than that of every load that
-- started under the marker.
if increment ~= '0' then
  redis.pcall('GETEX', counter) -- counts as a write, after which a script may continue even if Redis is out of memory
  incrementCounter(counter, tonumber(increment))
end
local version, epoch = readVersion(counter)
if epoch then
  extendTTL(counter, ttl)
else
  version = '1:' .. timestamp .. ':0'
  redis.call('SET', counter, version, 'PX', ttl)
end
if redis.call('EXISTS', writers) == 1 then incrementCounter(counter, 1) end
return version
