-- What downloads have learned of a mirror, and which mirror that makes the best to begin with.
local fanout = require("fanout")

local history = {}

local REMEMBERED = 30 -- seconds, after which a slow mirror gets another chance
local UNTRIED = 0.1 -- seconds that a file is hoped to take from a mirror of which nothing is known
local NOISE = 0.01 -- times below this are alike
local MARGIN = 1.5 -- and so are times within this factor

---A mirror's owner makes it empty, and keeps it between calls.
---@class fanout.download.History
---@field latency? number seconds until the headers
---@field latency_at? number
---@field rate? number bytes a second, over all of our connections to it
---@field rate_at? number
---@field size? number of its latest file
---@field running? table<table, true> transfers; weak, since an nginx request can die without a word

---@param at number?
---@return boolean
local function is_recent(at)
  return at ~= nil and fanout.now() - at < REMEMBERED
end

---@param past fanout.download.History
---@return number?
function history.latency(past)
  return is_recent(past.latency_at) and past.latency or nil
end

---@param past fanout.download.History
---@return number?
function history.rate(past)
  return is_recent(past.rate_at) and past.rate or nil
end

---How many transfers the mirror is serving us.
---@param past fanout.download.History
---@return integer
function history.load(past)
  local count = 0
  for _ in pairs(past.running or {}) do
    count = count + 1
  end
  return count
end

---@param past fanout.download.History
---@param transfer table
---@param running true?
function history.set_running(past, transfer, running)
  past.running = past.running or setmetatable({}, { __mode = "k" })
  past.running[transfer] = running
end

---@param past fanout.download.History
---@param latency number
---@param size number?
function history.answered(past, latency, size)
  past.latency = 0.7 * (history.latency(past) or latency) + 0.3 * latency
  past.latency_at, past.size = fanout.now(), size or past.size
end

---@param past fanout.download.History
---@param rate number of one running transfer
function history.measured(past, rate)
  rate = rate * math.max(history.load(past), 1)
  past.rate, past.rate_at = 0.7 * (history.rate(past) or rate) + 0.3 * rate, fanout.now()
end

---Seconds that a file of the usual size should take from each source, behind what it is sending.
---@param sources fanout.download.Source[]
---@return number[]
local function costs(sources)
  local latest = { size = 1e6, latency_at = -math.huge }
  for _, source in ipairs(sources) do
    local past = source.history
    latest = past.size and past.latency_at > latest.latency_at and past or latest
  end
  local times, hoped = {}, UNTRIED
  for index, source in ipairs(sources) do
    local latency, rate = history.latency(source.history), history.rate(source.history)
    if latency or rate then
      times[index] = math.max((latency or 0) + (latest.size + 1) / (rate or math.huge), NOISE)
      hoped = math.min(hoped, times[index])
    end
  end
  for index, source in ipairs(sources) do
    times[index] = (times[index] or hoped) * (history.load(source.history) + 1)
  end
  return times
end

---Puts a probe first and the unhealthy last. The order given decides among those that are alike.
---@param sources fanout.download.Source[]
---@return fanout.download.Source[]
function history.rank(sources)
  local times, least = costs(sources), math.huge
  for index, source in ipairs(sources) do
    least = source.healthy and math.min(least, times[index]) or least
  end
  local keys, order = {}, {}
  for index, source in ipairs(sources) do
    local time = source.healthy and math.max(times[index], least * MARGIN) or math.huge
    keys[source], order[index] = { time = source.probe and 0 or time, index = index }, source
  end
  table.sort(order, function(a, b)
    local x, y = keys[a], keys[b]
    return x.time < y.time or (x.time == y.time and x.index < y.index)
  end)
  return order
end

return history
