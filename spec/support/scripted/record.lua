-- What the scripted server saw under each tag, and the connections that wait for it to change.

local uv = require("luv")

local Record = {}
Record.__index = Record

local LOG_LIMIT = 200
local COUNTS = {
  "requests",
  "active",
  "peak",
  "answered",
  "aborted",
  "connections",
  "open",
  "stalled",
  "sent",
}

local records = {}

local function now()
  return uv.hrtime() / 1e9
end

function Record.of(tag)
  if not records[tag] then
    local counts = {}
    for _, name in ipairs(COUNTS) do
      counts[name] = 0
    end
    local record = { counts = counts, log = {}, carriers = {}, watchers = {}, held = {} }
    records[tag] = setmetatable(record, Record)
  end
  return records[tag]
end

local function wake_all(waiters)
  local ready = {}
  for connection, condition in pairs(waiters) do
    if condition() then
      ready[#ready + 1] = connection
    end
  end
  for _, connection in ipairs(ready) do
    connection:wake()
  end
end

local function wait_among(waiters, connection, condition, seconds)
  waiters[connection] = condition
  local ok, result = pcall(connection.wait, connection, condition, seconds)
  waiters[connection] = nil
  return ok and result or not ok and error(result, 0)
end

function Record:add(changes)
  local counts = self.counts
  for name, change in pairs(changes) do
    counts[name] = counts[name] + change
  end
  counts.peak = math.max(counts.peak, counts.active)
  wake_all(self.watchers)
end

-- Waits for a condition on the counts; returns false after `seconds`.
function Record:watch(connection, condition, seconds)
  return wait_among(self.watchers, connection, condition, seconds)
end

-- Stalled requests wait apart from watchers, so that thousands of them cost nothing per change.
function Record:stall(connection)
  self:add({ stalled = 1 })
  pcall(wait_among, self.held, connection, function()
    return self.released
  end)
  self:add({ stalled = -1 })
  if connection.closed then
    error(connection.CLOSED)
  end
end

function Record:release()
  self.released = true
  wake_all(self.held)
end

-- Notes the start of a request and returns its number. `finish` or the connection's end ends it.
function Record:begin(connection, request)
  request.at, request.connection = now(), connection.id
  if #self.log < LOG_LIMIT then
    table.insert(self.log, request)
  end
  local fresh = not self.carriers[connection]
  if fresh then
    table.insert(connection.on_close, function()
      local aborted = self.carriers[connection].request and 1 or 0
      self.carriers[connection] = nil
      for _, logged in ipairs(self.log) do
        if logged.connection == connection.id then
          logged.closed_at = now()
        end
      end
      self:add({ open = -1, active = -aborted, aborted = aborted })
    end)
  end
  self.carriers[connection] = { request = request }
  local number, opened = self.counts.requests + 1, fresh and 1 or 0
  self:add({ requests = 1, active = 1, connections = opened, open = opened })
  return number
end

function Record:finish(connection, answered)
  local carrier = self.carriers[connection]
  if carrier and carrier.request then
    carrier.request.answered_at = answered and now() or nil
    carrier.request = nil
    self:add({ active = -1, answered = answered and 1 or 0 })
  end
end

function Record:snapshot()
  local seen = { now = now(), log = self.log }
  for name, count in pairs(self.counts) do
    seen[name] = count
  end
  return seen
end

return Record
