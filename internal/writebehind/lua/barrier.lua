-- Counts the keys that have a waiting change up to version. An empty version means the
-- last one issued.
-- keys: indexKey clockKey
-- args: version
-- returns: {version, count}
if version == '' then version = redis.call('GET', clockKey) or '0' end
return {version, redis.call('ZCOUNT', indexKey, '-inf', version)}
