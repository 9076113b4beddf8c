-- Library for queues whose keys have several fields. An ID stores them by position, so an
-- application version that orders them differently would parse it as another record's key.
-- LAYOUT lists this version's fields, and is empty for simple keys.

local function getFieldIndexes(layout)
  local indexes, n = {}, 0
  for field in string.gmatch(layout, '%S+') do
    n = n + 1
    indexes[field] = indexes[field] or n
  end
  return indexes
end

-- Raises an error if the partition has changes in which a field has a different index.
local function checkLayout(indexKey, dataKey)
  local storedLayout = LAYOUT ~= '' and redis.call('HGET', dataKey, 'layout')
  if not storedLayout or storedLayout == LAYOUT or redis.call('EXISTS', indexKey) == 0 then return end
  local expectedIndexes = getFieldIndexes(LAYOUT)
  for field, storedIndex in pairs(getFieldIndexes(storedLayout)) do
    if (expectedIndexes[field] or storedIndex) ~= storedIndex then error(LAYOUT_ERROR, 0) end
  end
end
