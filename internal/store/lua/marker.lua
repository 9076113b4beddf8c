-- Library for write markers. A marker outlasts its last writer by the replica lag.

-- Returns raw if it is a marker, and otherwise ''. The caller is about to change the
-- entry, so this also wakes its waiters.
local function filterMarker(key, raw)
  local prefix = type(raw) == 'string' and string.sub(raw, 1, #MARKER) or ''
  if prefix == MARKER then return raw end
  if prefix == VALUES then return '' end
  local stripped, hasWaiters = stripWaiterFlag(prefix)
  if hasWaiters then publishWakeup(key) end
  return stripped == MARKER and raw or ''
end

-- Returns the key's marker, or ''. It does not copy a value into Lua.
local function readMarker(key)
  if filterMarker(key, redis.pcall('GETRANGE', key, '0', '2')) == '' then return '' end
  return redis.call('GET', key)
end

-- After one write, here the DEL, a script may continue even if Redis is out of memory.
local function forceSet(key, raw, ttl)
  redis.call('DEL', key)
  setEntry(key, raw, ttl)
end

-- Is forceSet, and returns the previous marker, or ''. Callers optimistically store the
-- result for a key with no writers, and rewrite it if the old value was a marker.
-- Reading the marker first instead makes the benchmark call/save-aside 17% slower, but
-- TestInvalidatingLargeValuesResourceBounds requires that for large values.
local function getAndSet(key, raw, ttl)
  if ttl ~= '0' and not hasLargeValues then
    local old = redis.pcall('SET', key, raw, 'PX', ttl, 'GET')
    if not old then return '' end
    if type(old) == 'string' then return filterMarker(key, old) end
  end
  local marker = readMarker(key)
  forceSet(key, raw, ttl)
  return marker
end

-- Returns a marker's state and timestamp, its unexpired writers other than token, the
-- latest of their deadlines, and whether it lists token.
local function parseMarker(marker, token)
  if marker == '' then return '', timestamp, '', 0, false end
  local others, lastDeadline, listed = {}, 0, false
  for offset = HEAD_SIZE + 1, #marker, WRITER_SIZE do
    local writer = string.sub(marker, offset, offset + WRITER_SIZE - 1)
    local deadline = tonumber(string.sub(writer, TOKEN_SIZE + 1)) or 0
    if string.sub(writer, 1, TOKEN_SIZE) == token then
      listed = true
    elseif deadline > now then
      others[#others + 1], lastDeadline = writer, math.max(lastDeadline, deadline)
    end
  end
  local state = string.sub(marker, #MARKER + 1, #MARKER + 1)
  return state, string.sub(marker, #MARKER + 2, HEAD_SIZE), table.concat(others), lastDeadline, listed
end

local function addReplicaLag(ttl) return REPLICA_LAG == 0 and ttl or formatInteger(ttl + REPLICA_LAG) end

-- Formatting a number is slow, and the calls of one command usually have the same ttl.
local cachedTTL, cachedDeadline
local function formatDeadline(ttl)
  if ttl ~= cachedTTL then cachedTTL, cachedDeadline = ttl, string.format('%013.0f', now + ttl) end
  return cachedDeadline
end

local tombstone = TOMBSTONE .. (REPLICA_LAG == 0 and timestamp or string.format('%016.0f', tonumber(timestamp) + REPLICA_LAG * 1000))

-- Lists token as a writer for ttl. Returns the marker's head, or '' if the writer may not
-- store a value. A writer with inTx '1' never stores one.
local function mark(key, token, ttl, inTx)
  local head = MARKER .. SINGLE_WRITER .. timestamp .. token
  local marker = getAndSet(key, head .. formatDeadline(ttl), addReplicaLag(ttl))
  if marker == '' or #marker == HEAD_SIZE and inTx ~= '1' then return head end

  local state, createdAt, others, lastDeadline, listed = parseMarker(marker, token)
  local doubleDeletePending = state == DOUBLE_DELETE_PENDING and (listed or others ~= '' or inTx == '1')
  if others == '' and not (listed and (doubleDeletePending or state == SINGLE_WRITER)) then createdAt = timestamp end
  if others == '' and not doubleDeletePending then
    head = MARKER .. SINGLE_WRITER .. createdAt .. token
    forceSet(key, head .. formatDeadline(ttl), addReplicaLag(ttl))
    return head
  end
  head = MARKER .. (doubleDeletePending and DOUBLE_DELETE_PENDING or CONTENDED) .. createdAt
  forceSet(key, head .. others .. token .. formatDeadline(ttl), formatInteger(math.max(lastDeadline - now, tonumber(ttl)) + REPLICA_LAG))
  return ''
end

-- Removes token from marker, which key held, and schedules a double delete after delay
-- unless that is '0'. Returns true if the caller must delete the entry.
local function removeWriter(marker, key, token, delay)
  local state, createdAt, others, lastDeadline = parseMarker(marker, token)
  if others ~= '' then
    state = (delay ~= '0' or state == DOUBLE_DELETE_PENDING) and DOUBLE_DELETE_PENDING or CONTENDED
    forceSet(key, MARKER .. state .. createdAt .. others, formatInteger(math.max(lastDeadline - now, tonumber(delay)) + REPLICA_LAG))
  elseif delay ~= '0' then
    forceSet(key, tombstone, addReplicaLag(delay))
  elseif state == DOUBLE_DELETE_PENDING then
    local remainingTTL = #marker > HEAD_SIZE and LEASE_TTL or math.max(redis.call('PTTL', key), 1)
    forceSet(key, tombstone, formatInteger(remainingTTL + REPLICA_LAG))
  elseif REPLICA_LAG > 0 then
    forceSet(key, MARKER .. CONTENDED .. timestamp, formatInteger(REPLICA_LAG))
  else
    return true
  end
end

-- Is removeWriter with no delay, for any entry. With a token, the entry is rarely a value.
local function unmark(key, token)
  local marker = token == '' and readMarker(key) or filterMarker(key, redis.pcall('GET', key))
  return removeWriter(marker, key, token, '0')
end

-- Stores the value of an atomic write, which has no marker. An empty raw only invalidates.
local function overwrite(key, raw, ttl)
  if raw == '' then
    if unmark(key, '') then setEntry(key, '') end
    return
  end
  local marker = getAndSet(key, raw, ttl)
  if marker ~= '' and select(3, parseMarker(marker, '')) ~= '' then removeWriter(marker, key, '', '0') end
end
