-- Extends a lease.
-- keys: leaseKey
-- args: token
-- returns: 1, or nil if the lease was released or another flusher has acquired it
local lastToken, deadline = readLease(leaseKey)
if lastToken ~= token or deadline == 0 then return end
setLease(leaseKey, token, now + LEASE_TTL)
return 1
