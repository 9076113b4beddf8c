-- Replaces an entry with a marker that lists token.
-- keys: key
-- args: token ttl inTx
-- returns: the marker's head, or '' if it is contended
return mark(key, token, ttl, inTx)
