-- Updates a node's server state, from which any process can detect that the data has
-- moved to another server, and how old it was then. The state is a hash:
--
--   v           the format's version
--   server      the run_id of the server that last wrote it, if INFO reports one
--   time        the time of that write
--   epoch       a random ID for the period since the last server change
--   previous    the epoch before that
--   changed_at  when the change was detected, or 0
--   lost_from   the value of time at that point: later writes may be lost
--   valid_from  loaded entries stored before this are invalid
--   note:NAME   "VALUE DEADLINE", a hint that one process shares with all others
--
-- keys: stateKey
-- args: epoch server time valid_from isTestServer dropLoaded, then name value ttl...
--   The first four are from the caller's previous probe; epoch is empty if it made none.
--   A test server is never replaced. dropLoaded sets valid_from to now.
-- returns: {changed, lost_from, epoch, server, changed_at, valid_from, name, value, ...}

local MAX_REPLAY_GAP = 10000 -- the longest data loss, in milliseconds, that replay journals cover

local function readInfo(section, field)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and string.match(text, '\n' .. field .. ':([^\r\n]*)') or ''
end

-- Reports whether this server received its data as a replica or from an append-only
-- file, and not from a snapshot.
local function hasReplicatedData()
  local received = tonumber(readInfo('stats', 'total_net_repl_input_bytes'))
  if not received then -- before Redis 7, only a promotion sets this offset
    received = tonumber(readInfo('replication', 'second_repl_offset')) or 0
  end
  return received > 0 or readInfo('persistence', 'aof_enabled') == '1'
end

-- Reports whether this server is part of a Cluster and was running well before time.
-- Another server's state from that time then arrived by slot migration, not by a restart.
local function wasInClusterBefore(time)
  local uptime = tonumber(readInfo('server', 'uptime_in_seconds')) or 0
  return readInfo('cluster', 'cluster_enabled') == '1' and now - (uptime - 2) * 1000 < time
end

local stateKey = KEYS[1]
local known = {epoch = ARGV[1], server = ARGV[2], time = tonumber(ARGV[3]), valid_from = tonumber(ARGV[4])}
local isTestServer, dropLoaded = ARGV[5] == '1', ARGV[6] == '1'
local server = readInfo('server', 'run_id')
local function isOtherServer(other) return server ~= '' and other ~= '' and other ~= server end

local state, fields = {}, redis.call('HGETALL', stateKey)
for i = 1, #fields, 2 do state[fields[i]] = fields[i + 1] end
for _, name in ipairs({'time', 'changed_at', 'lost_from', 'valid_from'}) do state[name] = tonumber(state[name]) or 0 end
state.server, state.previous = state.server or '', state.previous or ''

-- Without a run_id, a missing state must be treated as a restart.
local isSameServer = isTestServer or server ~= '' and server == known.server
local newEpoch = string.gsub(nonce, '.', function(c) return string.format('%02x', string.byte(c)) end)

if not state.epoch and (known.epoch == '' or isSameServer) then
  state.epoch = known.epoch ~= '' and known.epoch or newEpoch -- first use, a flush or an eviction
elseif not state.epoch or isOtherServer(state.server) or state.epoch == known.epoch and state.time < known.time then
  if readInfo('replication', 'role') == 'slave' then error(known.epoch == '' and IS_REPLICA or '-READONLY ' .. IS_REPLICA, 0) end
  dropLoaded = dropLoaded or not state.epoch or known.epoch == '' or not (hasReplicatedData() or wasInClusterBefore(state.time))
  state.previous, state.epoch, state.changed_at, state.lost_from, state.time = state.epoch or '', newEpoch, now, state.time, now
end

-- Another process may have recreated the state after a flush, which is not a server change.
local changed = known.epoch ~= '' and state.epoch ~= known.epoch and not (state.changed_at == 0 and isSameServer)
local lost_from = state.previous == known.epoch and state.lost_from or 0
if dropLoaded or changed and known.time - lost_from > MAX_REPLAY_GAP then state.valid_from = now end
state.valid_from = math.min(math.max(state.valid_from, known.valid_from), now)

local writes = {
  'v', 1, 'server', server ~= '' and server or state.server, 'time', formatInteger(math.max(state.time, now)),
  'epoch', state.epoch, 'previous', state.previous,
  'changed_at', formatInteger(state.changed_at), 'lost_from', formatInteger(state.lost_from), 'valid_from', formatInteger(state.valid_from),
}

-- A hint lasts until its deadline, or until one with an equal or greater value replaces it.
local hints = {}
for field, text in pairs(state) do
  if string.sub(field, 1, 5) == 'note:' then
    local value, deadline = string.match(text, '^(%d+) (%d+)$')
    if value and tonumber(deadline) > now then
      hints[string.sub(field, 6)] = tonumber(value)
    else
      redis.pcall('HDEL', stateKey, field) -- a replica's error is reported below
    end
  end
end
for i = 7, #ARGV, 3 do
  local name, value = ARGV[i], tonumber(ARGV[i + 1])
  if value >= (hints[name] or 0) then
    hints[name] = value
    writes[#writes + 1] = 'note:' .. name
    writes[#writes + 1] = formatInteger(value) .. ' ' .. formatInteger(now + tonumber(ARGV[i + 2]))
  end
end

local written = redis.pcall('HSET', stateKey, unpack(writes))
if known.epoch == '' and type(written) == 'table' and string.find(written.err, 'READONLY') then
  error(IS_REPLICA, 0) -- on READONLY, go-redis would reconnect three times
end
-- After a deletion, a script may write even if Redis is out of memory.
if type(written) ~= 'number' then
  redis.call('HDEL', stateKey, '')
  redis.call('HSET', stateKey, unpack(writes))
end

local result = {changed and 1 or 0, lost_from, state.epoch, server, state.changed_at, state.valid_from}
for name, value in pairs(hints) do
  result[#result + 1] = name
  result[#result + 1] = value
end
return result
