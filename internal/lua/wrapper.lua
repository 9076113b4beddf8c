-- Wraps every script. Script, in script.go, lists the variables that the body can use.
-- keys: those of all merged calls
-- args: those of all merged calls, then hasLargeValues messages nonce channel
-- returns: {timestamp, the first call's result, the second's, ...}. The timestamp ends
--   in "!" if Redis rejected the PUBLISH of messages.
local nonce = ARGV[#ARGV - 1]
local time = redis.pcall('TIME')
if not time or not time[1] then return {err = 'ERR TIME is not allowed in scripts: ' .. tostring(time and time.err)} end
local timestamp = time[1] .. time[2]
if #timestamp < 16 then timestamp = string.sub('0' .. time[1], -10) .. string.sub('00000' .. time[2], -6) end
local now = math.floor(tonumber(timestamp) / 1000)
local function formatInteger(n) return string.format('%.0f', n) end
local afterCalls, index
--LIBRARIES
local function runCall(--PARAMETERS
)
--BODY
end
local results = {timestamp}
--LOOP
if afterCalls then afterCalls() end
local messages = ARGV[#ARGV - 2]
if messages ~= '' and type(redis.pcall('PUBLISH', ARGV[#ARGV], messages)) ~= 'number' then results[1] = timestamp .. '!' end
return results
