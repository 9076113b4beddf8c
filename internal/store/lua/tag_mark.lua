-- Invalidates every entry with a tag until token is unmarked or expires.
-- keys: counter writers tag
-- args: token writersToken ttl
-- returns: 1
mark(tag, token, ttl, '0')
mark(writers, writersToken, ttl, '0')
incrementCounter(counter, 1)
return 1
