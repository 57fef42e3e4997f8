-- How fast a download's transfers are going, and how fast its sources can be expected to.
local fanout = require("fanout")
local history = require("fanout.download.history")

local speed = {}

---Bytes a second, for comparing pieces before any speed is known.
speed.GUESS = 10e6

local FIRST_PATIENCE, LEAST_PATIENCE = 0.5, 0.25 -- seconds, with a source that has not answered
local SAMPLE = 0.1 -- seconds of a body, before its rate is believed

---How long a source may take to answer before another is asked. It follows the source's own
---latency, so that a general slowdown does not double the requests.
---@param job fanout.download.Job
---@param source fanout.download.Source
---@return number
local function patience(job, source)
  local latency = history.latency(source.history)
  for _, other in ipairs(latency and {} or job.sources) do
    local known = history.latency(other.history)
    latency = known and math.max(known, latency or 0) or latency
  end
  return job.set.stagger or (latency and math.max(3 * latency, LEAST_PATIENCE) or FIRST_PATIENCE)
end

---A server that sends in bursts is given twice its longest pause.
---@param transfer fanout.download.Transfer
---@return boolean
function speed.is_stalled(transfer)
  local allowed = math.max(patience(transfer.job, transfer.source), 2 * transfer.longest_gap)
  return transfer:silence() >= allowed
end

---The rate of a transfer that has had time to show it. Until then, one that goes on after a cut has
---that of the last, so a source whose responses are all short is judged too.
---@param transfer fanout.download.Transfer
---@return number?
function speed.proven(transfer)
  if speed.is_stalled(transfer) then
    return 0
  end
  local is_sampled = transfer.answered and fanout.now() - transfer.answered >= SAMPLE
  return is_sampled and transfer:rate() or transfer.source.cut and transfer.source.cut.rate
end

---@param source fanout.download.Source
---@return number?
function speed.expected(source)
  local rate = history.rate(source.history)
  return source.rate or (rate and rate / (history.load(source.history) + (source.busy and 0 or 1)))
end

---Seconds until a transfer has brought `bytes` more.
---@param transfer fanout.download.Transfer
---@param bytes number
---@return number
function speed.time_for(transfer, bytes)
  return bytes / (speed.proven(transfer) or speed.expected(transfer.source) or speed.GUESS)
end

---Remembers how fast a transfer is going, for this download and for later ones.
---@param transfer fanout.download.Transfer
---@param ended boolean
function speed.measure(transfer, ended)
  local source = transfer.source
  local rate = speed.proven(transfer) or (ended and transfer:rate())
  if rate then
    source.rate, source.rate_at = rate, fanout.now()
    history.measured(source.history, rate)
  end
end

return speed
