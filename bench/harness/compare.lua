-- The side-by-side table: measures one job's contestants together and judges each pair.

local report = require("bench.harness.report")
local sample = require("bench.harness.sample")

local ROUNDS = 5
local COLUMNS = "%-34s %-8s %-24s %7s %7s %7s %-13s %s"
local HEADING = "CPU microseconds per operation, unless the job names a unit; ratio = peer / ours\n"
  .. COLUMNS:format("job", "on", "peer", "ours", "peer", "ratio", "target", "result")

---@class bench.Pair
---@field ours bench.Contestant
---@field peer bench.Contestant
---@field at_least number? the least that peer / ours may be
---@field at_most number? the most that ours / peer may be, where the peer is a floor

---@param pair bench.Pair
---@return string
local function target(pair)
  if pair.at_most then
    return ("cost <= %gx"):format(pair.at_most)
  end
  return pair.at_least and (">= %gx"):format(pair.at_least) or ""
end

---@param pair bench.Pair
---@return string? verdict
---@return string? detail
local function judge(pair)
  local ours, peer = pair.ours.median, pair.peer.median
  if not ours or not (peer or pair.peer.absent) then
    return "failed"
  elseif not peer then
    return "not measured", pair.peer.absent
  elseif pair.at_most then
    return ours / peer <= pair.at_most and "met" or "missed", ("cost %.2fx"):format(ours / peer)
  elseif pair.at_least then
    return peer / ours >= pair.at_least and "met" or "missed"
  end
end

---@param settings bench.Settings
---@param job string
---@param candidates bench.Pair[]
return function(settings, job, candidates)
  local rows, contestants = {}, {}
  for _, pair in ipairs(candidates) do
    if report.wanted(settings, job, pair.ours.name, pair.peer.name) then
      table.insert(rows, pair)
      table.insert(contestants, pair.ours)
      table.insert(contestants, pair.peer)
    end
  end
  sample(job, contestants, settings.rounds or ROUNDS)

  for _, pair in ipairs(rows) do
    local ours, peer = pair.ours.median, pair.peer.median
    local verdict, detail = judge(pair)
    local text = COLUMNS:format(
      job,
      pair.ours.name,
      pair.peer.name,
      report.figure(ours),
      report.figure(peer),
      ours and peer and ("%.2fx"):format(peer / ours) or "-",
      target(pair),
      (verdict or "") .. (detail and " (" .. detail .. ")" or "")
    )
    report.row(HEADING, text, verdict)
  end
end
